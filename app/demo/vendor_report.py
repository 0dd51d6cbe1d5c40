"""Anthropic's usage and cost reports for the calls that a simulated vendor served.

It shares no code with the gateway's prices, so a reconciliation against it checks them.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from datetime import date, timedelta
from decimal import Decimal
from typing import Any, NamedTuple

from ..usage.charges import Charge

_CENTS_FOR_A_SEARCH = 1
_WRITES = "cache_creation.ephemeral_{}_input_tokens"
_TIMES_INPUT_RATE = {
    "uncached_input_tokens": Decimal(1),
    _WRITES.format("5m"): Decimal("1.25"),
    _WRITES.format("1h"): Decimal(2),
    "cache_read_input_tokens": Decimal("0.1"),
}


class TrueCall(NamedTuple):
    """One call as the simulated vendor counted it."""

    day: date
    charge: Charge
    workspace: str | None = None


class VendorReports(NamedTuple):
    """The usage report and the cost report, each as one page of the admin API."""

    usage: dict[str, Any]
    cost: dict[str, Any]


def simulate_reports(calls: Iterable[TrueCall], prices: Mapping[str, tuple[str, str]]) -> VendorReports:
    """Return the daily usage and cost reports that Anthropic would give for these calls.

    `prices` has each model's dollars for a million input tokens, and for a million output tokens.
    """
    sums = defaultdict[tuple[date, str, str, str | None], Counter[str]](Counter)
    for day, charge, workspace in calls:
        sums[day, charge.model or "", charge.service_tier or "standard", workspace].update(_count(charge))
    usage = defaultdict[date, list[Any]](list)
    cost = defaultdict[date, list[Any]](list)
    for (day, model, tier, workspace), counts in sums.items():
        names = {"model": model, "service_tier": tier, "workspace_id": workspace}
        usage[day].append(names | _format_counts(counts))
        divisor = 2 if tier == "batch" else 1
        for_input, for_output = (Decimal(rate) / divisor for rate in prices[model])
        rates = {name: for_input * times for name, times in _TIMES_INPUT_RATE.items()}
        for name, rate in (rates | {"output_tokens": for_output}).items():
            if counts[name] and tier != "priority":
                cost[day].append(
                    _format_cost(counts[name] * rate / 10_000, "tokens", token_type=name, **names)
                )
        if counts["searches"]:
            cents = Decimal(counts["searches"] * _CENTS_FOR_A_SEARCH)
            cost[day].append(_format_cost(cents, "web_search", model=None, workspace_id=workspace))
    days = []
    if usage:
        days = [min(usage) + timedelta(number) for number in range((max(usage) - min(usage)).days + 1)]
    return VendorReports(_format_page(days, usage), _format_page(days, cost))


def _count(charge: Charge) -> dict[str, int]:
    """Return the charge's counts under the names that Anthropic's cost report uses."""
    return {
        "uncached_input_tokens": charge.input_tokens,
        _WRITES.format("5m"): charge.cache_creation_input_tokens - charge.cache_write_1h_tokens,
        _WRITES.format("1h"): charge.cache_write_1h_tokens,
        "cache_read_input_tokens": charge.cache_read_input_tokens,
        "output_tokens": charge.output_tokens,
        "searches": charge.web_search_requests,
    }


def _format_counts(counts: Counter[str]) -> dict[str, Any]:
    """Return the counts as the fields of one result in the usage report."""
    return {
        **{
            name: counts[name]
            for name in ("uncached_input_tokens", "cache_read_input_tokens", "output_tokens")
        },
        "cache_creation": {
            f"ephemeral_{time}_input_tokens": counts[_WRITES.format(time)] for time in ("5m", "1h")
        },
        "server_tool_use": {"web_search_requests": counts["searches"]},
    }


def _format_cost(cents: Decimal, kind: str, **names: str | None) -> dict[str, Any]:
    """Return one result of the cost report."""
    return {
        "amount": f"{cents:f}",
        "currency": "USD",
        "cost_type": kind,
        "description": f"Simulated {kind}",
        **names,
    }


def _format_page(days: list[date], results: Mapping[date, list[Any]]) -> dict[str, Any]:
    """Return a report's only page, with a bucket of results for each day."""
    buckets = [
        {
            "starting_at": f"{day}T00:00:00Z",
            "ending_at": f"{day + timedelta(1)}T00:00:00Z",
            "results": results[day],
        }
        for day in days
    ]
    return {"data": buckets, "has_more": False, "next_page": None}
