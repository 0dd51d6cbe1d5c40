"""The bill: what a period's requests cost, as sums of their line items."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from heapq import merge
from itertools import chain, islice
from operator import attrgetter
from typing import NamedTuple

from msgspec import Struct

from ..config.questions import RowKey
from ..config.report import ReportSettings
from ..prices.rates import ZERO
from ..prices.suggestions import Suggestions
from ..records.record import PROBES_TENANT
from ..usage.buckets import COUNTS
from ..usage.charges import Caveat, Certainty
from .budgets import SHORTEST_OWN_DAYS, Budgets, read_budgets
from .cache.sums import CacheRow, add_up_cache
from .changes import Change, compare, regroup
from .inquiry import Basis
from .line_items.sql import Breakdown, Ranking
from .line_items.sums import LineItems, Sums
from .period import Period
from .pricing import ShowProgress
from .question import Question, ask
from .reasons import UNPRICED, Reason

LISTED_BATCHES = 1000
_USUAL_KEY = ("tenant", "model")  # the comparison by these also gives that by either, and the total's


class BillRow(Struct, gc=False):
    """One row of the bill. The fields after `requests` are sums of the columns of those names."""

    key: RowKey = ()
    not_exact: dict[Reason, int] = {}  # requests, by reason
    requests: int = 0
    input_tokens: int = 0
    cache_creation_input_tokens: int = 0
    cache_read_input_tokens: int = 0
    output_tokens: int = 0
    cost: Decimal = ZERO
    cache_write_1h_tokens: int = 0  # this and the next are parts of cache_creation_input_tokens
    cache_write_12h_tokens: int = 0
    web_search_requests: int = 0
    exact_cost: Decimal = ZERO
    unreported_cost: Decimal = ZERO  # this and the next are beside the cost, and not in it
    subscription_value: Decimal = ZERO

    @classmethod
    def from_sums(cls, sums: Sums) -> "BillRow":
        not_exact = {Reason.from_code(code): requests for code, (requests,) in sums.by_label.items()}
        return cls(sums.key, not_exact, *sums.figures)

    @property
    def counts(self) -> tuple[int, int, int, int]:
        """The tokens of fresh input, cache writes, cache reads and output, in that order."""
        return (
            self.input_tokens,
            self.cache_creation_input_tokens,
            self.cache_read_input_tokens,
            self.output_tokens,
        )

    @property
    def cache_write_5m_tokens(self) -> int:
        """The tokens that were cached for the vendor's shortest time, which is 5 minutes at Anthropic."""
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
_SHOWN = _SUMMED[: _SUMMED.index("cost") + 1]
_BY_REASON = Breakdown("reasons")


class Totals(NamedTuple):
    """Sums of the columns of these names, over all rows."""

    cost: Decimal = ZERO
    exact_cost: Decimal = ZERO
    lost_cost: Decimal = ZERO
    cache_savings: Decimal = ZERO
    double_counted_tokens: int = 0
    double_counted_cost: Decimal = ZERO


class Discount(NamedTuple):
    seller: str
    multiplier: Decimal
    cost: Decimal  # of the requests that got it


class NotExact(NamedTuple):
    reason: Reason
    requests: int
    cost: Decimal | None  # None if nobody knows it. These add up to the cost less the exact cost.


class Unpriced(NamedTuple):
    model: str
    requests: int
    tokens: int
    suggestion: str


@dataclass
class BillReport:
    """The figures of a bill.

    Each is added up when it is first asked for, so use the report while its question is open.
    """

    question: Question
    budgets: Budgets | None = None  # with their spending
    previous_period: Period | None = None  # the one to compare with, if any
    tenant: str | None = None  # if the report is about just one

    @property
    def basis(self) -> Basis:
        return self.question.basis

    @property
    def items(self) -> LineItems:
        return self.question.items

    @cached_property
    def has_requests(self) -> bool:
        """Whether there is anything to show, in this period or in the one that it is compared with."""
        return bool(self.previous_period and self._usual_changes) or self.items.has_any()

    def list_rows(self) -> Iterator[BillRow]:
        """Yield the rows in order of their names, or with --top the costliest first. Gone rows are empty."""
        top = self.question.top
        sort_column = "cost" if top else None
        rows = self.rank_rows(self.question.by, Ranking(sort_column, top=top), _SUMMED)
        gone = [BillRow(key) for key in sorted(self.changes) if self.changes[key].has_gone]
        if top:
            return islice(chain(rows, gone), top)
        return merge(rows, gone, key=attrgetter("key"))

    def rank_rows(
        self, by: tuple[str, ...], ranking: Ranking, columns: Sequence[str] = _SHOWN
    ) -> Iterator[BillRow]:
        """Yield rows in any order. By default they have only the figures that a table shows."""
        return map(BillRow.from_sums, self.items.add_up(by, columns, _BY_REASON, ranking))

    def sum_costs(self, *by: str) -> Iterator[tuple[RowKey, Decimal]]:
        return ((key, cost) for key, (cost,) in self.items.sum_columns(by, ["cost"]))

    def compare(self, *by: str) -> dict[RowKey, Change]:
        """Return each row's change from the previous period, or nothing if there is none to compare with."""
        if not self.previous_period:
            return {}
        if {*by} <= {*_USUAL_KEY}:
            return regroup(self._usual_changes.items(), [_USUAL_KEY.index(name) for name in by])
        return compare(self.question.select(self.previous_period), self.items, by)

    @cached_property
    def changes(self) -> dict[RowKey, Change]:
        return self.compare(*self.question.by)

    @cached_property
    def total_change(self) -> Change:
        return self.compare().get((), Change())

    @cached_property
    def total(self) -> BillRow:
        sums = self.items.add_up_all(_SUMMED, _BY_REASON)
        return BillRow.from_sums(sums) if sums else BillRow()

    @cached_property
    def totals(self) -> Totals:
        return Totals(*next((sums for _, sums in self.items.sum_columns([], Totals._fields)), ()))

    @cached_property
    def rows_left_out(self) -> int:
        """How many rows --top hides."""
        top = self.question.top
        if not top:
            return 0
        count = len(self.changes) or self.items.count_rows(self.question.by)
        return max(count - top, 0)

    @cached_property
    def cache(self) -> CacheRow:
        """The cache's hits and misses. It is empty unless the question looked for misses."""
        return add_up_cache(self.items)

    @cached_property
    def discounts(self) -> list[Discount]:
        """The multipliers of --prices that were applied, with the one that covers most first."""
        rows = self.items.having("multiplier").sum_columns(["seller", "multiplier"], ["cost"])
        listed = [Discount(seller, Decimal(multiplier), cost) for (seller, multiplier), (cost,) in rows]
        return sorted(listed, key=lambda one: -one.cost)

    @cached_property
    def unlisted_keys(self) -> dict[str, Decimal]:
        """The cost of each key that --tenants does not have, costliest first."""
        rows = self.items.having("has_unlisted_key").sum_columns(["key"], ["cost"])
        return dict(sorted(((key, cost) for (key,), (cost,) in rows if cost), key=lambda one: -one[1]))

    @cached_property
    def measuring_cost(self) -> Decimal:
        """The part of the total that is no tenant's."""
        return self.items.where("tenant", [PROBES_TENANT]).sum_cost()

    def count_requests(self, column: str) -> int:
        """Return how many requests have a line item in which a column was set."""
        sums = self.items.having(column).add_up_all()
        return int(sums.figures[0]) if sums else 0

    @cached_property
    def not_exact(self) -> list[NotExact]:
        """Each reason with its requests and its cost, costliest first."""
        costs = {code: cost for (code,), cost in self.sum_costs("costed_reason")}
        listed = [
            NotExact(reason, requests, costs.get(reason.code))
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
    def _usual_changes(self) -> dict[RowKey, Change]:
        assert self.previous_period
        return compare(self.question.select(self.previous_period), self.items, _USUAL_KEY)

    @cached_property
    def _suggestions(self) -> Suggestions:
        with_usage = self.question.all_items.having(*COUNTS, "web_search_requests")
        return Suggestions(self.question.book.own_prices, self.question.list_tariffs(with_usage))

    def suggest(self, reason: Reason) -> list[str]:
        """Return what a reason's remedy speaks of: lines for --prices, or requests to send."""
        if reason.cause is Caveat.BATCH_NOT_FETCHED:
            batches = self.items.having("settling_request").add_up(["request", "settling_request"])
            return [one.key[1] for one in islice(batches, LISTED_BATCHES)]
        suggest = reason.explanation.suggest
        if not suggest:
            return []
        tariffs = self.question.list_tariffs(self.items.where("costed_reason", [reason.code]))
        return sorted({suggest(self._suggestions, tariff) for tariff in tariffs})


def list_other_periods(period: Period, compares: bool, budgets: Budgets | None) -> list[Period]:
    """Return the periods that must be priced too, for a report on this one."""
    periods = [period.previous] if compares else []
    return [*periods, budgets.choose_period(period)] if budgets else periods


def make_report(question: Question, compares: bool, budgets: Budgets | None) -> BillReport:
    """Return the report on a question, with each budget's spending, and a period to compare with if asked.

    If the question filters by tenant, only those tenants' budgets are kept.
    """
    period = question.basis.period
    tenants = question.where.get("tenant", [])
    if budgets is not None:
        if tenants:  # such a report may be sent to them, so it shows nobody else's budget
            budgets = budgets.keep_only(tenants)
        budgets = budgets.add_spending(question.priced, budgets.choose_period(period))
    only_tenant = tenants[0] if len(tenants) == 1 else None
    previous_period = period.previous if compares else None
    return BillReport(question, budgets, previous_period, only_tenant)


@contextmanager
def open_report(
    settings: ReportSettings, show_progress: ShowProgress | None = None, *, for_pages: bool = False
) -> Iterator[BillReport]:
    """Price what the flags ask for. A page also shows cache misses, which take longer to find."""
    budgets = read_budgets(settings.budgets, SHORTEST_OWN_DAYS) if settings.budgets else None
    with ask(
        settings,
        show_progress,
        also_price=lambda period: list_other_periods(period, settings.compare, budgets),
        finds_misses=for_pages or settings.format == "html",
        splits_costs=settings.compare,
    ) as question:
        yield make_report(question, settings.compare, budgets)
