"""What to change for each cause, and what to say of the requests that were left out."""

from decimal import Decimal
from typing import NamedTuple

from ..formats.text import count_things, format_money
from .causes import Detail, MissCause
from .misses import Omission
from .sums import CacheRow

_ADVICE: dict[MissCause | Detail, str] = {
    MissCause.MODEL_CHANGED: (
        "The model changed during a conversation, and each model has its own cache."
        " Keep a conversation on one model. If a side call writes a title, send it less of the history."
    ),
    MissCause.DEPLOYMENT_CHANGED: (
        "Another deployment or provider answered, and each has its own cache."
        " Route a conversation to one of them."
    ),
    MissCause.TOOLS_CHANGED: (
        "The tool list or its order changed, for example when an MCP server reconnected."
        " Send the same tools in the same order."
    ),
    MissCause.SYSTEM_CHANGED: (
        "The system prompt changed between requests."
        " Move what changes, such as a clock, into the last message."
    ),
    MissCause.SETTINGS_CHANGED: (
        "A setting such as thinking, effort or tool_choice changed during a conversation."
        " Choose it at the start and keep it."
    ),
    MissCause.MESSAGES_CHANGED: (
        "Earlier messages were edited or dropped, for example by a sliding window."
        " Add new text at the end, and trim the history rarely, in large steps."
    ),
    MissCause.EXPIRED: "The cache expired during a pause. Compact a long history before a break.",
    MissCause.NOT_REQUESTED: (
        "The requests did not ask to cache what they repeat."
        " Put a cache breakpoint on the system prompt, and in a conversation also on the last message."
    ),
    MissCause.UNEXPLAINED: (
        "No change was found. Look for an edit in the middle of the history."
        " If there is none, the vendor dropped the cache early."
    ),
    Detail.ATTRIBUTION_LINE: (
        "Claude Code starts the system prompt with a changing line that only Anthropic ignores."
        " Set CLAUDE_CODE_ATTRIBUTION_HEADER=0 for Claude Code."
    ),
    Detail.TTL_DROPPED: (
        "The client asked for the longer cache ttl and got the short one."
        " Fix the relay that drops ttl, or check that the last breakpoint has it."
    ),
}
OMISSIONS = {
    Omission.NOT_EXACT: "Left out, because their counts are not exact (`usage-gateway report` says why)",
    Omission.NO_CACHE_COUNTS: "Left out, because the upstream gave no cache counts, or only zeros",
    Omission.NO_FINGERPRINTS: "Not checked for misses, because they had no API key or no readable prompt",
    Omission.SEVERAL_CALLS: "Not checked for misses, because each made several calls, as for a web search",
}


class Waste(NamedTuple):
    """What one cause of cache misses lost."""

    cause: str
    cost: Decimal
    requests: int
    advice: str


def list_waste(row: CacheRow) -> list[Waste]:
    """Return each cause of a row's cache misses with what to change, costliest first."""
    return [
        Waste(
            cause.replace("_", " ").capitalize(),
            row.losses[cause].lost_cost,
            row.losses[cause].requests,
            advise(row, cause),
        )
        for cause in row.list_causes()
    ]


def advise(row: CacheRow, cause: MissCause, scope: str = "in all") -> str:
    """Return advice on one cause of a row's misses. For an expiry, say whether a longer ttl would pay."""
    detail = row.find_detail(cause)
    saving = row.long_lifetime_saving
    if detail or cause is not MissCause.EXPIRED or saving is None:
        return _ADVICE[detail or cause]
    amount = format_money(abs(saving))
    if saving > 0:
        return f"The longer cache ttl would have saved {amount} {scope}, so ask for it."
    return f"The longer cache ttl would have cost {amount} more {scope}, so shorten the pauses."


def warn_of_low_hit_rate(row: CacheRow) -> str | None:
    """Return a warning if a row had hardly any hits, so that it does not read as if nothing was lost."""
    if not row.has_unexplained_low_hit_rate:
        return None
    return (
        f"{count_things(row.long_prompts.requests, 'long prompt')} had hardly any cache hits, and no miss"
        " explains that, so more may be lost. If they repeat any text, put it first and cache it."
    )
