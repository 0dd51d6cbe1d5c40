"""The request's body on its way to the upstream. A large one is let go as it is sent."""

from collections.abc import AsyncIterator
from contextlib import suppress
from typing import cast

import httpx
from starlette.types import Receive

from ..usage.buckets import Unreadable
from ..usage.documents import SIZE_LIMIT
from ..usage.reader import BoundedCopy
from ..usage.request import Requested, read_request
from .failures import Failure, GatewayError
from .watchdog import Watchdog

ONE_WRITE_BYTES = 32 * 1024  # a body this small goes out with the head, and needs no task


class Upload(httpx.AsyncByteStream):
    def __init__(self, receive: Receive, watchdog: Watchdog, *, names_model: bool) -> None:
        self.requested = Requested()  # known once the whole body has passed
        self.is_received = False
        self._receive = receive
        self._watchdog = watchdog
        self._copy = BoundedCopy() if names_model else None
        self._unsent = b""

    async def read_whole(self, declared_length: int) -> None:
        """Hold the body back until it is known to be within the limit."""
        body = bytearray()
        while max(declared_length, len(body)) <= SIZE_LIMIT:
            if self.is_received:
                self._unsent = cast(bytes, body)  # every user takes a bytearray, and a copy costs time
                self.requested = read_request(self._unsent)
                return
            body += await self._read_chunk()
        raise GatewayError(Failure.BODY_TOO_LARGE)

    async def read_start(self) -> None:
        self._unsent = await self._read_and_copy()

    def frame(self, declared_length: bytes | None) -> tuple[bytes, bytes]:
        """The header that tells the upstream where the body ends."""
        if self.is_received:
            return b"content-length", b"%d" % len(self._unsent)
        return (b"content-length", declared_length) if declared_length else (b"transfer-encoding", b"chunked")

    def as_stream(self) -> httpx.AsyncByteStream:
        if not self.is_received or len(self._unsent) > ONE_WRITE_BYTES:
            return self
        body, self._unsent = self._unsent, b""
        return httpx.ByteStream(bytes(body))

    async def __aiter__(self) -> AsyncIterator[bytes]:
        chunk, self._unsent = self._unsent, b""
        yield chunk
        while not self.is_received:
            yield await self._read_and_copy()

    async def _read_and_copy(self) -> bytes:
        chunk = await self._read_chunk()
        if self._copy:
            self._copy.add(chunk)
            if self.is_received:
                with suppress(Unreadable):
                    self.requested = read_request(self._copy.take())
        return chunk

    async def _read_chunk(self) -> bytes:
        self._watchdog.wait_for_request()
        message = await self._receive()
        self._watchdog.wait_for_upstream()
        if message["type"] != "http.request":
            raise GatewayError(Failure.CLIENT_LEFT)
        self.is_received = not message.get("more_body")
        chunk: bytes = message.get("body", b"")
        return chunk
