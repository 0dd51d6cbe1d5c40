"""The bill: what a period's requests cost, in rows. Every format writes this."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import chain
from operator import attrgetter

from msgspec import Struct

from ..config.printable import make_printable
from ..prices.book import Cost, PriceBook
from ..prices.doubts import Doubt
from ..prices.rates import ZERO
from ..prices.tariffs import Tariff
from ..records.record import PROBES_TENANT, Record
from ..usage.charges import Caveat, Certainty, Charge
from .budgets import Budgets
from .dearest import count_rows_to_hold, keep_dearest
from .grouping import Grouping, RowKey
from .inquiry import Basis
from .reasons import SUBSCRIPTION, UNPRICED, Reason
from .unreported import UnreportedCosts

LISTED_BATCHES = 1000
_NEEDS_NO_REASON = (Certainty.EXACT, Certainty.FREE)


class BillRow(Struct, gc=False):
    key: RowKey = ()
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
    not_exact: dict[Reason, int] | None = None  # requests, by reason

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
        return sum(
            count for reason, count in (self.not_exact or {}).items() if reason.kind == Certainty.UNKNOWN
        )

    @property
    def unpriced_requests(self) -> int:
        return self.not_exact.get(UNPRICED, 0) if self.not_exact else 0

    @property
    def is_unpriced(self) -> bool:
        """Such a row must not read as costing nothing."""
        return bool(self.unpriced_requests) and not self.cost

    def list_reasons(self) -> list[tuple[Reason, int]]:
        return sorted(self.not_exact.items(), key=lambda item: str(item[0])) if self.not_exact else []

    def add_call(self, call: "Charge | BillRow", cost: Decimal, exact_cost: Decimal) -> None:
        self.input_tokens += call.input_tokens
        self.cache_creation_input_tokens += call.cache_creation_input_tokens
        self.cache_read_input_tokens += call.cache_read_input_tokens
        self.output_tokens += call.output_tokens
        self.cache_write_1h_tokens += call.cache_write_1h_tokens
        self.cache_write_12h_tokens += call.cache_write_12h_tokens
        self.web_search_requests += call.web_search_requests
        self.cost += cost
        self.exact_cost += exact_cost

    def add_reasons(self, reasons: Iterable[Reason], requests: int = 1) -> None:
        for reason in reasons:
            self.not_exact = self.not_exact or {}
            self.not_exact[reason] = self.not_exact.get(reason, 0) + requests

    def add_figures(self, other: "BillRow") -> None:
        self.add_call(other, other.cost, other.exact_cost)
        self.unreported_cost += other.unreported_cost
        self.subscription_value += other.subscription_value

    def add_row(self, other: "BillRow") -> None:
        self.requests += other.requests
        self.add_figures(other)
        for reason, requests in (other.not_exact or {}).items():
            self.add_reasons([reason], requests)


@dataclass
class Unpriced:
    requests: int = 0
    tokens: int = 0


@dataclass
class BillReport:
    basis: Basis
    by: tuple[str, ...]
    where: dict[str, list[str]] = field(default_factory=dict)
    top: int | None = None
    budgets: Budgets | None = None
    scope: list[str] = field(default_factory=list)  # the notices on what --where and --top leave out
    rows: list[BillRow] = field(default_factory=list)  # by their keys, or with `top` the dearest first
    rows_left_out: int = 0
    total: BillRow = field(default_factory=BillRow)
    measuring_cost: Decimal = ZERO  # the part of the total that is no tenant's
    # The costs that are not exact, each under one reason. They add up to the cost less the exact cost.
    cost_by_reason: dict[Reason, Decimal] = field(default_factory=lambda: defaultdict(Decimal))
    unpriced: dict[str, Unpriced] = field(default_factory=lambda: defaultdict(Unpriced))  # by model
    tariffs_by_reason: dict[Reason, set[Tariff]] = field(default_factory=lambda: defaultdict(set))
    settling_requests: list[str] = field(default_factory=list)  # each would fetch a batch's results
    models: set[str] = field(default_factory=set)  # as the records name them
    priced_as: list[tuple[str, str]] = field(default_factory=list)  # each model, and the listing for it
    cache_savings: Decimal = ZERO
    double_counted_tokens: int = 0
    double_counted_cost: Decimal = ZERO
    settled_requests: int = 0  # stored as unverified, and exact by a later measurement
    chart_costs: dict[RowKey, Decimal] = field(default_factory=lambda: defaultdict(Decimal))

    def list_reasons(self) -> list[tuple[Reason, int, Decimal | None]]:
        """Each reason with its requests and its cost, dearest first. The cost is None if nobody knows it."""
        listed = [
            (reason, count, self.cost_by_reason.get(reason)) for reason, count in self.total.list_reasons()
        ]
        return sorted(listed, key=lambda one: -(one[2] or 0))

    def list_suggestions(self, reason: Reason) -> list[str]:
        """What the reason's remedy speaks of: lines for --prices, or requests to send."""
        if reason.cause is Caveat.BATCH_NOT_FETCHED:
            return self.settling_requests
        return reason.suggest(self.tariffs_by_reason.get(reason, ()))

    def list_unpriced(self) -> list[tuple[str, Unpriced]]:
        return sorted(self.unpriced.items(), key=lambda item: (-item[1].tokens, item[0]))


def add_up(
    report: BillReport,
    records: Iterable[Record],
    book: PriceBook,
    grouping: Grouping,
    charts: Grouping | None,
) -> None:
    rows: dict[RowKey, BillRow] = {}
    unreported, most_rows = UnreportedCosts(grouping), count_rows_to_hold(report.by, report.top)
    for record in records:
        all_costs, tenant = book.price(record), grouping.find_tenant(record)
        # The budgets and the estimates also need the requests that --where leaves out.
        if report.budgets:
            report.budgets.take(tenant, record, all_costs)
        unreported.take(record, all_costs[-1])
        if not (costs := grouping.select(record, all_costs)):
            continue
        _add_request(report, rows, record, grouping.split(record, costs))
        if record.double_counted_tokens:
            _add_double_counting(report, record, all_costs, costs)
        if tenant == PROBES_TENANT:
            report.measuring_cost += sum(cost.amount for cost in costs)
        if charts:
            for cost in costs:
                if cost.amount:
                    report.chart_costs[charts.make_key(record, cost)] += cost.amount
        if len(rows) > most_rows:
            _drop_cheap_rows(report, rows)
            unreported.merge_all_but(rows)

    for key, estimate in unreported.estimate().items():
        rows.get(key, report.total).unreported_cost += estimate
    if report.top:
        _drop_cheap_rows(report, rows)
    report.rows = [*rows.values()] if report.top else sorted(rows.values(), key=attrgetter("key"))
    for row in report.rows:
        report.total.add_figures(row)
    report.priced_as = sorted(one for one in book.list_priced_as() if one[0] in report.models)


def _add_request(
    report: BillReport, rows: dict[RowKey, BillRow], record: Record, costs_by_row: dict[RowKey, list[Cost]]
) -> None:
    """A request with several calls counts once in the total, and once in each row that it adds to."""
    all_reasons: tuple[Reason, ...] = ()
    for key, costs in costs_by_row.items():
        row = rows.get(key) or rows.setdefault(key, BillRow(key))
        row.requests += 1
        reasons: tuple[Reason, ...] = ()
        for cost in costs:
            is_exact = not cost.doubt and record.certainty in _NEEDS_NO_REASON
            row.add_call(cost.call, cost.amount, cost.amount if is_exact else ZERO)
            if not is_exact:
                reasons += _explain(report, record, cost, row)
            report.cache_savings += cost.cache_savings
            report.models.add(cost.tariff.source.model)
        if reasons:
            row.add_reasons(set(reasons))
            all_reasons += reasons
    report.total.requests += 1
    if all_reasons:
        report.total.add_reasons(set(all_reasons))
    if UNPRICED in all_reasons:
        all_costs = chain.from_iterable(costs_by_row.values())
        for model in {cost.tariff.source.model for cost in all_costs if cost.doubt is Doubt.NO_PRICE}:
            report.unpriced[model].requests += 1
    if record.settling_facts and record.certainty is Certainty.EXACT:
        report.settled_requests += 1


def _drop_cheap_rows(report: BillReport, rows: dict[RowKey, BillRow]) -> None:
    """They still count in the total."""
    for row in keep_dearest(rows, report.top or 0, attrgetter("cost")):
        report.rows_left_out += 1
        report.total.add_figures(row)


def _explain(report: BillReport, record: Record, cost: Cost, row: BillRow) -> tuple[Reason, ...]:
    """Notes a cost that is not exact, and returns why."""
    if cost.doubt is Doubt.SUBSCRIPTION:
        row.subscription_value += cost.subscription_value
        return (SUBSCRIPTION,)
    reasons: tuple[Reason, ...] = ()
    if record.certainty not in _NEEDS_NO_REASON and (record.charges or not cost.amount):
        reasons = (Reason(record.certainty.value, record.caveat),)
    if record.caveat is Caveat.BATCH_NOT_FETCHED and len(report.settling_requests) < LISTED_BATCHES:
        report.settling_requests.append(_format_settling_request(record))
    if cost.doubt is Doubt.NO_PRICE:
        report.unpriced[cost.tariff.source.model].tokens += sum(cost.call.buckets)
        return (*reasons, UNPRICED)
    reasons = reasons or (Reason("estimated", cost.doubt),)
    if cost.rates or cost.amount:
        report.cost_by_reason[reasons[0]] += cost.amount
        report.tariffs_by_reason[reasons[0]].add(cost.tariff)
    return reasons


def _format_settling_request(batch: Record) -> str:
    """Anthropic's SDK would follow the batch's `results_url`, which leads past the gateway."""
    own = make_printable(f"GET {batch.path}/{batch.response_id or 'ID'}")
    if "/messages/" in batch.path:
        return f"{own}/results"
    return f"{own}, and then GET {batch.path.removesuffix('/batches')}/files/OUTPUT_FILE_ID/content"


def _add_double_counting(report: BillReport, record: Record, costs: list[Cost], admitted: list[Cost]) -> None:
    """The tokens that were taken out of input_tokens would have been billed as fresh input."""
    cost = costs[0]
    if len(costs) > 1:
        cost = next((one for one in costs if record.model in (one.call.model, one.call.alias)), cost)
    if cost not in admitted:
        return
    report.double_counted_tokens += record.double_counted_tokens
    if cost.rates and cost.amount:
        report.double_counted_cost += record.double_counted_tokens * cost.rates.input * cost.scale
