"""The rates for one call: the price list's, and the vendors' rules that the list lacks."""

from datetime import datetime
from decimal import Decimal
from enum import StrEnum, auto
from typing import NamedTuple

from genai_prices.types import ModelPrice, TieredPrices
from msgspec import Struct

from ..usage.charges import Charge
from .list_prices import Listing

ZERO = Decimal(0)
US_MULTIPLIER = Decimal("1.1")
WRITE_12H_MULTIPLIER = 2  # of the input rate, at OpenAI

_STANDARD_TIERS = (None, "standard", "default", "auto", "on_demand")
_STANDARD_SPEEDS = (None, "standard")
_STANDARD_REGIONS = (None, "global", "not_available")
_UNCOUNTED_UNITS = ("requests_kcount", "output_reasoning_mtok", "output_citation_mtok")
# The price list's name for the rate of each count.
RATE_KEYS = {
    "cache_creation_input_tokens": "cache_write_mtok",
    "cache_write_1h_tokens": "cache_write_1h_mtok",
    "cache_read_input_tokens": "cache_read_mtok",
    "output_tokens": "output_mtok",
    "web_search_requests": "web_searches_kcount",
}


class Doubt(StrEnum):
    """Why a price is not exact. reports/reasons.py words them."""

    CONTEXT = auto()
    CACHE = auto()
    LEFT_OUT = auto()
    NO_PRICE = auto()


class Cost(NamedTuple):
    amount: Decimal
    cache_savings: Decimal  # against sending every cached token as fresh input
    doubt: Doubt | None


class Rates(Struct, frozen=True, gc=False):
    """Dollars for one token or one search."""

    input: Decimal
    write: Decimal
    write_1h: Decimal
    write_12h: Decimal
    read: Decimal
    output: Decimal
    search: Decimal
    doubt: Doubt | None = None
    # The counts of a charge that have no rate of their own. A call that has any of them is not exact.
    gaps: tuple[tuple[str, Doubt], ...] = ()

    def apply(self, call: Charge) -> Cost:
        written, read = call.cache_creation_input_tokens, call.cache_read_input_tokens
        for_cache = written * self.write + read * self.read
        if call.cache_write_1h_tokens:
            for_cache += call.cache_write_1h_tokens * (self.write_1h - self.write)
        if call.cache_write_12h_tokens:
            for_cache += call.cache_write_12h_tokens * (self.write_12h - self.write)
        amount = for_cache + call.input_tokens * self.input + call.output_tokens * self.output
        if call.web_search_requests:
            amount += call.web_search_requests * self.search
        doubt = self.doubt
        for count, reason in self.gaps:
            if getattr(call, count):
                doubt = doubt or reason
        return Cost(amount, (written + read) * self.input - for_cache, doubt)


WAIVED = Rates(ZERO, ZERO, ZERO, ZERO, ZERO, ZERO, ZERO)


def find_rates(listing: Listing, call: Charge, moment: datetime, prompt_tokens: int) -> Rates | None:
    """None if the model is not priced by the token."""
    context = _describe_context(call)
    prices = listing.model.get_prices(moment, context)
    is_us = call.inference_geo == "us" and listing.provider == "anthropic"
    scale = (US_MULTIPLIER if is_us else Decimal(1)).scaleb(-6)
    gaps: list[tuple[str, Doubt]] = []

    def choose(count: str, nearest: Decimal, doubt: Doubt | None, scale: Decimal = scale) -> Decimal:
        if (rate := _read_rate(prices, RATE_KEYS[count], prompt_tokens)) is not None:
            return rate * scale
        if doubt:
            gaps.append((count, doubt))
        return nearest

    if (listed_input := _read_rate(prices, "input_mtok", prompt_tokens)) is None:
        return None
    fresh, is_openai = listed_input * scale, listing.provider == "openai"
    # OpenAI bills a write as input on the models that have no rate for it.
    write = choose("cache_creation_input_tokens", fresh, None if is_openai else Doubt.CACHE)
    write_12h = fresh * WRITE_12H_MULTIPLIER
    if not (is_openai and prices.cache_write_mtok):
        write_12h = write
        gaps.append(("cache_write_12h_tokens", Doubt.CACHE))

    doubt = Doubt.LEFT_OUT if any(getattr(prices, unit) for unit in _UNCOUNTED_UNITS) else None
    if not _lists_context(listing, context, moment) or not (is_us or call.inference_geo in _STANDARD_REGIONS):
        doubt = Doubt.CONTEXT
    return Rates(
        input=fresh,
        write=write,
        write_1h=choose("cache_write_1h_tokens", write, Doubt.CACHE),
        write_12h=write_12h,
        read=choose("cache_read_input_tokens", fresh, Doubt.CACHE),
        output=choose("output_tokens", ZERO, Doubt.LEFT_OUT),
        search=choose("web_search_requests", ZERO, Doubt.LEFT_OUT, Decimal("0.001")),
        doubt=doubt,
        gaps=tuple(gaps),
    )


def _describe_context(call: Charge) -> dict[str, str]:
    """What sets the call apart from a standard one, in the price list's words."""
    context = {}
    if call.service_tier == "batch":
        context["processing"] = "batch"
    elif call.service_tier not in _STANDARD_TIERS:
        context["service_tier"] = str(call.service_tier)
    if call.speed not in _STANDARD_SPEEDS:
        context["speed"] = str(call.speed)
    return context


def _lists_context(listing: Listing, context: dict[str, str], moment: datetime) -> bool:
    """The library gives the standard price for a context that it does not know, and does not say so."""
    return not context or any(
        variant.when == context and (variant.constraint is None or variant.constraint.active(moment))
        for variant in listing.model.price_variants or ()
    )


def _read_rate(prices: ModelPrice, key: str, prompt_tokens: int) -> Decimal | None:
    rate: Decimal | TieredPrices | None = getattr(prices, key)
    if isinstance(rate, TieredPrices):
        return next((tier.price for tier in reversed(rate.tiers) if prompt_tokens > tier.start), rate.base)
    return rate
