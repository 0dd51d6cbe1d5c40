"""Says why a prompt did not read what an earlier one had sent."""

from enum import StrEnum, auto

from .rules import ANTHROPIC, CacheRules
from .turns import Link, Relation, Turn


class MissCause(StrEnum):
    """Why a prefix was paid for again. The first that fits holds, unless the vendor names one."""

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


DETAILS = {MissCause.SYSTEM_CHANGED: Detail.ATTRIBUTION_LINE, MissCause.EXPIRED: Detail.TTL_DROPPED}
# The reasons that Anthropic and OpenAI give, where they name a cause.
DIAGNOSES = {
    "model_changed": MissCause.MODEL_CHANGED,
    "tools_changed": MissCause.TOOLS_CHANGED,
    "system_changed": MissCause.SYSTEM_CHANGED,
    "messages_changed": MissCause.MESSAGES_CHANGED,
    "input_changed": MissCause.MESSAGES_CHANGED,
    "prompt_cache_key_changed": MissCause.SETTINGS_CHANGED,
    "reasoning_effort_changed": MissCause.SETTINGS_CHANGED,
    "service_tier_changed": MissCause.SETTINGS_CHANGED,
    "text_format_changed": MissCause.SETTINGS_CHANGED,
    "verbosity_changed": MissCause.SETTINGS_CHANGED,
}


def find_change(link: Link, turn: Turn, rules: CacheRules) -> tuple[MissCause | None, Detail | None]:
    """Return the first change between the two requests that loses a cache, if there is one."""
    previous = link.previous
    before = previous.prints
    after = turn.prints
    is_comparable = before.is_old == after.is_old  # release 0.5.0 took other fingerprints
    has_moved = previous.provider and turn.provider and previous.provider != turn.provider
    if turn.model != previous.model:
        return MissCause.MODEL_CHANGED, None
    if turn.deployment != previous.deployment or has_moved:
        return MissCause.DEPLOYMENT_CHANGED, None
    if is_comparable and after.tools != before.tools:
        return MissCause.TOOLS_CHANGED, None
    if after.system != before.system:
        return MissCause.SYSTEM_CHANGED, None
    if is_comparable and after.attribution != before.attribution and rules is not ANTHROPIC:
        return MissCause.SYSTEM_CHANGED, Detail.ATTRIBUTION_LINE
    if is_comparable and after.settings != before.settings:
        return MissCause.SETTINGS_CHANGED, None
    if link.relation is Relation.REWRITES:
        return MissCause.MESSAGES_CHANGED, None
    return None, None
