"""What to change for each cause, and what to say of the requests that were left out."""

from ..formats.text import count_things, format_money
from .causes import Cause, Detail
from .misses import Omission
from .sums import CacheRow

_ADVICE: dict[Cause | Detail, str] = {
    Cause.MODEL_CHANGED: "The model changed during a conversation, and each model has its own cache."
    " Keep a conversation on one model.",
    Cause.DEPLOYMENT_CHANGED: "Another deployment or provider answered, and each has its own cache."
    " Route a conversation to one of them.",
    Cause.TOOLS_CHANGED: "The tool list or its order changed, for example when an MCP server reconnected."
    " Send the same tools in the same order.",
    Cause.SYSTEM_CHANGED: "The system prompt changed between requests."
    " Move what changes, such as a clock, into the last message.",
    Cause.SETTINGS_CHANGED: "A setting such as thinking, effort or tool_choice changed during a conversation."
    " Choose it at the start and keep it.",
    Cause.MESSAGES_CHANGED: "Earlier messages were edited or dropped, for example by a sliding window."
    " Add new text at the end, and trim the history seldom.",
    Cause.EXPIRED: "The cache expired during a pause. Compact a long history before a break.",
    Cause.NOT_REQUESTED: "The requests did not ask to cache what they repeat."
    " Put a cache breakpoint on the system prompt, and in a conversation also on the last message.",
    Cause.UNEXPLAINED: "No change was found. Look for an edit in the middle of the history;"
    " otherwise the vendor lost the cache.",
    Detail.ATTRIBUTION_LINE: "Claude Code starts the system prompt with a changing line that only Anthropic"
    " ignores. Set CLAUDE_CODE_ATTRIBUTION_HEADER=0 for Claude Code.",
    Detail.TTL_DROPPED: "The client asked for the longer cache ttl and got the short one."
    " Fix the relay that drops ttl, and check that the last breakpoint has it.",
}
OMISSIONS = {
    Omission.NOT_EXACT: "Left out, since their counts are not exact (the report says why)",
    Omission.NO_CACHE_COUNTS: "Left out, since their cache counts are missing, or a layer seems to drop them",
    Omission.NO_FINGERPRINTS: "Only in the hit rate, for lack of fingerprints (no key, or an old record)",
    Omission.SEVERAL_CALLS: "Only in the hit rate, since their counts add up several calls",
}


def advise(row: CacheRow, cause: Cause, scope: str = "in all") -> str:
    """Says what to do about one of a row's causes."""
    detail, saving = row.find_detail(cause), row.long_lifetime_saving
    if detail or cause is not Cause.EXPIRED or saving is None:
        return _ADVICE[detail or cause]
    amount = format_money(abs(saving))
    if saving > 0:
        return f"The longer cache ttl would have saved {amount} {scope}, so ask for it."
    return f"The longer cache ttl would have cost {amount} more {scope}, so shorten the pauses."


def warn_of_low_hit_rate(row: CacheRow) -> str | None:
    """Keeps a row with hardly any hits from reading as if nothing was lost."""
    if not row.has_unexplained_low_hit_rate:
        return None
    return (
        f"{count_things(row.long_prompts.requests, 'long prompt')} had hardly any cache hits, and no miss"
        " explains that, so more may be lost. If they repeat any text, put it first and cache it."
    )
