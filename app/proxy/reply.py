"""Sends the response to the client, and tracks how much of it has been sent."""

from enum import Enum, auto
from time import monotonic

from starlette.types import Send

from ..usage.documents import contains
from ..wire.messages import Headers
from . import headers

LARGE_BYTES = 64 * 1024
JSON_END_BYTES = 16  # a document ends in a brace, and perhaps a little white space
USAGE_KEY = b'"usage"'


class Stage(Enum):
    NOT_BEGUN = auto()
    HEAD_SENT = auto()
    IN_BODY = auto()
    DONE = auto()


class JsonEnd:
    """Detects the chunks that may complete a JSON object that has a `usage`."""

    def __init__(self) -> None:
        self._first_byte = self._tail = b""
        self._has_usage = False

    def may_be_in(self, chunk: bytes) -> bool:
        """Return whether the object may end in this chunk. Call it with each chunk in turn."""
        self._first_byte = self._first_byte or chunk.lstrip()[:1]
        if self._first_byte != b"{":  # a stream that is typed as JSON: Gemini's list, or events
            return False
        if not self._has_usage:
            seam = self._tail + chunk[: len(USAGE_KEY)]
            self._has_usage = contains(chunk, USAGE_KEY) or USAGE_KEY in seam
            self._tail = (self._tail + chunk[-len(USAGE_KEY) :])[-len(USAGE_KEY) :]
        return self._has_usage and chunk[-JSON_END_BYTES:].rstrip().endswith(b"}")


class Reply:
    def __init__(self, send: Send) -> None:
        self.stage = Stage.NOT_BEGUN
        self.status = 0
        self.first_byte_at: float | None = None
        self._send = send
        self._head: Headers = []
        self._unsent_length: int | None = None  # if the head declares one
        self._last_piece = b""
        self._json_end: JsonEnd | None = None

    def prepare(self, status: int, head: Headers) -> None:
        """Set the status and headers. They go out with the body's first piece, or with `send_head`."""
        self.status = status
        self._head = head
        self._last_piece = b""

    async def send_head(self) -> None:
        """Send the prepared status and headers now, before any of the body."""
        await self._send_piece(b"", Stage.HEAD_SENT)

    async def switch_protocols(self, head: Headers) -> None:
        """Start a 101 response with these headers."""
        self.stage = Stage.HEAD_SENT
        await self._send({"type": "http.response.start", "status": 101, "headers": head})

    async def write(self, data: bytes, *, is_verbatim: bool, is_read_json: bool) -> None:
        """Send a piece of the body, but hold back what may be its end, until `end` or the next piece.

        That lets the counts be stored first. `is_read_json` says that they are being read from a JSON body.
        """
        if self.first_byte_at is None:
            self._begin_body(is_verbatim)
        if self._unsent_length is not None:
            self._unsent_length -= len(data)
        data = self._last_piece + data
        self._last_piece = b""
        if self._unsent_length == 0 or (is_read_json and self._may_end_json(data)):
            self._last_piece = data if len(data) <= LARGE_BYTES else data[-JSON_END_BYTES:]
            data = data[: -len(self._last_piece)]
        if data:
            await self._send_piece(data, Stage.IN_BODY)

    async def end(self, data: bytes, *, is_verbatim: bool = True) -> None:
        """Send what was held back and `data`, and end the response."""
        if self.stage is Stage.NOT_BEGUN and self.first_byte_at is None:
            self._begin_body(is_verbatim)
            if not is_verbatim:
                self._head.append((b"content-length", b"%d" % len(data)))
        data = self._last_piece + data
        if len(data) > LARGE_BYTES:
            # The last message waits until this has left, so its memory stays accounted for until then.
            await self._send_piece(data, Stage.IN_BODY)
            data = b""
        await self._send_piece(data, Stage.DONE)

    def _may_end_json(self, data: bytes) -> bool:
        self._json_end = self._json_end or JsonEnd()
        return self._json_end.may_be_in(data)

    def _begin_body(self, is_verbatim: bool) -> None:
        """Note the time of the first byte. Drop the length and digest headers if the body may change."""
        self.first_byte_at = monotonic()
        if not is_verbatim:
            self._head = headers.without(self._head, headers.BODY_HEADERS)
        elif length := dict(self._head).get(b"content-length"):
            self._unsent_length = int(length)

    async def _send_piece(self, data: bytes, next_stage: Stage) -> None:
        """Send body bytes, after the headers if those have not gone out, and move to `next_stage`."""
        stage = self.stage
        self.stage = next_stage
        if stage is Stage.NOT_BEGUN:
            await self._send({"type": "http.response.start", "status": self.status, "headers": self._head})
        await self._send(
            {"type": "http.response.body", "body": data, "more_body": next_stage is not Stage.DONE}
        )
