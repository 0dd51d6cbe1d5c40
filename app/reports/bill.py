"""The bill: what a period's requests cost, in rows. Every format writes this."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from decimal import Decimal
from operator import attrgetter

from msgspec import Struct

from ..prices.book import PriceBook
from ..prices.rates import ZERO, Rates
from ..records.record import Record
from ..usage.charges import Certainty, Charge, list_calls
from .grouping import Grouping, RowKey
from .period import Period
from .reasons import UNPRICED, Reason

_NEEDS_NO_REASON = (Certainty.EXACT, Certainty.FREE)


class BillRow(Struct, gc=False):
    key: RowKey = ()
    requests: int = 0
    input_tokens: int = 0
    cache_creation_input_tokens: int = 0
    cache_read_input_tokens: int = 0
    output_tokens: int = 0
    cost: Decimal = ZERO
    exact_cost: Decimal = ZERO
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
        self.cost += cost
        self.exact_cost += exact_cost

    def add_reasons(self, reasons: Iterable[Reason], requests: int = 1) -> None:
        for reason in reasons:
            self.not_exact = self.not_exact or {}
            self.not_exact[reason] = self.not_exact.get(reason, 0) + requests

    def add_row(self, other: "BillRow") -> None:
        self.requests += other.requests
        self.add_call(other, other.cost, other.exact_cost)
        for reason, requests in (other.not_exact or {}).items():
            self.add_reasons([reason], requests)


@dataclass
class Unpriced:
    requests: int = 0
    tokens: int = 0


@dataclass
class BillReport:
    period: Period
    by: tuple[str, ...]
    price_sources: list[str]
    rows: list[BillRow] = field(default_factory=list)  # in the order of their keys
    total: BillRow = field(default_factory=BillRow)
    # The costs that are not exact, each under one reason. They add up to the cost less the exact cost.
    cost_by_reason: dict[Reason, Decimal] = field(default_factory=lambda: defaultdict(Decimal))
    unpriced: dict[str, Unpriced] = field(default_factory=lambda: defaultdict(Unpriced))  # by model
    priced_as: list[tuple[str, str]] = field(default_factory=list)  # each model, and the listing for it
    cache_savings: Decimal = ZERO
    double_counted_tokens: int = 0
    double_counted_cost: Decimal = ZERO
    settled_requests: int = 0  # stored as unverified, and exact by a later measurement
    notices: list[str] = field(default_factory=list)
    chart_costs: dict[RowKey, Decimal] = field(default_factory=lambda: defaultdict(Decimal))

    def list_reasons(self) -> list[tuple[Reason, int, Decimal | None]]:
        """Each reason with its requests and its cost, dearest first. The cost is None if nobody knows it."""
        listed = [
            (reason, count, self.cost_by_reason.get(reason)) for reason, count in self.total.list_reasons()
        ]
        return sorted(listed, key=lambda one: -(one[2] or 0))

    def list_unpriced(self) -> list[tuple[str, Unpriced]]:
        return sorted(self.unpriced.items(), key=lambda item: (-item[1].tokens, item[0]))


def add_up(
    report: BillReport,
    records: Iterable[Record],
    book: PriceBook,
    grouping: Grouping,
    charts: Grouping | None,
) -> None:
    """A request with several calls counts once in the total, and once in each row that it adds to."""
    rows: dict[RowKey, BillRow] = {}
    for record in records:
        reasons_by_row: dict[RowKey, tuple[Reason, ...]] = {}
        unpriced_models, main_rates = set(), None
        for call in list_calls(record.charges) or [Charge(record.model or record.served_model, 0, 0, 0, 0)]:
            key, model = grouping.make_key(record, call), call.model or ""
            is_charged = call.output_tokens or any(call.buckets) or call.web_search_requests
            rates = book.find_rates(record.upstream, call, record.started_at) if is_charged else None
            cost, reasons = _price(report, record, call, rates)
            if is_charged and not rates:
                reasons += (UNPRICED,)
                unpriced_models.add(model)
                report.unpriced[model].tokens += sum(call.buckets)
            if charts and cost:
                report.chart_costs[charts.make_key(record, call)] += cost
            if not main_rates or record.model in (call.model, call.alias):
                main_rates = rates
            row = rows.get(key) or rows.setdefault(key, BillRow(key))
            row.add_call(call, cost, ZERO if reasons else cost)
            row.requests += key not in reasons_by_row
            reasons_by_row[key] = reasons_by_row.get(key, ()) + reasons

        report.total.requests += 1
        if any(reasons_by_row.values()):
            for key, reasons in reasons_by_row.items():
                rows[key].add_reasons(set(reasons))
            report.total.add_reasons(set().union(*reasons_by_row.values()))
            for model in unpriced_models:
                report.unpriced[model].requests += 1
        if record.settling_facts and record.certainty is Certainty.EXACT:
            report.settled_requests += 1
        if record.double_counted_tokens:  # they would have been billed as fresh input
            report.double_counted_tokens += record.double_counted_tokens
            report.double_counted_cost += record.double_counted_tokens * (
                main_rates.input if main_rates else 0
            )

    report.rows = sorted(rows.values(), key=attrgetter("key"))
    for row in report.rows:
        report.total.add_call(row, row.cost, row.exact_cost)
    report.priced_as = sorted(book.list_used())


def _price(
    report: BillReport, record: Record, call: Charge, rates: Rates | None
) -> tuple[Decimal, tuple[Reason, ...]]:
    """The call's cost, and why it is not exact."""
    reasons = () if record.certainty in _NEEDS_NO_REASON else (Reason(record.certainty.value, record.caveat),)
    if not rates:
        return ZERO, reasons
    cost, savings, doubt = rates.apply(call)
    report.cache_savings += savings
    if doubt and not reasons:
        reasons = (Reason("estimated", doubt),)
    if reasons:
        report.cost_by_reason[reasons[0]] += cost
    return cost, reasons
