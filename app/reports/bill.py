"""The bill: what a period's requests cost, as sums of their line items."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from msgspec import Struct

from ..config.report import ReportSettings, RowKey
from ..prices.rates import ZERO
from ..prices.suggestions import Suggestions
from ..records.record import PROBES_TENANT
from ..usage.buckets import COUNTS
from ..usage.charges import Caveat, Certainty
from .budgets import Budgets, read_budgets
from .inquiry import Basis
from .line_items.sums import Breakdown, LineItems, Sums
from .pricing import ShowProgress
from .question import Question, ask
from .reasons import UNPRICED, Reason

LISTED_BATCHES = 1000


class BillRow(Struct, gc=False):
    """The fields after `requests` are sums of the columns of those names."""

    key: RowKey = ()
    not_exact: dict[Reason, int] = {}  # requests, by reason
    requests: int = 0
    input_tokens: int = 0
    cache_creation_input_tokens: int = 0
    cache_read_input_tokens: int = 0
    output_tokens: int = 0
    cache_write_1h_tokens: int = 0  # this and the next are parts of cache_creation_input_tokens
    cache_write_12h_tokens: int = 0
    web_search_requests: int = 0
    cost: Decimal = ZERO
    exact_cost: Decimal = ZERO
    unreported_cost: Decimal = ZERO  # this and the next are beside the cost, and not in it
    subscription_value: Decimal = ZERO

    @classmethod
    def from_sums(cls, sums: Sums) -> "BillRow":
        not_exact = {Reason.from_code(code): requests for code, (requests,) in sums.by_label.items()}
        return cls(sums.key, not_exact, *sums.figures)

    @property
    def counts(self) -> tuple[int, int, int, int]:
        return (
            self.input_tokens,
            self.cache_creation_input_tokens,
            self.cache_read_input_tokens,
            self.output_tokens,
        )

    @property
    def cache_write_5m_tokens(self) -> int:
        """Written for the vendor's shortest time, which is 5 minutes at Anthropic."""
        return self.cache_creation_input_tokens - self.cache_write_1h_tokens - self.cache_write_12h_tokens

    @property
    def unknown_requests(self) -> int:
        return sum(count for reason, count in self.not_exact.items() if reason.kind == Certainty.UNKNOWN)

    @property
    def unpriced_requests(self) -> int:
        return self.not_exact.get(UNPRICED, 0)

    @property
    def is_unpriced(self) -> bool:
        """True if nothing in the row has a price. Such a row must not read as costing nothing."""
        return bool(self.unpriced_requests) and not self.cost

    def list_reasons(self) -> list[tuple[Reason, int]]:
        return sorted(self.not_exact.items(), key=lambda item: str(item[0]))


_SUMMED = BillRow.__struct_fields__[3:]
_BY_REASON = Breakdown("reasons")


class Savings(NamedTuple):
    """The fields are sums of the columns of those names."""

    cache_savings: Decimal = ZERO
    double_counted_tokens: int = 0
    double_counted_cost: Decimal = ZERO


class NotExact(NamedTuple):
    reason: Reason
    requests: int
    cost: Decimal | None  # None if nobody knows it. These add up to the cost less the exact cost.
    suggestions: list[str]  # what its remedy speaks of: lines for --prices, or requests to send


class Unpriced(NamedTuple):
    model: str
    requests: int
    tokens: int
    suggestion: str


@dataclass
class BillReport:
    """Each figure is added up when it is first asked for, so use it while its question is open."""

    question: Question
    budgets: Budgets | None = None

    def __post_init__(self) -> None:
        if self.budgets:  # they also count the requests that --where leaves out
            items = self.question.all_items
            incomplete = {*items.having("is_incomplete").list_values("tenant")}
            for (tenant,), (requests, cost), _ in items.add_up(["tenant"], ["cost"]):
                self.budgets.add_spending(tenant, requests, cost, tenant in incomplete)

    @property
    def basis(self) -> Basis:
        return self.question.basis

    @property
    def items(self) -> LineItems:
        return self.question.items

    def list_rows(self, by: tuple[str, ...] | None = None) -> Iterator[BillRow]:
        """Yields the rows in order of their names, or with --top the dearest first."""
        top = self.question.top
        highest = "cost" if top else None
        rows = self.items.add_up(
            by or self.question.by, _SUMMED, breakdown=_BY_REASON, highest=highest, top=top
        )
        return map(BillRow.from_sums, rows)

    def sum_costs(self, *by: str) -> Iterator[tuple[RowKey, Decimal]]:
        return ((key, cost) for key, (_, cost), _ in self.items.add_up(by, ["cost"]))

    @cached_property
    def total(self) -> BillRow:
        sums = self.items.add_up_all(_SUMMED, breakdown=_BY_REASON)
        return BillRow.from_sums(sums) if sums else BillRow()

    @cached_property
    def rows_left_out(self) -> int:
        top = self.question.top
        return max(self.items.count_rows(self.question.by) - top, 0) if top else 0

    @cached_property
    def savings(self) -> Savings:
        sums = self.items.add_up_all(Savings._fields)
        return Savings(*sums.figures[1:]) if sums else Savings()

    @cached_property
    def measuring_cost(self) -> Decimal:
        """The part of the total that is no tenant's."""
        sums = self.items.where("tenant", [PROBES_TENANT]).add_up_all(["cost"])
        return Decimal(sums.figures[1]) if sums else ZERO

    @cached_property
    def settled_requests(self) -> int:
        sums = self.items.having("is_settled").add_up_all()
        return int(sums.figures[0]) if sums else 0

    @cached_property
    def not_exact(self) -> list[NotExact]:
        """Each reason with its requests and its cost, dearest first."""
        costs = {code: cost for (code,), cost in self.sum_costs("costed_reason")}
        listed = [
            NotExact(reason, requests, costs.get(reason.code), self._suggest(reason))
            for reason, requests in self.total.list_reasons()
        ]
        return sorted(listed, key=lambda one: -(one.cost or 0))

    @cached_property
    def unpriced(self) -> list[Unpriced]:
        """The models that have no price, with the most tokens first."""
        if not self.total.unpriced_requests:
            return []
        items = self.items.having("unpriced_model")
        tariffs = {tariff.source.model: tariff for tariff in self.question.list_tariffs(items)}
        listed = [
            Unpriced(model, requests, sum(counts), self._suggestions.give_rates(tariffs[model]))
            for (model,), (requests, *counts), _ in items.add_up(["unpriced_model"], COUNTS)
        ]
        return sorted(listed, key=lambda one: -one.tokens)

    @cached_property
    def priced_as(self) -> list[tuple[str, str]]:
        """Each model as its records name it, with the listing that priced it."""
        tariffs = self.question.list_tariffs(self.items.having("priced_as"))
        return sorted({(tariff.source.model, tariff.priced_as or "") for tariff in tariffs})

    @cached_property
    def scope(self) -> list[str]:
        """The sentences on what --where and --top leave out."""
        question, sentences = self.question, [*self.question.describe_scope()]
        if question.where and not self.total.requests:
            names = ",".join(question.where)
            sentences.append(f"The period has none. To see the values in use, run it with --by {names}.")
        if self.budgets and question.where.keys() - {"tenant"}:
            sentences.append("Each budget is held against all of its tenant's requests in the period.")
        if question.top and self.rows_left_out:
            count = question.top + self.rows_left_out
            sentences.append(
                f"The rows are the dearest {question.top:,} of {count:,}. The total covers them all."
            )
        return sentences

    @cached_property
    def _suggestions(self) -> Suggestions:
        return Suggestions(self.question.book.own, self.question.list_tariffs(self.question.all_items))

    def _suggest(self, reason: Reason) -> list[str]:
        if reason.cause is Caveat.BATCH_NOT_FETCHED:
            batches = self.items.having("settling_request").add_up(["request", "settling_request"])
            return [one.key[1] for one in islice(batches, LISTED_BATCHES)]
        if not reason.suggest:
            return []
        tariffs = self.question.list_tariffs(self.items.where("costed_reason", [reason.code]))
        return sorted({reason.suggest(self._suggestions, tariff) for tariff in tariffs})


@contextmanager
def open_report(settings: ReportSettings, show_progress: ShowProgress | None = None) -> Iterator[BillReport]:
    # A report for one tenant may be sent to that tenant, so it shows nobody else's budget.
    budgets = read_budgets(settings.budgets, settings.wanted.get("tenant", ())) if settings.budgets else None
    with ask(settings, show_progress) as question:
        report = BillReport(question, budgets)
        report.basis.notices += [*report.scope, *(budgets.list_notices() if budgets else ())]
        yield report
