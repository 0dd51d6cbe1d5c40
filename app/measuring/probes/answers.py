"""What can come of one probe."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import TypeAlias

from ...shapes.model import Shape
from ...usage.buckets import CREATION, INPUTS, READ, Counts, Usage
from ...usage.filters import Ending, Reading
from ...usage.litellm import DEPLOYMENT_HEADER, VERSION_HEADERS
from ...usage.message import MessageFilter
from ...usage.request import Requested
from ...usage.stream import StreamFilter
from ...usage.verdicts import Judge, Mode, Reported
from .obstacles import Obstacle
from .prompts import Deployment, Probe


@dataclass(frozen=True)
class Sample:
    """A probe's answer from the Messages API, with readable counts."""

    probe: Probe
    deployment: Deployment
    requested: Requested
    body: bytes
    reported: Reported
    counts: Counts
    may_be_fallback: bool = False  # older releases of LiteLLM don't report fallbacks on Messages

    @property
    def usage(self) -> Usage:
        """The usage as the upstream reported it. A stream's start and end are merged."""
        return self.reported.usage or {}

    @property
    def summed(self) -> int:
        """The prompt's size to a client that adds up the three buckets."""
        return sum(map(self.count, INPUTS))

    @property
    def cached(self) -> int:
        """The reported cache writes plus cache reads."""
        return self.count(CREATION) + self.count(READ)

    def count(self, key: str) -> int:
        """Return the reported count under this usage key, or 0."""
        return self.counts.get(key, 0)


@dataclass(frozen=True)
class Unusable:
    """A whole Message that the gateway could not mark under any shape."""

    probe: Probe
    deployment: Deployment
    reason: str


@dataclass(frozen=True)
class ChatAnswer:
    """A probe's answer from Chat Completions: who gave it, and its cache writes and reads."""

    probe: Probe
    deployment_id: str | None
    is_fallback: bool
    written: int
    read: int


class Cause(Enum):
    """Why a probe failed."""

    REJECTED = auto()  # the upstream does not take such a request
    TOO_LONG = auto()  # for the model's context
    OTHER = auto()


@dataclass(frozen=True)
class ProbeFailure:
    """No usable answer came. That is no evidence of how the upstream counts."""

    probe: Probe
    cause: Cause
    reason: str
    obstacle: Obstacle | None = None


ProbeAnswer: TypeAlias = Sample | Unusable | ChatAnswer | ProbeFailure

FALLBACK = "a fallback answered in place of this model; measure it when it is up again"


def get_deployment(shape: Shape) -> Deployment:
    """Return the pinned headers of the deployment on which the shape was measured."""
    return tuple(sorted(shape.headers.items()))


def get_deployment_id(deployment: Deployment) -> str | None:
    """Return LiteLLM's id for the deployment, or None if it sent none."""
    return dict(deployment).get(DEPLOYMENT_HEADER)


def are_siblings(deployment: Deployment, other: Deployment) -> bool:
    """Return whether two deployments name the same LiteLLM release, and so may be in one group."""
    return all(dict(deployment).get(name) == dict(other).get(name) for name in VERSION_HEADERS)


def replay(body: bytes, mode: Mode, judge: Judge) -> Reading:
    """Run a stored response through the filter that serving uses, and return what that read."""
    body_filter = MessageFilter(judge) if mode == "json" else StreamFilter(judge)
    body_filter.feed(body)
    return body_filter.close(Ending.CLEAN).reading
