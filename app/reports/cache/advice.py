"""What to change for each cause, and what to say of the requests that were left out."""

from decimal import Decimal

from ..formats.text import format_money
from .misses import Cause, Omission

# A column's heading, and the advice.
_CAUSES = {
    Cause.MODEL_CHANGED: ("new model", "Keep each conversation on one model."),
    Cause.DEPLOYMENT_CHANGED: ("deployment", "Route each conversation to one deployment."),
    Cause.TOOLS_CHANGED: ("tools", "Send the same tools in the same order on every turn."),
    Cause.SYSTEM_CHANGED: ("system", "Move what changes, such as a clock, out of the system prompt."),
    Cause.EXPIRED: ("expired", "Pauses outlast the cache; compact a long history before one."),
    Cause.NOT_REQUESTED: ("not requested", "Put a cache breakpoint on the last message."),
    Cause.UNEXPLAINED: ("unexplained", "Look for edits to earlier messages, thinking or tool_choice."),
}
OMISSIONS = {
    Omission.NOT_EXACT: "Left out, since their counts are not exact (`report` says why)",
    Omission.NO_CACHE_COUNTS: "Left out, since their cache counts are missing, or a layer seems to drop them",
    Omission.NO_FINGERPRINTS: "Only in the hit rate, for lack of fingerprints (no key, or an old record)",
    Omission.SEVERAL_CALLS: "Only in the hit rate, since their counts add up several calls",
}


def get_heading(cause: Cause) -> str:
    return _CAUSES[cause][0]


def advise(cause: Cause, long_lifetime_saving: Decimal | None) -> str:
    if cause is Cause.EXPIRED and long_lifetime_saving is not None:
        return describe_long_lifetime(long_lifetime_saving)
    return _CAUSES[cause][1]


def describe_long_lifetime(saving: Decimal) -> str:
    if saving > 0:
        return f"Ask for the longer cache ttl: it would have saved {format_money(saving)} in all."
    return f"Keep the short cache ttl: the longer would have cost {format_money(-saving)} more in all."
