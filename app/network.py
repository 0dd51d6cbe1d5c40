"""The proxy and the trusted certificates that the environment asks for."""

import os
import ssl
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import httpx

from .errors import CommandError


def find_proxy(url: str) -> str | None:
    parts = urlsplit(url)
    proxy = getproxies().get(parts.scheme, "").strip()
    if not proxy or proxy_bypass(parts.netloc):
        return None
    if "://" not in proxy:
        proxy = f"http://{proxy}"
    try:
        parsed = httpx.URL(proxy)
        if parsed.scheme in ("http", "https") and parsed.host and (parsed.port or 0) < 65536:
            return proxy
    except httpx.InvalidURL:
        pass
    # The value stays out of the message: it may hold a password.
    raise CommandError(f"{parts.scheme.upper()}_PROXY is not an http:// or https:// URL")


def load_trusted_certificates() -> ssl.SSLContext:
    try:
        return httpx.create_ssl_context()
    except OSError as error:
        raise CommandError(
            f"SSL_CERT_FILE {os.environ.get('SSL_CERT_FILE')!r} can't be loaded: {error}"
        ) from None
