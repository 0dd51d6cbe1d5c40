"""Which rates apply to a call. The price list is consulted once for each set of rates."""

from bisect import bisect_left, bisect_right
from collections.abc import Mapping
from datetime import UTC, date, datetime, time

from genai_prices.types import ConditionalPrice, StartDateConstraint, TieredPrices, TimeOfDateConstraint

from ..ledger.schema import DAY_US, from_microseconds, to_microseconds
from ..ledger.totals import Cuts
from ..usage.charges import Charge
from .list_prices import Listing, find_listing
from .rates import RATE_KEYS, WAIVED, Rates, find_rates

# Anthropic bills a refusal that came before any output only in these categories.
BILLED_REFUSALS = ("bio", "frontier_llm", "reasoning_extraction")


class Tariff:
    """A model's rates on one set of terms (service tier, speed, region), at any time and prompt size."""

    def __init__(self, listing: Listing | None, terms: Charge) -> None:
        self.listing = listing
        self.cuts = _list_cuts(listing) if listing else Cuts()
        self.terms = terms
        self._may_be_waived = _may_be_waived(listing, terms)
        if self._may_be_waived:
            self.cuts = self.cuts.merge(Cuts(counts=("output_tokens",)))
        self._rates: dict[tuple[int, int, int], Rates | None] = {}

    @property
    def was_used(self) -> bool:
        return any(self._rates.values())

    def get_rates(self, started_us: int, prompt_tokens: int, output_tokens: int) -> Rates | None:
        """None if the call is unpriced."""
        if self._may_be_waived and not output_tokens:
            return WAIVED
        if not self.listing:
            return None
        sizes, moments, times_of_day, _ = self.cuts
        place = (
            bisect_left(sizes, prompt_tokens),
            bisect_right(moments, started_us),
            bisect_right(times_of_day, started_us % DAY_US),
        )
        if place not in self._rates:
            moment = from_microseconds(started_us)
            self._rates[place] = find_rates(self.listing, self.terms, moment, prompt_tokens)
        return self._rates[place]


class PriceBook:
    """The user's own prices, and the price list behind them."""

    def __init__(self, own_prices: Mapping[str, Listing]) -> None:
        self._own_prices = own_prices
        self._tariffs: dict[tuple[str | None, ...], Tariff] = {}

    def find_tariff(self, upstream: str, call: Charge) -> Tariff:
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
        return tariff

    def list_used(self) -> list[tuple[str, str]]:
        """Each model that was priced, with the listing that priced it."""
        used = (one for one in self._tariffs.values() if one.was_used)
        return sorted({(one.terms.model or "", one.listing.name) for one in used if one.listing})


def _may_be_waived(listing: Listing | None, terms: Charge) -> bool:
    """The rule is Anthropic's. A layer can report another vendor's filter as a refusal with no category."""
    if terms.refusal == "uncategorized":
        return "claude" in f"{terms.model} {listing.model.id if listing else ''}".lower()
    return terms.refusal is not None and terms.refusal not in BILLED_REFUSALS


def _list_cuts(listing: Listing) -> Cuts:
    prices = listing.model.prices
    standard = prices if isinstance(prices, list) else [ConditionalPrice(prices=prices)]
    entries = [(one.constraint, one.prices) for one in standard]
    entries += [(one.constraint, one.prices) for one in listing.model.price_variants or ()]
    sizes, moments, times_of_day = set[int](), set[int](), set[int]()
    for constraint, rates in entries:
        for rate in vars(rates).values():
            if isinstance(rate, TieredPrices):
                sizes.update(tier.start for tier in rate.tiers)
        if isinstance(constraint, StartDateConstraint):
            moments.add(_count_microseconds(constraint.start_date, time()))
        elif isinstance(constraint, TimeOfDateConstraint):
            for edge in (constraint.start_time, constraint.end_time):
                times_of_day.add(_count_microseconds(date(1970, 1, 1), edge) % DAY_US)
    gaps = (
        count for count, key in RATE_KEYS.items() if any(getattr(one.prices, key) is None for one in standard)
    )
    return Cuts(
        tuple(sorted(sizes)), tuple(sorted(moments)), tuple(sorted(times_of_day)), tuple(sorted(gaps))
    )


def _count_microseconds(day: date, clock: time) -> int:
    return to_microseconds(datetime.combine(day, clock, clock.tzinfo or UTC))
