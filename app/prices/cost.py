"""The cost of one call, and how it comes about from its tariff's rates."""

from decimal import Decimal

from msgspec import Struct

from ..records.record import Record
from ..usage.batches import BAND_TOKENS
from ..usage.charges import Charge
from .asked import adjust_rates, fill_in_terms, may_hide_writes, price_hidden_writes
from .doubts import Doubt, choose_doubt
from .rates import WAIVED, ZERO, Rates
from .tariffs import Tariff


class Cost(Struct, gc=False):
    """What one call cost. A request with no charges has one of these too, with no tokens."""

    call: Charge  # on the terms by which it was priced
    tariff: Tariff
    rates: Rates | None
    amount: Decimal = ZERO
    for_output: Decimal = ZERO  # a part of the amount
    cache_savings: Decimal = ZERO
    doubt: Doubt | None = None
    subscription_value: Decimal = ZERO  # what it would have cost without its plan
    # What was paid for each dollar of `rates`, after a multiplier, a stated figure or a plan.
    scale: Decimal = Decimal(1)
    is_under_plan: bool = False
    is_sellers_charge: bool = False  # the seller stated it, so it covers every tool that was used
    multiplier: Decimal | None = None  # of --prices, if one was applied

    def rescale(self, factor: Decimal) -> None:
        """Multiply the amount, its part for output, the cache savings and the scale by a factor."""
        self.amount *= factor
        self.for_output *= factor
        self.cache_savings *= factor
        self.scale *= factor

    def add_doubt(self, doubt: Doubt | None) -> None:
        """Keep whichever of this doubt and the present one comes first in `Doubt`."""
        self.doubt = choose_doubt(self.doubt, doubt)


def price_call(record: Record, call: Charge, tariff: Tariff) -> Cost:
    """Price one call of a record at the tariff's rates, before any multiplier."""
    asked = record.asked
    is_as_asked = False
    if asked:
        call, is_as_asked = fill_in_terms(call, asked, record)
    rates = tariff.get_rates(call, record.started_at)
    if not rates:
        is_charged = any(call.buckets) or call.web_search_requests
        doubt = Doubt.NO_PRICE if is_charged else None
        return Cost(call, tariff, None, doubt=doubt)
    if asked and rates is not WAIVED:
        rates = adjust_rates(rates, asked, record, tariff.listing)

    listed = rates.apply(call)
    cost = Cost(call, tariff, rates, listed.amount, listed.for_output, listed.cache_savings, listed.doubt)
    if tariff.source.deployment and may_hide_writes(call, rates, record, tariff.listing):
        cost.amount += price_hidden_writes(call, rates, asked)
        cost.add_doubt(Doubt.WRITES_HIDDEN)
    if is_as_asked:
        cost.add_doubt(Doubt.AS_ASKED)
    if record.unpriced_parts:
        cost.add_doubt(Doubt.UNPRICED_PART)
    if record.subscription:
        cost.add_doubt(Doubt.OVERAGE)
    if (call.web_search_requests or call.prompts_up_to) and _may_straddle_threshold(call, tariff):
        cost.add_doubt(Doubt.SUMMED)
    return cost


def _may_straddle_threshold(call: Charge, tariff: Tariff) -> bool:
    """True if the prompts that a batch or a search loop adds up may have had different rates."""
    largest = call.prompts_up_to or call.buckets.prompt_tokens
    smallest = 1 if call.web_search_requests else largest - BAND_TOKENS + 1
    return tariff.changes_between(smallest, largest)
