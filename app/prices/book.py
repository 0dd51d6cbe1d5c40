"""Which rates apply to a call. The price list is consulted once for each set of rates."""

from bisect import bisect_left, bisect_right
from collections.abc import Mapping
from datetime import UTC, date, datetime, time

from genai_prices.types import ConditionalPrice, StartDateConstraint, TieredPrices, TimeOfDateConstraint

from ..usage.charges import Charge
from .list_prices import Listing, find_listing
from .rates import WAIVED, Rates, find_rates

# Anthropic bills a refusal that came before any output only in these categories.
BILLED_REFUSALS = ("bio", "frontier_llm", "reasoning_extraction")


class Tariff:
    """A model's rates on one set of terms (service tier, speed, region), at any time and prompt size."""

    def __init__(self, listing: Listing | None, terms: Charge) -> None:
        self.listing, self.terms = listing, terms
        self._may_be_waived = _may_be_waived(listing, terms)
        # The rates stay the same between these.
        self._prompt_sizes, self._moments, self._times_of_day = (
            _list_steps(listing) if listing else ([], [], [])
        )
        self._rates: dict[tuple[int, int, int], Rates | None] = {}

    @property
    def was_used(self) -> bool:
        return any(self._rates.values())

    def get_rates(self, call: Charge, moment: datetime) -> Rates | None:
        """None if the call is unpriced. `moment` is in UTC."""
        if self._may_be_waived and not call.output_tokens:
            return WAIVED
        if not self.listing:
            return None
        prompt_tokens = call.input_tokens + call.cache_creation_input_tokens + call.cache_read_input_tokens
        place = (
            bisect_left(self._prompt_sizes, prompt_tokens),
            bisect_right(self._moments, moment),
            bisect_right(self._times_of_day, moment.time()) if self._times_of_day else 0,
        )
        if place not in self._rates:
            self._rates[place] = find_rates(self.listing, self.terms, moment, prompt_tokens)
        return self._rates[place]


class PriceBook:
    """The user's own prices, and the price list behind them."""

    def __init__(self, own_prices: Mapping[str, Listing]) -> None:
        self._own_prices = own_prices
        self._tariffs: dict[tuple[str | None, ...], Tariff] = {}

    def find_rates(self, upstream: str | None, call: Charge, moment: datetime) -> Rates | None:
        """None if the call is unpriced."""
        key = (
            upstream,
            call.model,
            call.alias,
            call.service_tier,
            call.speed,
            call.inference_geo,
            call.refusal,
        )
        if not (tariff := self._tariffs.get(key)):
            model, own = call.model or "", self._own_prices
            listing = own.get(model) or own.get(call.alias or model) or find_listing(model, upstream)
            tariff = self._tariffs[key] = Tariff(listing, call)
        return tariff.get_rates(call, moment)

    def list_used(self) -> set[tuple[str, str]]:
        """Each model that was priced, with the listing that priced it."""
        used = (one for one in self._tariffs.values() if one.was_used)
        return {(one.terms.model or "", one.listing.name) for one in used if one.listing}


def _may_be_waived(listing: Listing | None, terms: Charge) -> bool:
    """The rule is Anthropic's. A layer can report another vendor's filter as a refusal with no category."""
    if terms.refusal == "uncategorized":
        return "claude" in f"{terms.model} {listing.model.id if listing else ''}".lower()
    return terms.refusal is not None and terms.refusal not in BILLED_REFUSALS


def _list_steps(listing: Listing) -> tuple[list[int], list[datetime], list[time]]:
    """The prompt sizes, the moments and the times of day in UTC at which a model's rates change."""
    prices = listing.model.prices
    standard = prices if isinstance(prices, list) else [ConditionalPrice(prices=prices)]
    entries = [(one.constraint, one.prices) for one in standard]
    entries += [(one.constraint, one.prices) for one in listing.model.price_variants or ()]
    sizes, moments, times_of_day = set[int](), set[datetime](), set[time]()
    for constraint, rates in entries:
        for rate in vars(rates).values():
            if isinstance(rate, TieredPrices):
                sizes.update(tier.start for tier in rate.tiers)
        if isinstance(constraint, StartDateConstraint):
            moments.add(datetime.combine(constraint.start_date, time(), UTC))
        elif isinstance(constraint, TimeOfDateConstraint):
            for edge in (constraint.start_time, constraint.end_time):
                moment = datetime.combine(date(2000, 1, 1), edge, edge.tzinfo or UTC)
                times_of_day.add(moment.astimezone(UTC).time())
    return sorted(sizes), sorted(moments), sorted(times_of_day)
