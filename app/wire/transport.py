"""An httpx transport for one upstream, with a pool of its connections.

It adds no header, and never sends a request twice.
"""

import asyncio
import re
from collections import deque
from collections.abc import Awaitable
from time import monotonic
from typing import NamedTuple, Self, TypeVar, cast

import httpx
from typing_extensions import override

from ..config.network import find_proxy, load_trusted_certificates
from .connection import UpstreamConnection
from .dialing import dial, format_proxy_login
from .messages import ON_INTERIM, build_response, frame_chunk, get_headers
from .spare_socket import TlsSession

IDLE_SECONDS = 4  # uvicorn-based upstreams close at 5, and a POST that meets the close can't be retried
MAX_AGE_SECONDS = 60  # so that steady traffic follows a change in DNS

Result = TypeVar("Result")

_find_idle_hint = re.compile(rb"timeout=(\d{1,6})").search


class _Idle(NamedTuple):
    """A pooled connection, with the times at which it is too old and has been idle for too long."""

    connection: UpstreamConnection
    retires_at: float
    expires_at: float


class UpstreamTransport(httpx.AsyncBaseTransport):
    def __init__(self, url: str) -> None:
        """Create an empty pool. Raises SetupError if the proxy or certificate variables are bad."""
        self._url = httpx.URL(url)
        self._proxy = find_proxy(url)
        is_secure = any(one and one.scheme == "https" for one in (self._url, self._proxy))
        self._tls = load_trusted_certificates() if is_secure else None
        if self._tls:
            self._tls.sslobject_class = TlsSession
        self._target_prefix = self._login = b""
        if self._proxy and self._url.scheme == "http":  # no tunnel: RFC 9112, section 3.2.2
            self._target_prefix = b"http://" + self._url.netloc
            self._login = format_proxy_login(self._proxy)
        self._idle: deque[_Idle] = deque()  # the most recently used is last
        self._sweeper: asyncio.TimerHandle | None = None

    @override
    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        """Send the request on an idle or a new connection, and return the response once its headers come.

        The body is left to stream. Closing it gives the connection back to the pool.
        """
        connection, retires_at, _ = self._take_idle() or await self._open()
        body = ResponseBody(self, connection, retires_at, request.extensions.get("timeout", {}).get("read"))
        connection.on_interim = request.extensions.get(ON_INTERIM)
        try:
            body.send(self._format_head(request), request)
            await body.wait(connection.read_head())
        except BaseException:
            await body.aclose()
            raise
        finally:
            connection.on_interim = None
        return build_response(connection.status, connection.headers, body)

    @override
    async def aclose(self) -> None:
        """Close the idle connections, and stop their timer. Connections in use stay open."""
        if self._sweeper:
            self._sweeper.cancel()
            self._sweeper = None
        while self._idle:
            self._idle.pop().connection.abort()

    def keep(self, connection: UpstreamConnection, retires_at: float) -> None:
        """Put a connection back in the pool, until shortly before the upstream would close it."""
        seconds: float = IDLE_SECONDS
        headers = dict(connection.headers)
        hint = _find_idle_hint(headers[b"keep-alive"]) if b"keep-alive" in headers else None
        if hint:
            seconds = min(seconds, max(int(hint[1]) - 1, int(hint[1]) / 2))
        if headers.get(b"server") == b"llama.cpp" and b"transfer-encoding" in headers:
            seconds = 0  # it closes after each stream without saying so
        self._idle.append(_Idle(connection, retires_at, min(monotonic() + seconds, retires_at)))
        if not self._sweeper:
            self._sweep()

    async def _open(self) -> _Idle:
        """Open a new connection to the upstream, and return it with the time at which it is too old."""
        connection = await dial(self._url, self._proxy, self._tls)
        return _Idle(connection, monotonic() + MAX_AGE_SECONDS, 0)

    def _take_idle(self) -> _Idle | None:
        """Return the most recently used connection that is still good, or None. Close expired ones."""
        while self._idle:
            idle = self._idle.pop()
            if idle.expires_at > monotonic() and not idle.connection.transport.is_closing():
                return idle
            idle.connection.abort()
        return None

    def _sweep(self) -> None:
        """Close the expired idle connections, and run again in a second if any remain."""
        while self._idle and self._idle[0].expires_at <= monotonic():
            self._idle.popleft().connection.abort()
        self._sweeper = asyncio.get_running_loop().call_later(1, self._sweep) if self._idle else None

    def _format_head(self, request: httpx.Request) -> bytes:
        """Return the request line and the headers as bytes, with the proxy's login if one is needed."""
        target = self._target_prefix + (request.extensions.get("target") or request.url.raw_path)
        lines = b"\r\n".join(map(b": ".join, get_headers(request)))
        return b"%s %s HTTP/1.1\r\n%s%s\r\n\r\n" % (request.method.encode(), target, self._login, lines)


class ResponseBody(httpx.AsyncByteStream):
    """One request on one connection. Iterating it gives the response's body."""

    def __init__(
        self,
        pool: UpstreamTransport,
        connection: UpstreamConnection,
        retires_at: float,
        read_timeout: float | None,
    ) -> None:
        self.connection = connection
        self._pool: UpstreamTransport | None = pool
        self._retires_at = retires_at
        self._read_timeout = read_timeout
        self._sender: asyncio.Task[bool] | None = None

    def send(self, head: bytes, request: httpx.Request) -> None:
        """Send the request. A streamed body is sent from a task of its own."""
        expects_body = request.method != "HEAD"
        if isinstance(request.stream, httpx.ByteStream):
            self.connection.begin(b"".join([head, *request.stream]), expects_body=expects_body)
        else:
            self.connection.begin(head, expects_body=expects_body)
            # In a task, because an upstream may answer before it has read the body.
            self._sender = asyncio.create_task(self._send_body(request))

    def wait(self, reading: Awaitable[Result]) -> Awaitable[Result]:
        """Return `reading`, limited by the request's read timeout if it has one."""
        return reading if self._read_timeout is None else self._wait_with_timeout(reading)

    @override
    def __aiter__(self) -> Self:
        return self

    def __anext__(self) -> Awaitable[bytes]:
        return self.wait(self.connection.read_chunk())

    @override
    async def aclose(self) -> None:
        """Return the connection to the pool, or close it if the request or the response is unfinished."""
        pool = self._pool
        sender = self._sender
        self._pool = self._sender = None  # a cancelled sender's frames refer back to this
        if not pool:
            return
        if sender and not (sender.done() and not sender.cancelled() and sender.result()):
            sender.cancel()
            self.connection.abort()
        elif self.connection.release():
            pool.keep(self.connection, self._retires_at)

    async def _wait_with_timeout(self, reading: Awaitable[Result]) -> Result:
        """Await `reading`, and raise httpx.ReadTimeout if it takes longer than the read timeout."""
        try:
            return await asyncio.wait_for(reading, self._read_timeout)
        except TimeoutError:
            raise httpx.ReadTimeout("the upstream was silent for too long") from None

    async def _send_body(self, request: httpx.Request) -> bool:
        """Stream the request's body to the upstream. Return whether all of it was sent."""
        is_chunked = "transfer-encoding" in request.headers
        try:
            async for chunk in cast(httpx.AsyncByteStream, request.stream):
                data = b"".join(frame_chunk(chunk)) if is_chunked else chunk
                await self.connection.write(data)
            if is_chunked:
                await self.connection.write(*frame_chunk(b"", is_last=True))
        except httpx.WriteError:
            return False  # the reading side meets the same fault, or an answer that came before it
        except Exception:
            self.connection.abort()
            return False
        return True
