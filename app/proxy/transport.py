"""httpx's transport interface over aiohttp's connection pool and response parser.

aiohttp's session is left out: it adds and re-encodes headers, and it is slow.
The request's bytes go out as they are. Failures leave here as httpx errors whose text is safe to show.
"""

import asyncio
import math
import os
import ssl
from collections.abc import AsyncIterator, Mapping
from functools import partial
from typing import Self, cast

import aiohttp
import httpx
from aiohttp.client_proto import ResponseHandler
from aiohttp.connector import Connection
from aiohttp.http import HttpProcessingError, RawResponseMessage, StreamWriter
from yarl import URL

CONNECT_TIMEOUT = aiohttp.ClientTimeout(connect=10, ceil_threshold=math.inf)
IDLE_SECONDS = 4  # uvicorn-based upstreams close at 5, and a POST that meets the close can't be retried
HEADER_BYTES = 64 * 1024

_FAULTS = (aiohttp.ClientError, aiohttp.EofStream, HttpProcessingError, OSError)


class AiohttpTransport(httpx.AsyncBaseTransport):
    """Use it as an async context manager. `proxies` gives each upstream URL its proxy, or None."""

    def __init__(self, proxies: Mapping[str, str | None], tls: ssl.SSLContext | None) -> None:
        self._proxies = proxies
        self._tls = tls

    async def __aenter__(self) -> Self:
        loop = asyncio.get_running_loop()
        self._pool = aiohttp.TCPConnector(limit=0, keepalive_timeout=IDLE_SECONDS, ssl=self._tls or True)
        self._pool._factory = partial(_Protocol, loop)  # type: ignore[assignment]
        self._origins = {
            _name_origin(httpx.URL(url)): _Origin(url, proxy) for url, proxy in self._proxies.items()
        }
        return self

    async def aclose(self) -> None:
        await self._pool.close()

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        origin = self._origins[_name_origin(request.url)]
        try:
            call = _Call(await self._pool.connect(origin.address, [], CONNECT_TIMEOUT))
            try:
                call.send(origin.format_head(request), request)
                head = await call.read_head()
            except BaseException:
                await call.aclose()
                raise
        except _FAULTS as fault:
            raise _translate(fault) from None
        return httpx.Response(head.code, headers=head.raw_headers, stream=call)


class _Origin:
    def __init__(self, url: str, proxy_url: str | None) -> None:
        parsed, proxy = httpx.URL(url), URL(proxy_url) if proxy_url else None
        # The pool takes a request, and reads from it only where to connect.
        self.address = aiohttp.ClientRequest("GET", URL(url), proxy=proxy, loop=asyncio.get_running_loop())
        self._target_prefix, self._lines = b"", b"host: %s\r\n" % parsed.netloc
        if proxy and parsed.scheme == "http":  # no tunnel: RFC 9112, section 3.2.2
            self._target_prefix = b"http://" + parsed.netloc
            if proxy.user:
                login = aiohttp.encode_basic_auth(proxy.user, proxy.password or "")
                self._lines += b"proxy-authorization: %s\r\n" % login.encode()

    def format_head(self, request: httpx.Request) -> bytes:
        target = self._target_prefix + request.extensions["target"]
        lines = b"".join([b"%s: %s\r\n" % header for header in request.headers.raw])
        return b"%s %s HTTP/1.1\r\n%s%s\r\n" % (request.method.encode(), target, self._lines, lines)


class _Call(httpx.AsyncByteStream):
    """One request on one connection. Iterating it gives the response's body."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._protocol = cast(ResponseHandler, connection.protocol)
        self._sender: asyncio.Task[bool] | None = None
        self._body: aiohttp.StreamReader | None = None

    def send(self, head: bytes, request: httpx.Request) -> None:
        if not (transport := self._protocol.transport) or transport.is_closing():
            raise aiohttp.ServerDisconnectedError
        self._protocol.set_response_params(
            skip_payload=request.method == "HEAD",
            read_until_eof=True,
            auto_decompress=False,
            read_bufsize=64 * 1024,
            max_line_size=HEADER_BYTES,
            max_field_size=HEADER_BYTES,
            max_headers=1024,
        )
        if isinstance(request.stream, httpx.ByteStream):
            transport.write(b"".join([head, *request.stream]))
        else:
            transport.write(head)
            # In a task, because an upstream may answer before it has read the body.
            self._sender = asyncio.create_task(self._send_body(request, transport))

    async def _send_body(self, request: httpx.Request, transport: asyncio.Transport) -> bool:
        writer = StreamWriter(self._protocol, asyncio.get_running_loop())
        if "transfer-encoding" in request.headers:
            writer.enable_chunking()
        try:
            async for chunk in cast(httpx.AsyncByteStream, request.stream):
                await writer.write(chunk)
            await writer.write_eof()
        except _FAULTS:
            return False  # the reading side meets the same fault, or an answer that came before it
        except Exception:
            transport.abort()
            return False
        return True

    async def read_head(self) -> RawResponseMessage:
        head, body = await self._protocol.read()
        while head.code < 200 and head.code != 101:  # 100 Continue, 103 Early Hints
            head, body = await self._protocol.read()
        # llama.cpp closes after each stream without saying so, and the next POST would meet the close.
        if head.code == 101 or (head.chunked and head.headers.get("server") == "llama.cpp"):
            self._protocol.force_close()
        self._body = body
        return head

    async def __aiter__(self) -> AsyncIterator[bytes]:
        read = cast(aiohttp.StreamReader, self._body).readany
        try:
            while chunk := await read():
                yield chunk
        except _FAULTS:
            raise httpx.ReadError("the connection broke in the middle of the response") from None

    async def aclose(self) -> None:
        sender = self._sender
        is_sent = sender is None or (sender.done() and not sender.cancelled() and sender.result())
        if not (is_sent and self._body and self._body.at_eof()):
            if sender:
                sender.cancel()
            self._protocol.force_close()
            self._protocol.abort()  # close() would wait for an upstream that has stopped reading
        self._connection.release()


class _Protocol(ResponseHandler):
    def is_connected(self) -> bool:
        # The pool asks before reuse. What came while the connection was idle must not answer the next caller.
        return super().is_connected() and not self._buffer

    def resume_reading(self, resume_parser: bool = True) -> None:
        # aiohttp calls this after every read, and each call runs the parser again.
        if self._reading_paused:
            super().resume_reading(resume_parser)

    def connection_lost(self, exc: BaseException | None) -> None:
        # aiohttp would wait for ever after a bad chunk, and take a reset for the end of an unframed body.
        if self._payload and not self._payload.is_eof() and (exc or self.exception()):
            self._payload.set_exception(aiohttp.ClientPayloadError())
        super().connection_lost(exc)


def _name_origin(url: httpx.URL) -> tuple[str, bytes, int | None]:
    return url.scheme, url.raw_host, url.port


def _translate(fault: Exception) -> httpx.TransportError:
    match fault:
        case TimeoutError():
            return httpx.ConnectTimeout("no connection in time")
        case aiohttp.ClientConnectorCertificateError():
            why = getattr(fault.certificate_error, "verify_message", "not trusted")
            return httpx.ConnectError(f"its TLS certificate was refused ({why}); see SSL_CERT_FILE")
        case aiohttp.ClientSSLError():
            return httpx.ConnectError("the TLS handshake failed")
        case aiohttp.ClientConnectorDNSError():
            return httpx.ConnectError("the host name was not found")
        case aiohttp.ClientHttpProxyError():
            return httpx.ProxyError(f"the proxy answered {fault.status}")
        case aiohttp.ClientConnectorError():
            peer = " to the proxy" if isinstance(fault, aiohttp.ClientProxyConnectionError) else ""
            return httpx.ConnectError(f"no connection{peer} ({os.strerror(fault.errno or 0)})")
        case aiohttp.ClientResponseError() | HttpProcessingError():
            return httpx.RemoteProtocolError("it sent broken HTTP")
    return httpx.ReadError(f"the connection ended before an answer ({type(fault).__name__})")
