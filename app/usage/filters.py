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
    """What a filter has read from a response: whether it is marked, its usage, and whether it is complete."""

    verdict: Verdict
    metered: MeteredUsage
    is_whole: bool
    reported: Reported = Reported()


class Step(Struct, frozen=True, gc=False):
    """A filter's result for one chunk. `output` is what to send to the client."""

    output: bytes
    # Set when `output` may complete the answer, so that the counts can be stored before it is sent.
    reading: Reading | None = None
    is_verbatim: bool = True  # False if the body may differ from the upstream's
    is_unfinished: bool = False  # if so, let other tasks run, and then feed an empty chunk


class LastStep(Struct, frozen=True, gc=False):
    """A filter's result at the end of the body: the last bytes to send, and the final reading."""

    output: bytes
    reading: Reading
    is_verbatim: bool = True
    must_abort: bool = False  # a clean end would leave the client with a marked wrong count


class BodyFilter(Protocol):
    def can_skip(self, chunk: bytes) -> bool:
        """Return whether this chunk may be forwarded without calling `feed`."""

    def feed(self, chunk: bytes) -> Step:
        """Read the next chunk of the body, and return what to forward now."""

    def close(self, ending: Ending) -> LastStep:
        """End the body, and return the bytes that were held back with the final reading."""


class Unread:
    """Forwards a body without reading it, when the status and headers already decide its record."""

    def __init__(self, verdict: Verdict, metered: MeteredUsage) -> None:
        self._verdict = verdict
        self._metered = metered

    def can_skip(self, chunk: bytes) -> bool:
        return True

    def feed(self, chunk: bytes) -> Step:
        return Step(chunk)

    def close(self, ending: Ending) -> LastStep:
        return LastStep(b"", Reading(self._verdict, self._metered, ending is Ending.CLEAN))


class Untyped:
    """Chooses the JSON or the stream filter by the body's first byte, if the media type is unknown.

    Codex's backend sends no Content-Type.
    """

    def __init__(self, create: Callable[[Mode], BodyFilter]) -> None:
        self._create = create
        self._chosen: BodyFilter | None = None

    def can_skip(self, chunk: bytes) -> bool:
        return self._chosen is not None and self._chosen.can_skip(chunk)

    def feed(self, chunk: bytes) -> Step:
        """Pass the chunk to a JSON filter if the body starts with `{`, and else to a stream filter.

        White space before the body's first other byte is forwarded unread.
        """
        if not self._chosen:
            text = chunk.lstrip()
            if text.startswith(b"{"):
                self._chosen = self._create("json")
            elif text:
                self._chosen = self._create("stream")
        return self._chosen.feed(chunk) if self._chosen else Step(chunk)

    def close(self, ending: Ending) -> LastStep:
        return (self._chosen or self._create("json")).close(ending)


def read_mode(content_type: bytes) -> Mode | None:
    """Return "json" or "stream" for a Content-Type, or None for any other media type."""
    return _MODES.get(content_type.partition(b";")[0].strip().lower())


class BodyCopy:
    """Collects a body. If the room runs out, it keeps only the end, where usage mostly stands."""

    def __init__(self, has_room: Room) -> None:
        self.is_whole = True
        self._has_room = has_room
        self._body = bytearray()

    def add(self, chunk: bytes) -> bytes:
        """Append a chunk. Return nothing while the body fits, and after that all bytes not yet returned."""
        self._body += chunk
        if self.is_whole and self._has_room(len(self._body)):
            return b""
        given_up = bytes(self._body) if self.is_whole else chunk
        self.is_whole = False
        self._body = self._body[-TAIL_BYTES:]
        return given_up

    def take(self) -> bytearray:
        """Return the collected bytes, and empty the copy."""
        body = self._body
        self._body = bytearray()
        return body


def find_last_usage(tail: bytearray) -> Usage | None:
    """Return the last `usage` object in the final bytes of a JSON document, or None."""
    text = tail.rpartition(b'"usage"')[2].lstrip(b": \t\r\n").decode(errors="replace")
    with suppress(ValueError, RecursionError):
        if isinstance(usage := json.JSONDecoder().raw_decode(text)[0], dict):
            return usage
    return None


def distrust_tail(reading: Reading, outcome: Outcome) -> Reading:
    """Downgrade a reading that came only from an oversized body's end to unverified or unknown.

    What `find_last_usage` finds may be a part of the content.
    """
    calls = reading.metered.calls
    certainty = Certainty.UNVERIFIED if calls else Certainty.UNKNOWN
    metered = MeteredUsage(certainty, Caveat.TOO_LARGE, calls)
    verdict = Verdict(outcome, "the body is over the size limit or --buffer-mib")
    return Reading(verdict, metered, reading.is_whole, reading.reported)
