"""What to change for each cause, and what to say of the requests that were left out."""

from decimal import Decimal

from ..formats.text import format_money
from .misses import Cause, Omission

_ADVICE = {
    Cause.MODEL_CHANGED: "Keep each conversation on one model.",
    Cause.DEPLOYMENT_CHANGED: "Route each conversation to one deployment.",
    Cause.TOOLS_CHANGED: "Send the same tools in the same order on every turn.",
    Cause.SYSTEM_CHANGED: "Move what changes, such as a clock, out of the system prompt.",
    Cause.EXPIRED: "Pauses outlast the cache; compact a long history before one.",
    Cause.NOT_REQUESTED: "Put a cache breakpoint on the last message.",
    Cause.UNEXPLAINED: "Look for edits to earlier messages, thinking or tool_choice.",
}
OMISSIONS = {
    Omission.NOT_EXACT: "Left out, since their counts are not exact (the report says why)",
    Omission.NO_CACHE_COUNTS: "Left out, since their cache counts are missing, or a layer seems to drop them",
    Omission.NO_FINGERPRINTS: "Only in the hit rate, for lack of fingerprints (no key, or an old record)",
    Omission.SEVERAL_CALLS: "Only in the hit rate, since their counts add up several calls",
}


def advise(cause: Cause, long_lifetime_saving: Decimal | None, scope: str = "in all") -> str:
    if cause is not Cause.EXPIRED or long_lifetime_saving is None:
        return _ADVICE[cause]
    amount = format_money(abs(long_lifetime_saving))
    if long_lifetime_saving > 0:
        return f"The longer cache ttl would have saved {amount} {scope}, so ask for it."
    return f"The longer cache ttl would have cost {amount} more {scope}, so shorten the pauses."
