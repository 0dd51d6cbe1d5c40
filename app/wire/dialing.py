"""Opens a connection to an upstream: directly or through a proxy, with or without TLS."""

import asyncio
import base64
import os
import socket
import ssl

import httpx
from aiohappyeyeballs import AddrInfoType, start_connection

from ..config.urls import DEFAULT_PORTS
from .connection import UpstreamConnection

CONNECT_SECONDS = 10
NEXT_ADDRESS_SECONDS = 0.25  # RFC 8305
# A model may think in silence for an hour. These probes keep a NAT's entry alive, and find a dead peer.
KEEP_ALIVE = {"TCP_KEEPIDLE": 60, "TCP_KEEPINTVL": 15, "TCP_KEEPCNT": 4}


async def dial(url: httpx.URL, proxy: httpx.URL | None, tls: ssl.SSLContext | None) -> UpstreamConnection:
    """Return a new connection to `url`, through `proxy` if given. Its httpx errors are safe to show."""
    peer = " to the proxy" if proxy else ""
    try:
        async with asyncio.timeout(CONNECT_SECONDS):
            connection = await _connect(proxy or url, tls)
            try:
                return await _tunnel(connection, url, proxy, tls) if proxy and _is_secure(url) else connection
            except BaseException:
                connection.abort()
                raise
    except TimeoutError:
        raise httpx.ConnectTimeout("no connection in time") from None
    except ssl.SSLCertVerificationError as error:
        why = error.verify_message
        raise httpx.ConnectError(f"its TLS certificate was refused ({why}); see SSL_CERT_FILE") from None
    except ssl.SSLError:
        raise httpx.ConnectError("the TLS handshake failed") from None
    except (socket.gaierror, UnicodeError):
        raise httpx.ConnectError("the host name was not found") from None
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else "it was closed or refused"
        raise httpx.ConnectError(f"no connection{peer} ({cause})") from None


def format_proxy_login(proxy: httpx.URL) -> bytes:
    """Return the Proxy-Authorization header line, or b"" if the proxy's URL has no user name."""
    login = base64.b64encode(f"{proxy.username}:{proxy.password}".encode())
    return b"proxy-authorization: Basic %s\r\n" % login if proxy.username else b""


async def _connect(url: httpx.URL, tls: ssl.SSLContext | None) -> UpstreamConnection:
    """Open a TCP connection to the URL's host, with TLS if it is https."""
    loop = asyncio.get_running_loop()
    host = url.raw_host.decode()
    addresses = await loop.getaddrinfo(host, url.port or DEFAULT_PORTS[url.scheme], type=socket.SOCK_STREAM)
    plain = await start_connection(
        addresses, happy_eyeballs_delay=NEXT_ADDRESS_SECONDS, socket_factory=_create_socket
    )
    if _is_secure(url):
        _, connection = await loop.create_connection(
            UpstreamConnection, sock=plain, ssl=tls, server_hostname=host
        )
    else:
        _, connection = await loop.create_connection(UpstreamConnection, sock=plain)
    return connection


async def _tunnel(
    to_proxy: UpstreamConnection, url: httpx.URL, proxy: httpx.URL, tls: ssl.SSLContext | None
) -> UpstreamConnection:
    """Ask the proxy for a CONNECT tunnel to `url`, and return a TLS connection through it."""
    authority = url.netloc if url.port else url.netloc + b":443"
    head = b"CONNECT %s HTTP/1.1\r\nhost: %s\r\n%s\r\n" % (authority, authority, format_proxy_login(proxy))
    to_proxy.begin(head, expects_body=False)
    try:
        await to_proxy.read_head()
    except httpx.TransportError:
        raise httpx.ProxyError("the proxy gave no answer") from None
    if to_proxy.status != 200:
        raise httpx.ProxyError(f"the proxy answered {to_proxy.status}")
    assert tls
    connection = UpstreamConnection()
    loop = asyncio.get_running_loop()
    secure = await loop.start_tls(to_proxy.transport, connection, tls, server_hostname=url.raw_host.decode())
    assert secure
    connection.connection_made(secure)
    return connection


def _create_socket(address: AddrInfoType) -> socket.socket:
    """Return a socket for this address, with TCP keep-alive on."""
    created = socket.socket(*address[:3])
    created.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in KEEP_ALIVE.items():
        if hasattr(socket, name):
            created.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    return created


def _is_secure(url: httpx.URL) -> bool:
    return url.scheme == "https"
