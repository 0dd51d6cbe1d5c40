"""Turns the usage of a Messages response into its model calls, and decides how certain they are."""

from typing import Any

from msgspec import structs

from .buckets import (
    COUNTS,
    EXCLUSIVE,
    INPUT,
    MARKER,
    MARKER_KEY,
    Buckets,
    Contradiction,
    Counts,
    Treatment,
    Unreadable,
    Usage,
    find_smallest_reading,
    has_prompt,
    has_side_iterations,
    keep_counts,
    make_exclusive,
    read_counts,
)
from .charges import NOTHING_REPORTED, Caveat, Certainty, Charge, MeteredUsage, make_charge
from .documents import get_text
from .verdicts import Outcome, Reported, Verdict

_ITERATION_TYPES = ("message", "compaction", "advisor_message", "fallback_message")
_COUNTED_TOOLS = ("web_search_requests", "web_fetch_requests", "tool_search_requests")
_PRICE_FACTS = ("service_tier", "speed", "inference_geo")
_HOUR = "ephemeral_1h_input_tokens"
_CAVEATS = {
    Outcome.UNREADABLE: Caveat.BAD_COUNTS,
    Outcome.ALREADY_MARKED: Caveat.OTHER_GATEWAY,
    Outcome.UNMEASURED_REQUEST: Caveat.HIDDEN_CALLS,
    Outcome.DOUBTED: Caveat.DOUBTED,
}


def meter_message(reported: Reported, verdict: Verdict, *, is_whole: bool) -> MeteredUsage:
    """Return the calls that a Messages response reports, and how certain their counts are.

    `verdict` says how the upstream counts. Without that, each call gets the smallest counts that it can mean.
    """
    usage = reported.usage or {}
    doubt = None if reported.start_usage is None else _doubt_stream(reported, reported.start_usage, usage)
    if verdict.buckets and is_whole and reported.is_final and not doubt and _is_plain(reported, usage):
        return MeteredUsage(Certainty.EXACT, None, (_charge_call(usage, verdict.buckets, usage),))
    entries = list_entries(usage)
    if not any(has_prompt(keep_counts(entry)) for entry in entries):
        return NOTHING_REPORTED

    treatment = None if verdict.contradicts_shape else verdict.treatment
    counted: list[Buckets | None] = [None] * len(entries)
    if treatment:
        counted = [_count(entry, treatment) for entry in entries]
    calls = _charge_calls(reported, entries, counted)
    if None in counted:
        return MeteredUsage(Certainty.UNVERIFIED, _CAVEATS.get(verdict.outcome, Caveat.NOT_MEASURED), calls)
    if doubt:
        return MeteredUsage(Certainty.UNVERIFIED, doubt, calls)
    if not (is_whole and reported.is_final):
        return MeteredUsage(Certainty.PARTIAL, Caveat.CUT_SHORT, calls)
    tools = keep_counts(usage.get("server_tool_use"))
    if reported.has_uncounted_work or any(n for name, n in tools.items() if name not in _COUNTED_TOOLS):
        return MeteredUsage(Certainty.PARTIAL, Caveat.UNCOUNTED_PART, calls)
    return MeteredUsage(Certainty.EXACT, None, calls)


def _is_plain(reported: Reported, usage: Usage) -> bool:
    """Return whether the response is one call with no server tool and no refusal, as most are."""
    has_extras = usage.get("iterations") or reported.has_uncounted_work or reported.stop_reason == "refusal"
    tools = usage.get("server_tool_use")
    return not has_extras and not (tools and any(keep_counts(tools).values()))


def _doubt_stream(reported: Reported, start: Usage, final: Usage) -> Caveat | None:
    """Return why a stream can't be exact under any shape, or None.

    Either LiteLLM may have estimated it, or its start and its end disagree on the cache writes' lifetime.
    """
    if reported.may_be_estimate:
        return Caveat.MAYBE_ESTIMATED
    if start.get("cache_creation") == final.get("cache_creation") or has_side_iterations(final):
        return None
    first = keep_counts(start.get("cache_creation"))
    last = keep_counts(final.get("cache_creation"))
    has_fallen = any(last.get(lifetime, 0) < count for lifetime, count in first.items())
    return Caveat.BAD_COUNTS if has_fallen and first.get(_HOUR, 0) != last.get(_HOUR, 0) else None


def list_entries(usage: Usage) -> list[Usage]:
    """Return the usage of each model call: the entries of `iterations`, or else the top-level usage.

    The top level leaves some calls out, such as compaction.
    """
    iterations = usage.get("iterations")
    if not iterations:
        return [usage]
    entries = [_as_dict(one) for one in _as_list(iterations)]
    message_counts = [keep_counts(entry) for entry in entries if entry.get("type") == "message"]
    has_fallback = any(entry.get("type") == "fallback_message" for entry in entries)
    if has_fallback or (
        all(_is_complete(counts, usage) for counts in message_counts)
        and (message_counts or not has_prompt(usage))
    ):
        return entries
    # The top level is the sum of the `message` entries, and LiteLLM gives their cache counts only there.
    return [*(entry for entry in entries if entry.get("type") != "message"), usage]


def _is_complete(counts: Counts, usage: Usage) -> bool:
    """Return whether an entry's `counts` include each count that is above zero in the top-level `usage`."""
    return all(key in counts or not usage.get(key) for key in COUNTS)


def _count(entry: Usage, treatment: Treatment) -> Buckets | None:
    """Return one call's exclusive counts under the treatment, or None if they can't be known for certain."""
    try:
        counts = read_counts(entry, required=(INPUT,))
        buckets = make_exclusive(counts, treatment)
    except (Unreadable, Contradiction):
        return None
    kind = entry.get("type", "message")
    # An upstream that counts cached tokens twice in `message` entries may have copied the other entries from
    # the vendor unchanged. No probe can show that.
    is_unmeasured = kind != "message" and buckets.input_tokens != counts[INPUT]
    return None if kind not in _ITERATION_TYPES or is_unmeasured else buckets


def _charge_calls(
    reported: Reported, entries: list[Usage], counted: list[Buckets | None]
) -> tuple[Charge, ...]:
    """Return a charge for each entry, with its refusal and the web searches.

    An entry whose `counted` is None gets the smallest counts that it can mean.
    """
    usage = reported.usage or {}
    calls = []
    for entry, known in zip(entries, counted, strict=True):
        # A single entry may leave its details to the top level.
        details = entry if len(entries) > 1 else usage | entry
        calls.append(_charge_call(details, known or _estimate(entry, usage), usage))
    kinds = [entry.get("type", "message") for entry in entries]
    attempts = [index for index, kind in enumerate(kinds) if kind in ("message", "fallback_message")] or [-1]

    # An attempt was declined if a fallback to another model comes next.
    declined = [
        index
        for index, following in zip(attempts, attempts[1:], strict=False)  # noqa: RUF007
        if kinds[following] == "fallback_message" and calls[following].model != calls[index].model
    ]
    categories = dict(zip(declined, reported.declined_categories, strict=False))
    refusals = {index: categories.get(index) for index in declined}
    if reported.stop_reason == "refusal":
        refusals[attempts[-1]] = reported.refusal_category
    for index, category in refusals.items():
        calls[index] = structs.replace(calls[index], refusal=category or "uncategorized")
    if searches := keep_counts(usage.get("server_tool_use")).get("web_search_requests"):
        calls[attempts[-1]] = structs.replace(calls[attempts[-1]], web_search_requests=searches)
    return tuple(calls)


def _estimate(entry: Usage, usage: Usage) -> Buckets:
    """Return the smallest counts that an entry can mean. If another gateway marked it, trust that."""
    counts = keep_counts(entry)
    if usage.get(MARKER_KEY) == MARKER and entry is usage:
        return make_exclusive(counts, EXCLUSIVE)
    return find_smallest_reading(counts)


def _charge_call(entry: Usage, buckets: Buckets, usage: Usage) -> Charge:
    """Return one call's charge from `buckets`, its entry's model and the usage's price terms."""
    split = keep_counts(entry["cache_creation"]) if "cache_creation" in entry else {}
    facts: dict[str, Any] = {key: get_text(usage, key) for key in _PRICE_FACTS if key in usage}
    if entry.get("type") == "advisor_message":
        facts.pop("speed", None)  # fast mode is the requested model's
    model = None if entry is usage else get_text(entry, "model")
    return make_charge(
        model,
        buckets,
        cache_write_1h_tokens=min(split.get(_HOUR, 0), buckets.cache_creation_input_tokens),
        **facts,
    )


def _as_dict(value: Any) -> Usage:
    return value if isinstance(value, dict) else {}


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
