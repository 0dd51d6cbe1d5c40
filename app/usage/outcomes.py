"""Every Messages response has one outcome. `judge` tries them in the contract's order."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple, TypeAlias

from .buckets import (
    INPUT,
    KNOWN_KEYS,
    MARKER_KEY,
    OUTPUT,
    Buckets,
    Contradiction,
    Treatment,
    Unreadable,
    Usage,
    has_prompt,
    has_side_iterations,
    make_exclusive,
    read_counts,
)
from .shapes import Mode

SIDE_ITERATIONS = "iterations hold tokens that the four counts leave out"


class Outcome(StrEnum):
    ERROR = "error"
    UNREADABLE = "unreadable"
    ALREADY_MARKED = "already_marked"
    NO_SHAPE = "no_shape"
    UPSTREAM_CHANGED = "upstream_changed"
    WITHDRAWN = "withdrawn"
    UNMEASURED_USAGE = "unmeasured_usage"
    CONTRADICTED = "contradicted"
    NORMALIZED = "normalized"
    RETRACTED = "retracted"
    INCOMPLETE = "incomplete"
    PASSTHROUGH = "passthrough"


class Verdict(NamedTuple):
    outcome: Outcome
    reason: str | None = None
    buckets: Buckets | None = None  # only where the gateway vouches for them


@dataclass
class Rule:
    """A shape in force in this process."""

    name: str
    treatment: Treatment
    allowed_keys: frozenset[str] = KNOWN_KEYS
    pins: dict[str, str | None] = field(default_factory=dict)
    withdrawn: bool = False


# The rule for a response, or the verdict that says why there is none.
Match: TypeAlias = Rule | Verdict


def is_in_force(match: Match) -> bool:
    return isinstance(match, Rule) and not match.withdrawn


def judge(usage: Usage, match: Match, mode: Mode) -> Verdict:
    """Decide on a Message's usage, and withdraw a rule that it contradicts."""
    try:
        counts = read_counts(usage, required=(INPUT, OUTPUT) if mode == "json" else (INPUT,))
    except Unreadable as error:
        return Verdict(Outcome.UNREADABLE, str(error))
    if mode == "json" and not has_prompt(counts):
        return Verdict(Outcome.UNREADABLE, "usage reports a prompt of zero tokens")
    if MARKER_KEY in usage:
        return Verdict(Outcome.ALREADY_MARKED, f"the upstream sent {MARKER_KEY}")
    if isinstance(match, Verdict):
        return match
    if match.withdrawn:
        return Verdict(Outcome.WITHDRAWN, f"{match.name} failed on an earlier response")
    if unmeasured := usage.keys() - match.allowed_keys:
        return Verdict(Outcome.UNMEASURED_USAGE, f"{match.name} was measured without {min(unmeasured)!r:.80}")
    if mode == "json" and has_side_iterations(usage):
        return Verdict(Outcome.UNMEASURED_USAGE, SIDE_ITERATIONS)
    try:
        return Verdict(Outcome.NORMALIZED, match.name, make_exclusive(counts, match.treatment))
    except Contradiction as error:
        match.withdrawn = True
        return Verdict(Outcome.CONTRADICTED, f"{match.name}: {error}")
