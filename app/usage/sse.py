"""Server-sent events, framed on bytes.

A piece is a whole event, a comment or blank line between events, or the leading BOM.
Joined, the pieces are the input.
An event ends at the first byte of its blank line, so a CRLF's LF follows as a piece of its own:
waiting to see whether an LF comes would hold back an event that ends in CR.
"""

import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from .documents import Room, fits_size_limit

_LINE_END = re.compile(rb"[\r\n]")
_EVENT_END = re.compile(rb"\n[\n\r]|\r\r")


class Piece(Struct, frozen=True, gc=False):
    """One event, comment or blank line of a stream, or a part of an oversized event."""

    data: bytes
    # An event that there is no room for comes as one head and any number of rests.
    part: Literal["whole", "head", "rest"] = "whole"


class Framer:
    """Splits a stream's chunks into pieces, and buffers an unfinished one."""

    def __init__(self, has_room: Room = fits_size_limit) -> None:
        self._has_room = has_room
        self._buffer = bytearray()
        self._end: re.Pattern[bytes] | None = None  # what ends the open piece; None between pieces
        self._is_at_start = True
        self._searched = 0
        self._released = 0  # 1 if the buffer starts with an oversized event's last released byte

    @property
    def pending(self) -> bytes:
        """The bytes of the unfinished piece that have not been yielded yet."""
        return bytes(self._buffer[self._released :])

    @property
    def is_overflowing(self) -> bool:
        """True while an event that is too large to buffer is being passed on in parts."""
        return bool(self._released)

    def is_aligned(self, chunk: bytes) -> bool:
        """Return whether `chunk` holds only whole events, so that it need not be fed."""
        return self._end is None and not self._is_at_start and chunk.endswith((b"\n\n", b"\r\n\r\n"))

    def feed(self, chunk: bytes) -> Iterator[Piece]:
        """Add a chunk, and yield each piece that it completes."""
        buffer = self._buffer
        buffer += chunk
        if self._is_at_start:
            if BOM_UTF8.startswith(buffer) and buffer != BOM_UTF8:
                return
            self._is_at_start = False
            if buffer.startswith(BOM_UTF8):
                yield self._cut(len(BOM_UTF8))
        while buffer:
            if self._end is None:
                self._end = _LINE_END if buffer[0] in b":\r\n" else _EVENT_END
            found = self._end.search(buffer, self._searched)
            if not found:
                if self._released or not self._has_room(len(buffer)):
                    piece = self._cut(len(buffer))
                    # The last byte may be half of the blank line.
                    buffer += piece.data[-1:] or b" "
                    self._released = 1
                    yield piece
                # Resuming here keeps a long event linear.
                self._searched = len(buffer) - 1
                return
            piece = self._cut(found.end())
            self._end = None
            self._searched = 0
            self._released = 0
            yield piece

    def _cut(self, end: int) -> Piece:
        """Remove the buffer's first `end` bytes, and return them as a piece."""
        data = bytes(memoryview(self._buffer)[self._released : end])
        del self._buffer[:end]
        if self._released:
            return Piece(data, "rest")
        if self._has_room(end):
            return Piece(data, "whole")
        return Piece(data, "head")


def read_event(event: bytes) -> tuple[bytes, bytes]:
    """Return an event's name, which may be empty, and its data lines joined by LF."""
    name = b""
    data = []
    for line in event.splitlines():  # it knows only LF, CR and CRLF, unlike str's
        field, _, value = line.partition(b":")
        if field == b"data":
            data.append(value.removeprefix(b" "))
        elif field == b"event":
            name = value.removeprefix(b" ")
    return name, b"\n".join(data)


def replace_data(event: bytes, data: bytes) -> bytes:
    """Return `event` with new data where its first data line was. Other lines and line ends stay."""
    lines = [b""]
    replaced = False
    for line in event.splitlines(keepends=True):
        text = line.rstrip(b"\r\n")
        if text.partition(b":")[0] != b"data":
            # Dropping a data line must not join the CR before it to the LF after it.
            if line == b"\n" and lines[-1].endswith(b"\r"):
                lines.append(b"\n")
            lines.append(line)
        elif not replaced:
            replaced = True
            prefix = b"data: " if text.startswith(b"data: ") else b"data:"
            lines += [prefix + data_line + line[len(text) :] for data_line in data.split(b"\n")]
    return b"".join(lines)


def format_event(name: str, data: bytes) -> bytes:
    return b"event: %s\ndata: %s\n\n" % (name.encode(), data)
