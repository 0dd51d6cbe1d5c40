"""One probe's answer, and which deployment gave it."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from ..shapes.model import VERSION_HEADERS
from ..usage.buckets import CREATION, INPUT, READ, Usage, read_count
from ..usage.filters import Ending, Reading
from ..usage.message import MessageFilter
from ..usage.stream import StreamFilter
from ..usage.verdicts import Judge, Mode
from .prompts import Prompt

Probe: TypeAlias = Literal["short", "medium", "cold", "warm", "extended", "adaptive", "tiebreak"]
Deployment: TypeAlias = tuple[tuple[str, str], ...]  # the pinned headers that it sends, sorted


@dataclass(frozen=True)
class Sample:
    probe: Probe
    prompt: Prompt
    deployment: Deployment
    body: bytes
    usage: Usage  # as the upstream said it, merged for a stream

    def count(self, key: str) -> int:
        return read_count(self.usage, key) or 0

    @property
    def summed(self) -> int:
        """The prompt's size to a client that adds up the three buckets."""
        return self.count(INPUT) + self.count(CREATION) + self.count(READ)


def are_siblings(deployment: Deployment, other: Deployment) -> bool:
    """Whether they could be members of one balanced group, behind one release of LiteLLM."""
    return all(dict(deployment).get(name) == dict(other).get(name) for name in VERSION_HEADERS)


def replay(body: bytes, mode: Mode, judge: Judge) -> Reading:
    """Put a response through the code that serves it."""
    body_filter = MessageFilter(judge) if mode == "json" else StreamFilter(judge)
    body_filter.feed(body)
    return body_filter.close(Ending.CLEAN).reading
