"""The request's body on its way to the upstream. Its memory is released as soon as it is sent."""

from collections.abc import AsyncIterator
from typing import cast

import httpx
from starlette.types import Receive

from ..usage.asked import UNREAD
from ..usage.documents import SIZE_LIMIT
from ..usage.filters import BodyCopy
from ..usage.request import Requested, ask_for_stream_usage
from .arrival import Arrival
from .failures import Failure, GatewayError
from .memory import Lease
from .watchdog import Awaited, Watchdog

ONE_WRITE_BYTES = 32 * 1024  # a body this small goes out with the head, and needs no task


class Upload(httpx.AsyncByteStream):
    def __init__(self, arrival: Arrival, receive: Receive, watchdog: Watchdog, lease: Lease) -> None:
        """Prepare to read the body. `arrival.read_body` is called once all of it has come."""
        self.is_received = False
        self.has_added_stream_usage = False
        self._arrival = arrival
        self._receive = receive
        self._watchdog = watchdog
        self._lease = lease
        self._copy: BodyCopy | None = None
        self._unsent = b""

    async def read_whole(self, declared_length: int) -> None:
        """Read the whole body before any is sent. Raises GatewayError if it is too large or has no room."""
        if not self._lease.would_fit(declared_length):
            raise _explain_no_room(declared_length)
        body = await self._read_chunk()
        if not self.is_received:
            body = cast(bytes, bytearray(body))  # a bytearray works wherever it goes, and saves a copy
            while not self.is_received:
                body += await self._read_chunk()
                if not self._lease.resize(len(body)):
                    raise _explain_no_room(len(body))
        self._unsent = body
        self._arrival.read_body(body)

    async def read_start(self, *, names_model: bool) -> None:
        """Read only the body's first chunk. The rest is read while it is sent upstream.

        With `names_model`, keep a copy, from which the record gets the model once the body is complete. The
        copy is dropped, and the request recorded as unread, if more is to come after a start that is not a
        JSON object, or if the copy outgrows its room.
        """
        self._copy = BodyCopy(self._lease.resize) if names_model else None
        self._unsent = await self._read_and_copy()
        if self._copy and not self.is_received and self._unsent.lstrip()[:1] not in (b"{", b""):
            self._copy = None  # only JSON can be read, and an upload may be large
            self._arrival.note_request(Requested(asked=UNREAD))

    def ask_for_stream_usage(self) -> None:
        """Add `include_usage` to a Chat stream request that lacks it. Call it after `read_whole`."""
        if changed := ask_for_stream_usage(self._unsent):
            self._unsent = changed
            self.has_added_stream_usage = True

    def frame(self, declared_length: bytes | None) -> tuple[bytes, bytes]:
        """Return the Content-Length or Transfer-Encoding header for the body."""
        if self.is_received:
            return b"content-length", b"%d" % len(self._unsent)
        return (b"content-length", declared_length) if declared_length else (b"transfer-encoding", b"chunked")

    def as_stream(self) -> httpx.AsyncByteStream:
        """Return the body as an httpx stream: plain bytes if it is small and complete, else this object.

        In the first case the buffer is released at once, so call this only once.
        """
        if not self.is_received or len(self._unsent) > ONE_WRITE_BYTES:
            return self
        stream = httpx.ByteStream(bytes(self._unsent))
        self.release()
        return stream

    def release(self) -> None:
        """Drop the buffered body, and return its memory to the budget."""
        self._unsent = b""
        self._copy = None
        self._lease.release()

    async def __aiter__(self) -> AsyncIterator[bytes]:
        """Yield the bytes already read, then the client's further chunks. Free the memory at the end."""
        yield self._unsent
        while not self.is_received:
            yield await self._read_and_copy()
        self.release()

    async def _read_and_copy(self) -> bytes:
        """Return the client's next chunk and add it to the copy. Read the copy once it is complete.

        A copy that outgrows its room is dropped, and the request is recorded as unread.
        """
        chunk = await self._read_chunk()
        if copy := self._copy:
            copy.add(chunk)
            if not copy.is_whole:  # forward it anyway, and record it without its model
                self._arrival.note_request(Requested(asked=UNREAD))
                self.release()
            elif self.is_received:
                self._arrival.read_body(copy.take())
        return chunk

    async def _read_chunk(self) -> bytes:
        """Return the client's next chunk. Raises GatewayError if the client has left."""
        self._watchdog.wait_for(Awaited.UPLOAD)
        message = await self._receive()
        self._watchdog.wait_for(Awaited.UPSTREAM)
        if message["type"] != "http.request":
            raise GatewayError(Failure.CLIENT_LEFT)
        self.is_received = not message.get("more_body")
        chunk: bytes = message.get("body", b"")
        return chunk


def _explain_no_room(size: int) -> GatewayError:
    """Return the error for a body that can't be held: 413 if it never could be, and else 503."""
    failure = Failure.BODY_TOO_LARGE if size > SIZE_LIMIT else Failure.NO_ROOM
    return GatewayError(failure)
