"""httpx's transport interface over aiohttp's connection pool, which holds up under concurrency.

Nothing is added, remembered, followed or decompressed. aiohttp's exceptions can hold the
request's headers, so they leave here as httpx errors whose text is safe to show.
"""

import asyncio
import math
import os
import ssl
from collections.abc import AsyncIterator, Mapping
from functools import partial

import aiohttp
import httpx
from aiohttp.client_proto import ResponseHandler
from aiohttp.http_exceptions import HttpProcessingError
from aiohttp.http_parser import RawResponseMessage
from yarl import URL

CONNECT_SECONDS = 10
IDLE_SECONDS = 4  # uvicorn-based upstreams close at 5, and a POST that meets the close can't be retried
HEADER_BYTES = 64 * 1024

_FAULTS = (aiohttp.ClientError, HttpProcessingError, OSError)


class AiohttpTransport(httpx.AsyncBaseTransport):
    """Use it as an async context manager. `proxies` maps an upstream's origin to its proxy."""

    def __init__(self, tls: ssl.SSLContext | None, proxies: Mapping[str, str]) -> None:
        self._tls = tls
        self._proxies = {origin: URL(proxy) for origin, proxy in proxies.items()}

    async def __aenter__(self) -> "AiohttpTransport":
        connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=IDLE_SECONDS, ssl=self._tls or True)
        connector._factory = partial(_UpstreamConnection, asyncio.get_running_loop())  # type: ignore[assignment]
        self._session = aiohttp.ClientSession(
            connector=connector,
            timeout=aiohttp.ClientTimeout(connect=CONNECT_SECONDS, ceil_threshold=math.inf),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("accept", "accept-encoding", "content-type", "user-agent"),
            auto_decompress=False,
            max_line_size=HEADER_BYTES,
            max_field_size=HEADER_BYTES,
            max_headers=1024,
        )
        return self

    async def aclose(self) -> None:
        await self._session.close()

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        origin = f"{request.url.scheme}://{request.url.netloc.decode()}"
        headers = []
        for name, value in request.headers.raw:
            try:
                headers.append((name.decode(), value.decode()))
            except UnicodeDecodeError:
                # aiohttp would drop the offending bytes in silence.
                raise httpx.LocalProtocolError(f"the value of {name.decode()} is not UTF-8") from None
        try:
            response = await self._session.request(
                request.method,
                URL(origin + request.extensions["target"].decode(), encoded=True),
                headers=headers,
                data=None if isinstance(request.stream, httpx.ByteStream) else request.stream,
                proxy=self._proxies.get(origin),
                allow_redirects=False,
            )
        except _FAULTS as fault:
            raise _translate(fault) from None
        return httpx.Response(response.status, headers=response.raw_headers, stream=_Body(response))


class _UpstreamConnection(ResponseHandler):
    def feed_data(self, data: tuple[RawResponseMessage, aiohttp.StreamReader], size: int = 0) -> None:
        head = data[0]
        # llama.cpp closes after each stream without saying so, and the next POST would meet the close.
        if head.chunked and head.headers.get("server") == "llama.cpp":
            self.force_close()
        super().feed_data(data, size)

    def connection_lost(self, exc: BaseException | None) -> None:
        # aiohttp would wait for ever after a bad chunk, and take a reset for the end of an unframed body.
        if self._payload and not self._payload.is_eof() and (exc or self.exception()):
            self._payload.set_exception(aiohttp.ClientPayloadError())
        super().connection_lost(exc)


class _Body(httpx.AsyncByteStream):
    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self._response = response

    async def __aiter__(self) -> AsyncIterator[bytes]:
        read = self._response.content.readany
        try:
            while chunk := await read():
                yield chunk
        except _FAULTS:
            raise httpx.ReadError("the connection broke in the middle of the response") from None

    async def aclose(self) -> None:
        # A connection whose response was read to its end is already back in the pool.
        self._response.close()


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
