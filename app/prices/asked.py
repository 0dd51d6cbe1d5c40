"""Prices a call as it was asked for, where its answer does not say how that went."""

import re
from decimal import Decimal

from msgspec import structs

from ..records.record import Record
from ..usage.asked import STANDARD_TERMS, Asked
from ..usage.charges import Charge
from ..usage.dialects import list_numbers
from .doubts import Doubt, choose_doubt
from .price_list import Listing
from .rates import USUAL_CACHE_MINIMUM, ZERO, Rates

_WINDOW_FACTORS = {"2h": Decimal("0.7"), "8h": Decimal("0.6")}  # of the tokens' price, at OpenAI
_OTHER_PAYERS = ("user_profile",)
_TTL_COUNTS = {"1h": "cache_write_1h_tokens", "12h": "cache_write_12h_tokens"}
# On its maker's own API, an answer shows each use of these tools.
_MAKERS_ENDPOINTS = {"anthropic": "/v1/messages", "openai": "/v1/responses"}
_is_shown_in_answer = re.compile(
    r"(web_search|web_fetch|tool_search|code_execution|advisor|mcp|file_search|code_interpreter"
    r"|image_generation|shell)(_(20\d{6}|20\d\d_\d\d_\d\d|preview|options|toolset|tool)\w*)?$|container$"
).match


def fill_in_terms(call: Charge, asked: Asked, record: Record) -> tuple[Charge, bool]:
    """Return the call with the terms that were asked for and not answered, and whether there were any."""
    terms: dict[str, object] = {
        name: wish
        for name in ("service_tier", "speed", "inference_geo")
        if (wish := getattr(asked, name))
        if getattr(call, name) is None
    }
    if asked.cache_ttl and call.cache_creation_input_tokens and not _has_count(record, "ephemeral_", "ttl_"):
        terms[_TTL_COUNTS.get(asked.cache_ttl, "cache_write_1h_tokens")] = call.cache_creation_input_tokens
    return structs.replace(call, **terms), bool(terms)


def adjust_rates(rates: Rates, asked: Asked, record: Record, listing: Listing | None) -> Rates:
    """Adjust rates for what no answer repeats: a completion window, a payer, or a tool with no trace."""
    if asked.bill_to in _OTHER_PAYERS:
        rates = rates.scale_all(Decimal(0))
    elif asked.completion_window and asked.completion_window not in STANDARD_TERMS:
        rates = rates.scale_tokens(_WINDOW_FACTORS.get(asked.completion_window, Decimal(1)))
    elif asked.bill_to in STANDARD_TERMS and all(
        _would_show_use(tool, record, listing) for tool in asked.tools
    ):
        return rates
    return structs.replace(rates, doubt=choose_doubt(rates.doubt, Doubt.AS_ASKED))


def may_hide_writes(call: Charge, rates: Rates, record: Record, listing: Listing | None) -> bool:
    """True if a layer may have dropped the cache writes, since its usage has no count of them at all."""
    # On Messages, measuring has shown that writes are counted. On Chat, LiteLLM passes on all but OpenAI's.
    is_openai = listing is not None and listing.provider == "openai"
    return (
        not call.cache_creation_input_tokens
        and call.input_tokens >= USUAL_CACHE_MINIMUM
        and rates.write != rates.input
        and record.upstream_usage is not None
        and (record.endpoint == "/v1/responses" or (is_openai and record.endpoint != "/v1/messages"))
        and not _has_count(record, "cache_write", "cache_creation", "cached_write")
    )


def price_hidden_writes(call: Charge, rates: Rates, asked: Asked | None) -> Decimal:
    """Return what hidden writes add. If a long lifetime was asked for, all fresh input counts as written."""
    if not (asked and asked.cache_ttl):
        return ZERO
    return call.input_tokens * (
        (rates.write_12h if asked.cache_ttl == "12h" else rates.write_1h) - rates.input
    )


def _would_show_use(tool: str, record: Record, listing: Listing | None) -> bool:
    """Return whether the response would have shown it if this offered tool had been used.

    That holds for the known tools on their maker's own endpoint, and for a web search that was counted.
    """
    if not _is_shown_in_answer(tool):
        return False
    if tool.startswith("web_search") and any(charge.web_search_requests for charge in record.charges):
        return True
    return not listing or _MAKERS_ENDPOINTS.get(listing.provider, record.endpoint) == record.endpoint


def _has_count(record: Record, *parts: str) -> bool:
    """Return whether the upstream's usage has a count whose name contains one of these parts."""
    return any(part in path for path, _ in list_numbers(record.upstream_usage or {}) for part in parts)
