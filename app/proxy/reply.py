"""The response to the client. It alone knows how much has been sent."""

from enum import Enum, auto
from time import monotonic

from starlette.types import Send

from ..wire.messages import Headers
from . import headers

LARGE_BYTES = 64 * 1024
JSON_END_BYTES = 16  # a document ends in a brace, and perhaps a little white space


class Stage(Enum):
    NOT_BEGUN = auto()
    HEAD_SENT = auto()
    IN_BODY = auto()
    DONE = auto()


class Reply:
    def __init__(self, send: Send) -> None:
        self.stage = Stage.NOT_BEGUN
        self.status = 0
        self.first_byte_at: float | None = None
        self._send = send
        self._head: Headers = []
        self._unsent_length: int | None = None  # if the head declares one
        self._last_piece = b""

    def prepare(self, status: int, head: Headers) -> None:
        """The head goes out with the first piece of the body, unless `send_head` is called before."""
        self.status, self._head, self._last_piece = status, head, b""

    async def send_head(self) -> None:
        await self._send_piece(b"", Stage.HEAD_SENT)

    async def write(self, data: bytes, *, is_verbatim: bool, is_json: bool) -> None:
        """A piece that may complete the body is kept back, until `end` or until more comes."""
        if self.first_byte_at is None:
            self._begin_body(is_verbatim)
        if self._unsent_length is not None:
            self._unsent_length -= len(data)
        data, self._last_piece = self._last_piece + data, b""
        if self._unsent_length == 0 or (is_json and b"}" in data[-JSON_END_BYTES:]):
            self._last_piece = data if len(data) <= LARGE_BYTES else data[-JSON_END_BYTES:]
            data = data[: -len(self._last_piece)]
        if data:
            await self._send_piece(data, Stage.IN_BODY)

    async def end(self, data: bytes, *, is_verbatim: bool = True) -> None:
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

    def _begin_body(self, is_verbatim: bool) -> None:
        self.first_byte_at = monotonic()
        if not is_verbatim:
            self._head = headers.without(self._head, headers.BODY_HEADERS)
        elif length := dict(self._head).get(b"content-length"):
            self._unsent_length = int(length)

    async def _send_piece(self, data: bytes, next_stage: Stage) -> None:
        stage, self.stage = self.stage, next_stage
        if stage is Stage.NOT_BEGUN:
            await self._send({"type": "http.response.start", "status": self.status, "headers": self._head})
        await self._send(
            {"type": "http.response.body", "body": data, "more_body": next_stage is not Stage.DONE}
        )
