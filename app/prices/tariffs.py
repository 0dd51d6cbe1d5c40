"""A tariff is the price of one model from one source, on any terms and at any time."""

import re
from bisect import bisect_left, bisect_right
from datetime import UTC, date, datetime, time
from decimal import Decimal

from genai_prices.types import ConditionalPrice, StartDateConstraint, TieredPrices, TimeOfDateConstraint
from msgspec import structs

from ..usage.charges import Charge, make_charge
from .doubts import Doubt, choose_doubt
from .names import find_common_name, is_moving_alias
from .own_prices import OwnPrices, PriceEntry
from .price_list import Listing, PriceList
from .rates import UNITS, Rates, find_rates, waive_refusal
from .sellers import STATED_COSTS, WRONGLY_LISTED
from .sources import Source, find_offer

_FINEST_RATE = Decimal("1e-16")
_NO_TERMS = make_charge(None)


class Tariff:
    """The price of one model from one source. It keeps the rates that it has worked out."""

    def __init__(self, source: Source, own_prices: OwnPrices, price_list: PriceList) -> None:
        """Find the source's seller, its listing, its entry in --prices and its multiplier."""
        seller, listing, self.unconfirmed = find_offer(source, own_prices, price_list)
        self.source = source
        self.seller = seller.id if seller else ""
        self.is_plan = bool(seller and seller.is_plan)
        self.name = find_common_name(source.model) if listing or source.alias else source.model
        self.deployed_model = (source.upstream, source.deployment, source.model)  # whose figures speak for it

        moment = source.prices_since
        entry = own_prices.get("deployments", source.deployment, moment)
        matched = [entry, own_prices.get("upstreams", source.upstream, moment)]
        if not entry or not (entry.like or entry.multiplier is not None):
            entry = own_prices.find_model_entry(source.model, source.alias, listing, moment)
        self.entry = entry  # the one that sets the price
        self.listing = _choose_listing(entry, listing)
        # The most particular multiplier holds. An entry's own rates already are what the operator pays.
        discount = entry
        if not entry or (entry.multiplier is None and not entry.rates):
            discount = own_prices.get(
                "sellers", self.seller or (self.listing and self.listing.provider), moment
            )
        self.multiplier = discount.multiplier if discount and discount.multiplier is not None else Decimal(1)
        self.matched_headings = {one.heading for one in (*matched, entry, discount) if one}

        is_upstream = not source.deployment and self.unconfirmed is not Doubt.SELLER_UNKNOWN
        self.read_stated_cost = STATED_COSTS.get(self.seller) if is_upstream else None
        self._doubt: Doubt | None = None
        self._premium = Decimal(1)
        if listing and self.listing and self.listing.name == listing.name:
            self._doubt = None if entry and entry.like else _distrust_listing(source.model, listing)
            if seller and re.match(seller.premium_models, listing.model.id):
                self._premium = seller.premium
        # The rates stay the same between these.
        self._prompt_sizes, self._moments, self._times_of_day = _list_steps(self.listing)
        self._rates: dict[tuple[object, ...], Rates | None] = {}

    @property
    def priced_as(self) -> str | None:
        """The name of the listing or the entry that has its rates."""
        if self.entry and self.entry.rates:
            return f"--prices/{self.entry.name}"
        return self.listing.name if self.listing else None

    def get_rates(self, call: Charge, moment: datetime) -> Rates | None:
        """Return a call's rates before any multiplier, or None if it is unpriced. `moment` is in UTC."""
        waived = waive_refusal(call, self.listing) if call.refusal else None
        if waived:
            return waived
        size = (call.prompts_up_to or call.prompt_tokens) if self._prompt_sizes else 0
        key = (
            call.service_tier,
            call.speed,
            call.inference_geo,
            bisect_left(self._prompt_sizes, size),
            bisect_right(self._moments, moment),
            (bisect_right(self._times_of_day, moment.time()), moment.date()) if self._times_of_day else None,
        )
        if key not in self._rates:
            self._rates[key] = self._find_rates(call, moment, size)
        return self._rates[key]

    def changes_between(self, smaller: int, larger: int) -> bool:
        """True if two prompts of these sizes have different rates."""
        return bisect_left(self._prompt_sizes, smaller) != bisect_left(self._prompt_sizes, larger)

    def _find_rates(self, call: Charge, moment: datetime, size: int) -> Rates | None:
        """Work out the rates for a prompt of this size: the entry's own, or the list's with any premium."""
        rates = self.listing and find_rates(self.listing, call, moment, size)
        if self.entry and self.entry.rates:
            standard = self.listing and find_rates(self.listing, _NO_TERMS, moment, 0)
            if rates and standard and standard.input:
                return _keep_in_proportion(self.entry, rates, standard)
            return find_rates(self.entry.as_listing(), call, moment, size)
        if not rates:
            return None
        return structs.replace(
            rates.scale_tokens(self._premium), doubt=choose_doubt(self._doubt, rates.doubt)
        )


def _choose_listing(entry: PriceEntry | None, sellers_listing: Listing | None) -> Listing | None:
    """Return the entry's `like`, or else the seller's listing, or else the one the entry is named after.

    An entry with rates of its own does not take the last.
    """
    if not entry:
        return sellers_listing
    return entry.like or sellers_listing or (None if entry.rates else entry.named)


def _distrust_listing(name: str, listing: Listing) -> Doubt | None:
    """Return a doubt if the name is an alias such as -latest, or the list is known to get it wrong."""
    if is_moving_alias(name):
        return Doubt.MOVING_ALIAS
    wrong = WRONGLY_LISTED.get(listing.provider)
    return Doubt.LIST_WRONG if wrong and re.search(wrong, name.lower()) else None


def _keep_in_proportion(entry: PriceEntry, listed: Rates, standard: Rates) -> Rates:
    """Return the entry's rates, with the listing's other rates and thresholds in proportion to them."""
    rates = {}
    gaps = []
    ratio = entry.rates["input"] / standard.input
    for unit, (count, _) in UNITS.items():
        usual = getattr(standard, unit)
        in_proportion = usual if unit == "search" else usual * ratio
        rate = entry.rates.get(unit, in_proportion)
        if usual:
            rate = rate * getattr(listed, unit) / usual
        rates[unit] = rate.quantize(_FINEST_RATE)
        if unit not in entry.rates or getattr(listed, unit) != usual:
            gaps.append((count, Doubt.IN_PROPORTION))
    doubt = Doubt.CONTEXT if listed.doubt is Doubt.CONTEXT else None
    return Rates(**rates, doubt=doubt, gaps=tuple(gaps))


def _list_steps(listing: Listing | None) -> tuple[list[int], list[datetime], list[time]]:
    """Return the prompt sizes, the moments and the times of day in UTC at which a model's rates change."""
    sizes = set[int]()
    moments = set[datetime]()
    times_of_day = set[time]()
    prices = listing.model.prices if listing else []
    standard = prices if isinstance(prices, list) else [ConditionalPrice(prices=prices)]
    for one in (*standard, *((listing and listing.model.price_variants) or ())):
        for rate in (getattr(one.prices, key) for _, key in UNITS.values() if key):
            if isinstance(rate, TieredPrices):
                sizes.update(tier.start for tier in rate.tiers)
        if isinstance(one.constraint, StartDateConstraint):
            moments.add(datetime.combine(one.constraint.start_date, time(), UTC))
        elif isinstance(one.constraint, TimeOfDateConstraint):
            for edge in (one.constraint.start_time, one.constraint.end_time):
                moment = datetime.combine(date(2000, 1, 1), edge, edge.tzinfo or UTC)
                times_of_day.add(moment.astimezone(UTC).time())
    return sorted(sizes), sorted(moments), sorted(times_of_day)
