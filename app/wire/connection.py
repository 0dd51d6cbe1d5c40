"""One HTTP/1.1 connection to an upstream, on httptools' parser. It carries one request at a time.

The request's bytes go out as they are. Failures leave here as httpx errors whose text is safe to show.
"""

import asyncio
from collections.abc import Callable
from enum import Enum, auto
from functools import partial
from typing import cast

import httptools
import httpx
from typing_extensions import override

from .messages import InterimHandler
from .spare_socket import SpareSocket

RESPONSE_HEAD_LIMIT = 1024 * 1024
UNREAD_LIMIT = 128 * 1024  # past this, the upstream is held back until the body is read
SLICE_BYTES = 256 * 1024


class ConnectionState(Enum):
    IDLE = auto()
    AWAITING_HEAD = auto()
    IN_BODY = auto()
    ANSWERED = auto()
    UPGRADED = auto()  # a 101 came, and what follows it is not HTTP
    BROKEN = auto()


class _Unwanted(Exception):
    """Raised to stop the parser when a second response comes for one request."""


class UpstreamConnection(asyncio.Protocol):
    transport: asyncio.Transport

    def __init__(self) -> None:
        self.state = ConnectionState.IDLE
        self.status = 0
        self.headers: list[tuple[bytes, bytes]] = []  # the names are in lower case
        self.is_reusable = True
        # While the reader waits, this is offered each chunk first. It returns whether it has sent it on.
        self.shortcut: Callable[[bytes], bool] | None = None
        self.on_interim: InterimHandler | None = None
        self._loop = asyncio.get_running_loop()
        self._pieces: list[bytes] = []
        self.on_body = self._pieces.append  # the parser's callback, with no Python frame
        self._unread_bytes = 0
        # Makes the error. A stored one would keep the frames that it passed, and their bodies, in a cycle.
        self._fault: Callable[[], httpx.TransportError] | None = None
        self._reader: asyncio.Future[None] | None = None
        self._writer: asyncio.Future[None] | None = None
        self._spare_socket: SpareSocket | None = None
        self._parser = self._create_parser()
        self._expects_body = True

    def begin(self, data: bytes, *, expects_body: bool = True) -> None:
        """Start a request by sending its head, or all of it if it is small."""
        self.state = ConnectionState.AWAITING_HEAD
        self.shortcut = None
        self._unread_bytes = 0
        if not self._expects_body:  # the parser would still wait for the body that the last head described
            self._parser = self._create_parser()
        self._expects_body = expects_body
        if self.transport.is_closing():
            self._break(httpx.ReadError, "the connection ended before an answer")
        else:
            self.transport.write(data)

    async def write(self, data: bytes) -> None:
        """Send a part of the request's body, in slices, so that a large one is never copied."""
        if not (self._spare_socket or 200 <= self.status < 300 or self.transport.is_closing()):
            self._spare_socket = SpareSocket(self.transport)
        view = memoryview(data)
        for start in range(0, len(view), SLICE_BYTES):
            if self._writer:
                await self._writer
            if self.transport.is_closing():
                raise httpx.WriteError("the connection ended")
            self.transport.write(view[start : start + SLICE_BYTES])

    async def read_head(self) -> None:
        """Wait until the response's status and headers have come. Raises an httpx error if they can't."""
        while self.state is ConnectionState.AWAITING_HEAD:
            self._reader = self._loop.create_future()
            await self._reader
        if self._fault and not self.status:
            raise self._fault()

    @property
    def is_awaiting_body(self) -> bool:
        """True if the response's head has come, and `read_chunk` would have to wait."""
        return not self._pieces and self.state is ConnectionState.IN_BODY

    async def read_chunk(self) -> bytes:
        """Return the body's bytes that have come, waiting for some. Raises StopAsyncIteration at its end."""
        while not self._pieces and self.state is ConnectionState.IN_BODY:
            self._reader = self._loop.create_future()
            await self._reader
        if not self._pieces:
            if self._fault:
                raise self._fault()
            raise StopAsyncIteration
        chunk = b"".join(self._pieces)
        self._pieces.clear()
        if self._unread_bytes > UNREAD_LIMIT and not self.transport.is_closing():
            self.transport.resume_reading()
        self._unread_bytes = 0
        return chunk

    def take_unread(self) -> bytes:
        """Return the bytes that came after a 101 response, and forget them."""
        unread = b"".join(self._pieces)
        self._pieces.clear()
        return unread

    def release(self) -> bool:
        """End the request: reset the connection to idle and return True, or abort it and return False.

        It is reset only if the whole response was read, no write is waiting, and the upstream keeps it open.
        """
        self._close_spare_socket()
        if (
            self.state is ConnectionState.ANSWERED
            and self.is_reusable
            and not self._pieces
            and not self._writer
        ):
            self.state = ConnectionState.IDLE
            self.status = 0
            self.shortcut = None
            return True
        self.abort()
        return False

    def abort(self) -> None:
        """Close the connection and its spare socket at once, dropping unsent bytes. It is never reused."""
        self.is_reusable = False
        self.shortcut = None
        self._close_spare_socket()
        self.transport.abort()  # close() would wait for an upstream that has stopped reading

    @override
    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        """Keep the transport, and stop it from reading ahead if it uses TLS."""
        self.transport = cast(asyncio.Transport, transport)
        # While reading is paused, uvloop reads TLS ahead, and drops those bytes if the upstream then closes.
        if limit_read_ahead := getattr(transport, "set_read_buffer_limits", None):
            limit_read_ahead(1, 0)

    @override
    def data_received(self, data: bytes) -> None:
        """Parse response bytes, and send the body on through `shortcut`, or queue it and wake the reader.

        Reading pauses while too much is unread. Broken HTTP or oversized headers fail the request, and bytes
        that nobody asked for abort the connection. After a 101, bytes are only kept for `take_unread`.
        """
        if self.state is not ConnectionState.IN_BODY and self.state is not ConnectionState.AWAITING_HEAD:
            if self.state is ConnectionState.UPGRADED:
                self._pieces.append(data)
            else:
                self.abort()  # what comes unasked must not answer the next caller
            return
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            self.state = ConnectionState.UPGRADED
            self.status = self._parser.get_status_code()
            self._pieces.append(data[upgrade.args[0] :])
            self.transport.pause_reading()
        except httptools.HttpParserError:
            self._break(httpx.RemoteProtocolError, "it sent broken HTTP")
            self.abort()
        pieces = self._pieces
        reader = self._reader
        if self.shortcut and reader and pieces and self.shortcut(b"".join(pieces)):
            pieces.clear()
        if pieces or self.state is not ConnectionState.IN_BODY:
            self._unread_bytes += len(data)
            if self.state is ConnectionState.AWAITING_HEAD:
                if self._unread_bytes > RESPONSE_HEAD_LIMIT:
                    self._break(httpx.RemoteProtocolError, "its headers are over the limit of 1 MiB")
                return
            if self._unread_bytes > UNREAD_LIMIT and pieces and not self.transport.is_closing():
                self.transport.pause_reading()
            self._wake_reader()

    @override
    def connection_lost(self, exc: Exception | None) -> None:
        """Parse any bytes left on the socket, end the open response, and wake the reader and the writer.

        A body with no declared length is then complete. Any other unfinished response fails with ReadError.
        """
        self.is_reusable = False
        unread = self._spare_socket.read_rest() if self._spare_socket else b""
        if unread:
            self.data_received(unread)
        self._close_spare_socket()
        by_name = dict(self.headers)
        is_framed = (
            b"content-length" in by_name or b"chunked" in by_name.get(b"transfer-encoding", b"").lower()
        )
        if self.state is ConnectionState.IN_BODY and not exc and not is_framed:
            # A body with no length ends with its connection: RFC 9112, section 6.3.
            self.state = ConnectionState.ANSWERED
        elif self.state is ConnectionState.IN_BODY:
            self._break(httpx.ReadError, "the connection broke in the middle of the response")
        else:
            self._break(httpx.ReadError, "the connection ended before an answer")
        self._wake_reader()
        self.resume_writing()
        del self._parser  # it is a part of a reference cycle

    @override
    def pause_writing(self) -> None:
        """Make `write` wait until `resume_writing`."""
        self._writer = self._loop.create_future()

    @override
    def resume_writing(self) -> None:
        """Wake a `write` that waits for room in the send buffer."""
        writer = self._writer
        self._writer = None
        if writer and not writer.done():
            writer.set_result(None)

    def on_message_begin(self) -> None:
        """Clear the headers for a new response. Stop the parser if no response is awaited."""
        if self.state is not ConnectionState.AWAITING_HEAD:
            raise _Unwanted
        self.headers = []

    def on_header(self, name: bytes, value: bytes) -> None:
        """Store a header under its lower-case name. Ignore a trailer."""
        if self.state is ConnectionState.AWAITING_HEAD:  # a trailer must not join the headers
            self.headers.append((name.lower(), value.rstrip(b" \t")))

    def on_headers_complete(self) -> None:
        """Store the status and whether the connection is reusable, and wake the reader.

        A 1xx response only goes to `on_interim`. A 2xx also closes the spare socket.
        """
        status = self._parser.get_status_code()
        if 100 <= status < 200:
            if self.on_interim and status != 101:  # a 101 stops the parser
                self.on_interim(status, self.headers)
            return
        self.status = status
        self.is_reusable = self._parser.should_keep_alive()
        self.state = ConnectionState.IN_BODY if self._expects_body else ConnectionState.ANSWERED
        self._wake_reader()
        if status < 300:  # the upstream has taken the request, and a stream may stay open for long
            self._close_spare_socket()

    def on_message_complete(self) -> None:
        """Note that the body has ended, and whether the connection is still reusable."""
        if self.state is ConnectionState.IN_BODY:
            self.state = ConnectionState.ANSWERED
            self.is_reusable &= self._parser.should_keep_alive()  # a trailer may have said `close`

    def _create_parser(self) -> httptools.HttpResponseParser:
        parser = httptools.HttpResponseParser(self)
        # As lenient as the clients that the gateway stands in for.
        parser.set_dangerous_leniencies(
            lenient_headers=True, lenient_optional_cr_before_lf=True, lenient_spaces_after_chunk_size=True
        )
        return parser

    def _close_spare_socket(self) -> None:
        if self._spare_socket:
            self._spare_socket.close()
            self._spare_socket = None

    def _break(self, kind: type[httpx.TransportError], message: str) -> None:
        """Fail the open request, if there is one, so that its reader gets this error."""
        if self.state in (ConnectionState.AWAITING_HEAD, ConnectionState.IN_BODY):
            self.state = ConnectionState.BROKEN
            self._fault = partial(kind, message)
            self._wake_reader()

    def _wake_reader(self) -> None:
        reader = self._reader
        self._reader = None
        if reader and not reader.done():
            reader.set_result(None)
