"""One probe's answer, and which deployment gave it."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from ..usage.buckets import CREATION, INPUT, READ, Usage, read_count
from ..usage.message import MessageReader
from ..usage.outcomes import Match
from ..usage.reader import Reader
from ..usage.shapes import Mode
from ..usage.stream import StreamReader
from .prompts import Prompt

# A LiteLLM behind another LiteLLM shows under the prefixed names.
VERSION_HEADERS = ("llm_provider-x-litellm-version", "x-litellm-version")
PINNED_HEADERS = tuple(sorted(("llm_provider-x-litellm-model-id", "x-litellm-model-id", *VERSION_HEADERS)))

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


def replay(body: bytes, mode: Mode, match: Match) -> Reader:
    """Put a response through the code that serves it."""
    reader = MessageReader(match) if mode == "json" else StreamReader(match)
    reader.feed(body)
    reader.finish()
    return reader
