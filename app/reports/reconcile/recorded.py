"""Adds up what the ledger has from one seller, by UTC day and model.

A request counts if it is known to have gone to this seller. Behind a plain proxy the seller is not known,
and then it counts if this seller makes its model. A notice says so, and names whatever is left out.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from enum import Enum
from functools import cache, lru_cache

from ...prices.cost import Cost
from ...prices.doubts import Doubt
from ...prices.names import clean_name, find_maker
from ...prices.rates import ZERO, Rates
from ...prices.tariffs import Tariff
from ...records.record import Record
from ...usage.charges import Caveat, Certainty
from ..formats.text import count_things, format_money
from ..priced import PricedRequest
from ..unreported import CUT
from .statement import Statement
from .vendor import NO_MODEL, LineKey, TokenKind, Vendor, normalize_model, normalize_tier

GAPS = ("cut", "unknown", "batch")  # the kinds of request whose tokens the ledger may lack
_make_kind = cache(TokenKind)  # there are two dozen
_ANY_RATE = Decimal("1e-6")  # all tokens of a model with no price weigh the same
_NAME_THE_SELLER = (
    'put seller = "{id}" in your --prices file, under [deployments."ID"],'
    ' or under [upstreams."URL"] if {name} sells every model there.'
)


class Remark(Enum):
    """Why some requests get a notice."""

    ASSUMED = (
        "Taken to be on this bill, because {name} makes their models: {calls}, sent to {names}."
        " To confirm that, " + _NAME_THE_SELLER
    )
    UNPLACED = (
        "Left out, because their seller is not known: {calls}, for {names}. If it is {name}, "
        + _NAME_THE_SELLER
    )
    SUBSCRIPTION = "Left out, because a subscription paid for them: {calls}, for {names}."
    UNBILLED_TIER = (
        "Left out, because {name}'s cost report does not cover their service tier: {calls}, for {names}."
    )
    UNPRICED = "Recorded with no price: {calls}, for {names}. `usage-gateway report` says what to do."


@dataclass
class Tally:
    calls: int = 0
    dollars: Decimal = ZERO
    names: set[str] = field(default_factory=set)


@dataclass
class RecordedLine:
    """What the ledger has for one model on one day."""

    tokens: Counter[TokenKind] = field(default_factory=Counter)
    worth: dict[TokenKind, Decimal] = field(default_factory=lambda: defaultdict(Decimal))  # at list rates
    token_dollars: Decimal = ZERO
    other_dollars: Decimal = ZERO
    cut_estimate: Decimal = ZERO  # what cancelled streams cost beyond their counts
    has_own_price: bool = False  # an entry of --prices or LiteLLM's figure overrides the seller's multiplier
    takes_multiplier: bool = True  # an entry with only a multiplier, under this name, would set its price
    is_unpriced: bool = False

    def add_tokens(self, cost: Cost) -> None:
        """Add a call's tokens by kind and tier, and what they are worth at its rates."""
        call = cost.call
        tier = normalize_tier(call.service_tier)
        for unit, count in (
            ("input", call.input_tokens),
            ("write", call.cache_creation_input_tokens - call.long_write_tokens),
            ("write_1h", call.cache_write_1h_tokens),
            ("write_12h", call.cache_write_12h_tokens),
            ("read", call.cache_read_input_tokens),
            ("output", call.output_tokens),
        ):
            if count > 0:
                self.tokens[kind := _make_kind(unit, tier)] += count
                self.worth[kind] += count * get_rate(cost.rates, kind)


@dataclass
class Recorded:
    vendor: Vendor
    lines: dict[LineKey, RecordedLine] = field(default_factory=lambda: defaultdict(RecordedLine))
    # Each day's requests whose tokens the ledger may lack, by their kind in `GAPS`.
    gaps: dict[date, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    remarks: dict[Remark, Tally] = field(default_factory=lambda: defaultdict(Tally))
    # The seller's dollars on the days that its reports do not cover.
    left_out: dict[date, Decimal] = field(default_factory=lambda: defaultdict(Decimal))
    unpriced_left_out: set[date] = field(default_factory=set)  # such days that have calls with no price
    other_sellers: set[str] = field(default_factory=set)

    def list_notices(self) -> Iterator[str]:
        """Yield a notice for each kind of remark, and one if the ledger has only other sellers' requests."""
        for remark, tally in self.remarks.items():
            dollars = f" ({format_money(tally.dollars)})" if tally.dollars else ""
            calls = count_things(tally.calls, "call") + dollars
            names = ", ".join(sorted(tally.names)[:5]) + (" and more" if len(tally.names) > 5 else "")
            yield remark.value.format(id=self.vendor.id, name=self.vendor.name, calls=calls, names=names)
        if self.other_sellers and not self.lines:
            others = ", ".join(sorted(self.other_sellers))
            yield f"The ledger has nothing from {self.vendor.name} on these days, only from {others}."

    def remark(self, remark: Remark, cost: Cost, name: str) -> None:
        """Count a call and its cost towards a notice, which will mention `name`."""
        tally = self.remarks[remark]
        tally.calls += 1
        tally.dollars += cost.amount
        if len(tally.names) < 100:  # callers choose them
            tally.names.add(name or "(none)")


def add_up(requests: Iterable[PricedRequest], vendor: Vendor, statement: Statement) -> Recorded:
    """Return the ledger's tokens and dollars at this seller, by day and model, for the statement's days.

    Calls that are left out or only assumed to be this seller's are counted for notices, and so are requests
    whose tokens may be missing.
    """
    recorded = Recorded(vendor)
    for request in requests:
        record = request.record
        if record.certainty is Certainty.FREE:
            continue
        day = record.started_at.date()
        gap = None
        for cost in request.costs:
            seller, model, is_evident = _place(cost.tariff)
            is_unbilled = vendor.unbilled_tier and cost.call.service_tier == vendor.unbilled_tier
            if day not in statement.days:
                if seller == vendor.id and not is_unbilled:
                    recorded.left_out[day] += cost.amount
                    if cost.doubt is Doubt.NO_PRICE and not cost.is_under_plan:
                        recorded.unpriced_left_out.add(day)
            elif seller and seller != vendor.id:
                recorded.other_sellers.add(seller)
            elif not seller and model:
                recorded.remark(Remark.UNPLACED, cost, model)
            elif cost.is_under_plan:
                recorded.remark(Remark.SUBSCRIPTION, cost, model)
            elif is_unbilled:
                recorded.remark(Remark.UNBILLED_TIER, cost, model)
            else:
                gap = gap or _classify_gap(record, cost)
                if seller and not is_evident:
                    recorded.remark(Remark.ASSUMED, cost, record.upstream or "")
                if seller:
                    line_model = NO_MODEL if day in statement.lumped_days else model
                    line = _add_call(recorded, day, line_model, cost)
                    if cost is request.costs[-1]:
                        line.cut_estimate += request.unreported_cost
        if gap:
            recorded.gaps[day][gap] += 1
    return recorded


def get_rate(rates: Rates | None, kind: TokenKind) -> Decimal:
    return getattr(rates, kind.unit) if rates else _ANY_RATE


@lru_cache(maxsize=1024)
def _place(tariff: Tariff) -> tuple[str | None, str, bool]:
    """Return the seller, the model, and whether that seller is known or only assumed."""
    model = normalize_model(tariff.name)
    if tariff.seller and tariff.unconfirmed is not Doubt.SELLER_UNKNOWN:
        if tariff.entry and tariff.entry.like and not find_maker(model):  # the seller knows no aliases
            model = normalize_model(tariff.entry.like.model.id)
        return tariff.seller, model, True
    maker = find_maker(clean_name(tariff.source.model)) or find_maker(model)
    # LiteLLM writes `openai/` before the models of any server that has OpenAI's API.
    return (maker if tariff.seller in ("", "openai", "anthropic") else tariff.seller), model, False


def _classify_gap(record: Record, cost: Cost) -> str | None:
    """Return why the ledger may lack a request's tokens: "batch", "cut" or "unknown", or else None."""
    if record.caveat is Caveat.BATCH_NOT_FETCHED or cost.call.service_tier == "batch":
        return "batch"
    if record.caveat in CUT:
        return "cut"
    return "unknown" if record.certainty is Certainty.UNKNOWN else None


def _add_call(recorded: Recorded, day: date, model: str, cost: Cost) -> RecordedLine:
    """Add a call to its day's line for the model, and return that line.

    Search fees go under no model. Also note on the line whether a multiplier could set its price, and whether
    it is unpriced.
    """
    fees = ZERO
    if cost.call.web_search_requests and cost.rates:  # sellers bill them under no model
        fees = min(cost.call.web_search_requests * cost.rates.search * cost.scale, cost.amount)
        recorded.lines[day, NO_MODEL].other_dollars += fees
    line = recorded.lines[day, model]
    line.token_dollars += cost.amount - fees
    line.add_tokens(cost)
    entry = cost.tariff.entry
    if cost.doubt in (Doubt.FIGURE_DIFFERS, Doubt.FIGURE_ALONE):
        line.has_own_price = True
    if entry and (entry.rates or entry.multiplier is not None):
        line.has_own_price = True
    if cost.tariff.name != model or (entry and (entry.rates or entry.like or entry.name != model)):
        line.takes_multiplier = False
    if cost.doubt is Doubt.NO_PRICE:
        line.is_unpriced = True
        recorded.remark(Remark.UNPRICED, cost, cost.tariff.name)
    return line
