"""Says why a prompt did not read what an earlier one had sent."""

from enum import StrEnum, auto

from .rules import ANTHROPIC, CacheRules
from .turns import Link, Relation, Turn


class Cause(StrEnum):
    """The first that fits is the cause, unless the vendor names one."""

    MODEL_CHANGED = auto()
    DEPLOYMENT_CHANGED = auto()
    TOOLS_CHANGED = auto()
    SYSTEM_CHANGED = auto()
    SETTINGS_CHANGED = auto()
    MESSAGES_CHANGED = auto()
    EXPIRED = auto()
    NOT_REQUESTED = auto()
    UNEXPLAINED = auto()


class Detail(StrEnum):
    """A case of a cause that needs other advice."""

    ATTRIBUTION_LINE = auto()
    TTL_DROPPED = auto()


DETAILS = {Cause.SYSTEM_CHANGED: Detail.ATTRIBUTION_LINE, Cause.EXPIRED: Detail.TTL_DROPPED}
# The reasons that Anthropic and OpenAI give, where they name a cause.
DIAGNOSES = {
    "model_changed": Cause.MODEL_CHANGED,
    "tools_changed": Cause.TOOLS_CHANGED,
    "system_changed": Cause.SYSTEM_CHANGED,
    "messages_changed": Cause.MESSAGES_CHANGED,
    "input_changed": Cause.MESSAGES_CHANGED,
    "prompt_cache_key_changed": Cause.SETTINGS_CHANGED,
    "reasoning_effort_changed": Cause.SETTINGS_CHANGED,
    "service_tier_changed": Cause.SETTINGS_CHANGED,
    "text_format_changed": Cause.SETTINGS_CHANGED,
    "verbosity_changed": Cause.SETTINGS_CHANGED,
}


def find_change(link: Link, turn: Turn, rules: CacheRules) -> tuple[Cause | None, Detail | None]:
    """Return the first change between the two requests that loses a cache, if there is one."""
    previous = link.previous
    before, after = previous.prints, turn.prints
    is_comparable = before.is_old == after.is_old
    has_moved = previous.provider and turn.provider and previous.provider != turn.provider
    if turn.model != previous.model:
        return Cause.MODEL_CHANGED, None
    if turn.deployment != previous.deployment or has_moved:
        return Cause.DEPLOYMENT_CHANGED, None
    if is_comparable and after.tools != before.tools:
        return Cause.TOOLS_CHANGED, None
    if after.system != before.system:
        return Cause.SYSTEM_CHANGED, None
    if is_comparable and after.attribution != before.attribution and rules is not ANTHROPIC:
        return Cause.SYSTEM_CHANGED, Detail.ATTRIBUTION_LINE
    if is_comparable and after.settings != before.settings:
        return Cause.SETTINGS_CHANGED, None
    return Cause.MESSAGES_CHANGED if link.relation is Relation.REWRITES else None, None
