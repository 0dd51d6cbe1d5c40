"""What an upstream reported about a response, and the gateway's decision on marking it."""

from collections.abc import Callable
from enum import StrEnum
from typing import Literal, TypeAlias

from msgspec import Struct

from .buckets import (
    INPUT,
    MARKER_KEY,
    OUTPUT,
    Buckets,
    Contradiction,
    Counts,
    Treatment,
    Unreadable,
    Usage,
    has_prompt,
    has_side_iterations,
    make_exclusive,
    read_counts,
)

Mode: TypeAlias = Literal["json", "stream"]

SIDE_ITERATIONS = "iterations hold tokens that the four counts leave out"


class Outcome(StrEnum):
    """Whether a response was marked, and why not. docs/records.md defines the values."""

    ERROR = "error"
    UNREADABLE = "unreadable"
    ALREADY_MARKED = "already_marked"
    NO_SHAPE = "no_shape"
    UPSTREAM_CHANGED = "upstream_changed"
    WITHDRAWN = "withdrawn"
    UNMEASURED_REQUEST = "unmeasured_request"
    UNMEASURED_USAGE = "unmeasured_usage"
    CONTRADICTED = "contradicted"
    DOUBTED = "doubted"
    NORMALIZED = "normalized"
    RETRACTED = "retracted"
    INCOMPLETE = "incomplete"
    PASSTHROUGH = "passthrough"


MENDED_BY_MEASURING = frozenset(
    {Outcome.NO_SHAPE, Outcome.UPSTREAM_CHANGED, Outcome.WITHDRAWN, Outcome.CONTRADICTED}
)


class Reported(Struct, frozen=True, gc=False):
    """What the upstream has said of its answer so far."""

    usage: Usage | None = None  # for a stream, each later usage applied over the start's
    model: str | None = None
    id: str | None = None
    stop_reason: str | None = None
    refusal_category: str | None = None
    declined_categories: tuple[str | None, ...] = ()  # one for each attempt that a fallback followed
    # Such as code execution, which is billed by time, or an earlier message in the same stream.
    has_uncounted_work: bool = False
    start_usage: Usage | None = None  # only a Messages stream has one
    is_final: bool = True  # False while a stream's counts may still be placeholders
    has_changed_id: bool = False  # within a Chat stream
    unpriced_parts: tuple[str, ...] = ()  # items of the answer that no rule prices
    batch_files: dict[str, str] | None = None  # the batch whose results each file holds
    cache_diagnosis: str | None = None
    provider: str | None = None
    first_id: str | None = None  # of a background response, whose stream may end under another id
    may_be_estimate: bool = False  # as its record says; then no later shape can make it exact


class Verdict(Struct, frozen=True, gc=False):
    """The decision on one response's usage: its outcome, the reason, and the exclusive counts if known."""

    outcome: Outcome
    reason: str | None = None
    buckets: Buckets | None = None  # only where the gateway vouches for them
    treatment: Treatment | None = None  # only where a shape says how the response was counted
    shape_id: str | None = None  # the shape that the response was compared with
    contradicts_shape: bool = False


# Compares readable counts with the measured shapes. It has no side effects, so it may be called again.
Judge: TypeAlias = Callable[[Reported, Counts], Verdict]


def assess(reported: Reported, judge: Judge) -> Verdict:
    """Return the verdict on a Message's usage. `judge` decides, unless it is unreadable or already marked."""
    usage = reported.usage or {}
    required = (INPUT, OUTPUT) if reported.is_final else (INPUT,)
    try:
        counts = read_counts(usage, required)
    except Unreadable as error:
        return Verdict(Outcome.UNREADABLE, str(error))
    # On-demand compaction reports all its work in iterations.
    if reported.is_final and not has_prompt(counts) and not has_side_iterations(usage):
        return Verdict(Outcome.UNREADABLE, "usage reports a prompt of zero tokens")
    if MARKER_KEY in usage:
        return Verdict(Outcome.ALREADY_MARKED, f"the upstream sent {MARKER_KEY}")
    return judge(reported, counts)


def apply_treatment(counts: Counts, treatment: Treatment, name: str, shape_id: str | None = None) -> Verdict:
    """Return a `normalized` verdict with the exclusive counts, or `contradicted` if they don't fit.

    `name` names the treatment's source in the verdict's reason.
    """
    try:
        return Verdict(Outcome.NORMALIZED, name, make_exclusive(counts, treatment), treatment, shape_id)
    except Contradiction as error:
        return Verdict(Outcome.CONTRADICTED, f"{name}: {error}", None, treatment, shape_id, True)


def count_removed(reported: Reported, verdict: Verdict) -> int:
    """Return how many double-counted tokens marking took out of `input_tokens`."""
    if verdict.buckets and reported.usage and verdict.outcome is Outcome.NORMALIZED:
        return int(reported.usage[INPUT]) - verdict.buckets.input_tokens
    return 0
