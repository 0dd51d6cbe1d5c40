"""The rates for one call: the price list's, and the vendors' rules that the list lacks."""

from datetime import UTC, datetime
from decimal import Decimal

from genai_prices.types import ModelPrice, TieredPrices
from msgspec import Struct, structs

from ..usage.asked import STANDARD_TERMS
from ..usage.charges import Charge
from .doubts import Doubt, choose_doubt
from .price_list import Listing

ZERO = Decimal(0)
USUAL_CACHE_MINIMUM = 1024  # the shortest prompt that most models cache, in tokens
US_MULTIPLIER = Decimal("1.1")
WRITE_12H_MULTIPLIER = Decimal("2.5")  # of the input rate, at OpenAI
DEEPSEEK_WEEKENDS_SINCE = datetime(2026, 8, 23, tzinfo=UTC)  # they are off-peak all day
# Anthropic bills a refusal that came before any output only in some categories.
BILLED_REFUSALS = ("bio", "frontier_llm", "reasoning_extraction")
FREE_REFUSALS = ("cyber", "cryptanalysis", "general_harms")
_UNCOUNTED_UNITS = ("requests_kcount", "output_reasoning_mtok", "output_citation_mtok")

# Each rate, with the count of a charge that it is for, and its name in the price list.
UNITS = {
    "input": ("input_tokens", "input_mtok"),
    "write": ("cache_creation_input_tokens", "cache_write_mtok"),
    "write_1h": ("cache_write_1h_tokens", "cache_write_1h_mtok"),
    "write_12h": ("cache_write_12h_tokens", None),
    "read": ("cache_read_input_tokens", "cache_read_mtok"),
    "output": ("output_tokens", "output_mtok"),
    "search": ("web_search_requests", "web_searches_kcount"),
}


class CallCost(Struct, gc=False):
    amount: Decimal
    for_output: Decimal  # a part of the amount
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

    def apply(self, call: Charge) -> CallCost:
        """Return what a call costs at these rates, what caching saved, and any doubt about its rates."""
        written = call.cache_creation_input_tokens
        read = call.cache_read_input_tokens
        for_cache = written * self.write + read * self.read
        if call.cache_write_1h_tokens:
            for_cache += call.cache_write_1h_tokens * (self.write_1h - self.write)
        if call.cache_write_12h_tokens:
            for_cache += call.cache_write_12h_tokens * (self.write_12h - self.write)
        for_output = call.output_tokens * self.output
        amount = for_cache + call.input_tokens * self.input + for_output
        if call.web_search_requests:
            amount += call.web_search_requests * self.search
        doubt = self.doubt
        for count, reason in self.gaps:
            if getattr(call, count):
                doubt = choose_doubt(doubt, reason)
        return CallCost(amount, for_output, (written + read) * self.input - for_cache, doubt)

    def scale_tokens(self, factor: Decimal) -> "Rates":
        """Return these rates with each token's multiplied by a factor, and a search's unchanged."""
        return structs.replace(
            self, **{name: getattr(self, name) * factor for name in UNITS if name != "search"}
        )

    def scale_all(self, factor: Decimal) -> "Rates":
        return structs.replace(self.scale_tokens(factor), search=self.search * factor)


WAIVED = Rates(ZERO, ZERO, ZERO, ZERO, ZERO, ZERO, ZERO)


def find_rates(listing: Listing, call: Charge, moment: datetime, prompt_tokens: int) -> Rates | None:
    """Return a call's listed rates, or None if its model is not priced by the token. `moment` is in UTC."""
    context = _list_special_terms(call)
    prices = listing.model.get_prices(moment, context)
    doubt = Doubt.LEFT_OUT if any(getattr(prices, unit, None) for unit in _UNCOUNTED_UNITS) else None
    if listing.provider == "deepseek" and moment.weekday() >= 5 and moment >= DEEPSEEK_WEEKENDS_SINCE:
        off_peak = listing.model.get_prices(moment.replace(hour=0), context)
        if off_peak != prices:
            prices = off_peak
            doubt = choose_doubt(doubt, Doubt.LIST_WRONG)
    gaps: list[tuple[str, Doubt]] = []

    def choose(unit: str, nearest: Decimal, gap: Doubt | None, digits: int = -6) -> Decimal:
        """Return a unit's listed rate. If it has none, return `nearest`, and note `gap` as its doubt."""
        count, key = UNITS[unit]
        if (rate := _read_rate(prices, key or "", prompt_tokens)) is not None:
            return rate.scaleb(digits)
        if gap:
            gaps.append((count, gap))
        return nearest

    if _read_rate(prices, "input_mtok", prompt_tokens) is None:
        return None
    fresh = choose("input", ZERO, None)
    is_openai = listing.provider == "openai"
    # OpenAI bills a write as input on the models that have no rate for it.
    write_gap = None if is_openai else Doubt.CACHE
    write = choose("write", fresh, write_gap)
    write_12h = fresh * WRITE_12H_MULTIPLIER
    if not (is_openai and prices.cache_write_mtok):
        write_12h = write
        gaps.append(("cache_write_12h_tokens", Doubt.CACHE))
    search = choose("search", ZERO, Doubt.LEFT_OUT, -3)
    # Gemini 2 has one fee for a prompt, however many searches it takes. GPT-4's depends on the tool.
    if listing.model.id.startswith(("gemini-2", "gpt-4")):
        gaps.append(("web_search_requests", Doubt.LIST_WRONG))
    is_us = call.inference_geo == "us" and listing.provider == "anthropic"
    if not _lists_context(listing, context, moment) or not (is_us or call.inference_geo in STANDARD_TERMS):
        doubt = choose_doubt(doubt, Doubt.CONTEXT)
    write_1h = choose("write_1h", write, Doubt.CACHE)
    read = choose("read", fresh, Doubt.CACHE)
    output = choose("output", ZERO, Doubt.LEFT_OUT)
    rates = Rates(fresh, write, write_1h, write_12h, read, output, search, doubt, tuple(gaps))
    return rates.scale_tokens(US_MULTIPLIER) if is_us else rates


def waive_refusal(call: Charge, listing: Listing | None) -> Rates | None:
    """Return rates of zero for a refused call, or None if it is billed like any other."""
    if call.output_tokens or call.refusal in BILLED_REFUSALS:
        return None
    if call.refusal in FREE_REFUSALS:
        return WAIVED
    # A layer can report another vendor's filter as a refusal too.
    is_claude = (
        call.refusal != "uncategorized" or "claude" in f"{call.model} {listing and listing.name}".lower()
    )
    return structs.replace(WAIVED, doubt=Doubt.REFUSAL) if is_claude else None


def has_standard_terms(call: Charge) -> bool:
    return not _list_special_terms(call) and call.inference_geo in STANDARD_TERMS


def _list_special_terms(call: Charge) -> dict[str, str]:
    """Return the call's tier, speed or batch processing, where not standard, in the price list's words."""
    context = {}
    if call.service_tier == "batch":
        context["processing"] = "batch"
    elif call.service_tier not in STANDARD_TERMS:
        context["service_tier"] = str(call.service_tier)
    if call.speed not in STANDARD_TERMS:
        context["speed"] = str(call.speed)
    return context


def _lists_context(listing: Listing, context: dict[str, str], moment: datetime) -> bool:
    """True if the list has rates for this context. For others, the library silently gives standard ones."""
    return not context or any(
        variant.when == context and (variant.constraint is None or variant.constraint.active(moment))
        for variant in listing.model.price_variants or ()
    )


def _read_rate(prices: ModelPrice, key: str, prompt_tokens: int) -> Decimal | None:
    """Return the listed rate of this name for a prompt of this size, or None if there is none."""
    rate: Decimal | TieredPrices | None = getattr(prices, key)
    if isinstance(rate, TieredPrices):
        return next((tier.price for tier in reversed(rate.tiers) if prompt_tokens > tier.start), rate.base)
    return rate
