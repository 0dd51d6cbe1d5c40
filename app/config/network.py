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
    """Return the proxy that the environment sets for `url`, or None. Raises SetupError if it is invalid."""
    target = httpx.URL(url)
    variables = {name: value.strip() for name, value in getproxies_environment().items()}
    name = target.scheme if variables.get(target.scheme) else "all"
    proxy = variables.get(name)
    exemptions = re.findall(r"[^,\s]+", variables.get("no", "").lower())
    if not proxy or any(_is_exempt(target, exemption) for exemption in exemptions):
        return None
    if "://" not in proxy:
        proxy = f"http://{proxy}"
    with suppress(httpx.InvalidURL):
        parsed = httpx.URL(proxy)
        if parsed.scheme in ("http", "https") and parsed.host and (parsed.port or 0) < 65536:
            return parsed
    # The value stays out of the message: it may hold a password.
    raise SetupError(
        f"{name.upper()}_PROXY is not an http:// or https:// URL; change it, or add {target.host} to NO_PROXY"
    )


def load_trusted_certificates() -> ssl.SSLContext:
    """Return a TLS context that trusts SSL_CERT_FILE's authorities, or else the default ones."""
    try:
        return httpx.create_ssl_context()
    except OSError as error:
        raise SetupError(
            f"SSL_CERT_FILE {os.environ.get('SSL_CERT_FILE')!r} can't be loaded: {error}"
        ) from None


def _is_exempt(target: httpx.URL, exemption: str) -> bool:
    """Return whether one entry of NO_PROXY covers `target`.

    An entry is `*`, an address, an address range, a domain, or a host with its port.
    """
    with suppress(ValueError):
        return ip_address(target.host) in ip_network(exemption.strip("[]"), strict=False)
    if exemption in ("*", target.netloc.decode()):
        return True
    with suppress(ValueError):
        ip_address(target.host)
        return False  # an address has no parent domain
    names = (f".{target.host.rstrip('.')}", f".{target.netloc.decode()}")
    return any(name.endswith(f".{exemption.strip('.')}") for name in names)
