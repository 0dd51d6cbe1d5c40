"""The proxy and the trusted certificates that the environment asks for. The variables work as in curl."""

import os
import re
import ssl
from contextlib import suppress
from ipaddress import ip_address, ip_network
from urllib.request import getproxies_environment

import httpx

from .errors import SetupError


def find_proxy(url: str) -> httpx.URL | None:
    target = httpx.URL(url)
    variables = {name: value.strip() for name, value in getproxies_environment().items()}
    name = target.scheme if variables.get(target.scheme) else "all"
    proxy = variables.get(name)
    exemptions = re.findall(r"[^,\s]+", variables.get("no", "").lower())
    if not proxy or any(_is_exempt(target, exemption) for exemption in exemptions):
        return None
    with suppress(httpx.InvalidURL):
        parsed = httpx.URL(proxy if "://" in proxy else f"http://{proxy}")
        if parsed.scheme in ("http", "https") and parsed.host and (parsed.port or 0) < 65536:
            return parsed
    # The value stays out of the message: it may hold a password.
    raise SetupError(
        f"{name.upper()}_PROXY is not an http:// or https:// URL; change it, or add {target.host} to NO_PROXY"
    )


def load_trusted_certificates() -> ssl.SSLContext:
    try:
        return httpx.create_ssl_context()
    except OSError as error:
        raise SetupError(
            f"SSL_CERT_FILE {os.environ.get('SSL_CERT_FILE')!r} can't be loaded: {error}"
        ) from None


def _is_exempt(target: httpx.URL, exemption: str) -> bool:
    """An entry of NO_PROXY is `*`, an address, an address range, a domain, or a host with its port."""
    with suppress(ValueError):
        return ip_address(target.host) in ip_network(exemption.strip("[]"), strict=False)
    if exemption in ("*", target.netloc.decode()):
        return True
    with suppress(ValueError):
        ip_address(target.host)
        return False  # an address has no parent domain
    names = (f".{target.host.rstrip('.')}", f".{target.netloc.decode()}")
    return any(name.endswith(f".{exemption.strip('.')}") for name in names)
