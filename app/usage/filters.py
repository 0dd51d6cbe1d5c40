"""A filter takes a response's body in chunks. It returns what to forward, and what it has read."""

import json
from collections.abc import Callable
from contextlib import suppress
from enum import Enum, auto
from typing import Protocol

from msgspec import Struct

from .buckets import Usage
from .charges import Caveat, Certainty, MeteredUsage
from .documents import Room
from .verdicts import Mode, Outcome, Reported, Verdict

TAIL_BYTES = 16 * 1024

_MODES: dict[bytes, Mode] = {b"application/json": "json", b"text/event-stream": "stream"}


class Ending(Enum):
    CLEAN = auto()
    BROKEN = auto()  # by the upstream, by the client's leaving, or by a timeout


class Reading(Struct, frozen=True, gc=False):
    verdict: Verdict
    metered: MeteredUsage
    is_whole: bool
    reported: Reported = Reported()


class Step(Struct, frozen=True, gc=False):
    output: bytes
    # Set when `output` may complete the answer, so that the counts can be stored before it is sent.
    reading: Reading | None = None
    is_verbatim: bool = True  # False if the body may differ from the upstream's
    is_unfinished: bool = False  # if so, let other tasks run, and then feed an empty chunk


class LastStep(Struct, frozen=True, gc=False):
    output: bytes
    reading: Reading
    is_verbatim: bool = True
    must_abort: bool = False  # a clean end would leave the client with a marked wrong count


class BodyFilter(Protocol):
    def can_skip(self, chunk: bytes) -> bool:
        """Whether this chunk may be forwarded without being fed."""

    def feed(self, chunk: bytes) -> Step: ...

    def close(self, ending: Ending) -> LastStep: ...


class Unread:
    """Forwards a body whose verdict and bill are known from its head."""

    def __init__(self, verdict: Verdict, metered: MeteredUsage) -> None:
        self._verdict, self._metered = verdict, metered

    def can_skip(self, chunk: bytes) -> bool:
        return True

    def feed(self, chunk: bytes) -> Step:
        return Step(chunk)

    def close(self, ending: Ending) -> LastStep:
        return LastStep(b"", Reading(self._verdict, self._metered, ending is Ending.CLEAN))


class Untyped:
    """For a body with no known media type, as Codex's backend sends. Its first byte chooses the filter."""

    def __init__(self, create: Callable[[Mode], BodyFilter]) -> None:
        self._create = create
        self._chosen: BodyFilter | None = None

    def can_skip(self, chunk: bytes) -> bool:
        return self._chosen is not None and self._chosen.can_skip(chunk)

    def feed(self, chunk: bytes) -> Step:
        if not self._chosen and (text := chunk.lstrip()):
            self._chosen = self._create("json" if text.startswith(b"{") else "stream")
        return self._chosen.feed(chunk) if self._chosen else Step(chunk)

    def close(self, ending: Ending) -> LastStep:
        return (self._chosen or self._create("json")).close(ending)


def read_mode(content_type: bytes) -> Mode | None:
    return _MODES.get(content_type.partition(b";")[0].strip().lower())


class BodyCopy:
    """Collects a body. If the room runs out, it keeps only the end, where usage mostly stands."""

    def __init__(self, has_room: Room) -> None:
        self.is_whole = True
        self._has_room = has_room
        self._body = bytearray()

    def add(self, chunk: bytes) -> bytes:
        """Returns the bytes that it gives up: none, until the room has run out."""
        self._body += chunk
        if self.is_whole and self._has_room(len(self._body)):
            return b""
        given_up = bytes(self._body) if self.is_whole else chunk
        self.is_whole, self._body = False, self._body[-TAIL_BYTES:]
        return given_up

    def take(self) -> bytearray:
        body, self._body = self._body, bytearray()
        return body


def find_last_usage(tail: bytearray) -> Usage | None:
    """From the end of a JSON document."""
    text = tail.rpartition(b'"usage"')[2].lstrip(b": \t\r\n").decode(errors="replace")
    with suppress(ValueError, RecursionError):
        if isinstance(usage := json.JSONDecoder().raw_decode(text)[0], dict):
            return usage
    return None


def distrust_tail(reading: Reading, outcome: Outcome) -> Reading:
    """What `find_last_usage` finds may be a part of the content, so it is never exact."""
    calls = reading.metered.calls
    metered = MeteredUsage(Certainty.UNVERIFIED if calls else Certainty.UNKNOWN, Caveat.TOO_LARGE, calls)
    verdict = Verdict(outcome, "the body is over the size limit or --buffer-mib")
    return Reading(verdict, metered, reading.is_whole, reading.reported)
