"""One spelling for each base URL, so that flags and shapes can be compared."""

import re
from urllib.parse import urlsplit

DEFAULT_PORTS = {"http": 80, "https": 443}
_V1_PATH = re.compile(r"/v1(/messages|/chat/completions|/responses)?$")


def clean_base_url(url: str) -> str:
    """Return the URL in its one spelling: a lower-case host, no default port and no final slash.

    Raises ValueError for a bad URL. The message never quotes it, since it may hold a secret.
    """
    url = url.strip()
    if "@" in url.partition("//")[2].partition("/")[0]:
        raise ValueError("the URL must not hold a user name or password; callers send their own keys")
    if "?" in url or "#" in url:
        raise ValueError("the URL must not have a query or a fragment")
    if not all("!" <= character <= "~" for character in url):
        raise ValueError("the URL must be ASCII with no spaces")
    try:
        parts = urlsplit(url)
        port = parts.port
    except ValueError:
        raise ValueError("the URL has a bad host or port") from None
    if parts.scheme not in DEFAULT_PORTS or not parts.hostname:
        raise ValueError("the URL must start with http:// or https:// and name a host")
    host = f"[{parts.hostname}]" if ":" in parts.hostname else parts.hostname
    if port not in (None, DEFAULT_PORTS[parts.scheme]):
        host += f":{port}"
    return f"{parts.scheme}://{host}{parts.path.rstrip('/')}"


def clean_root_url(url: str) -> str:
    """Return the URL as `clean_base_url` does, and also without a final `/v1` or endpoint path."""
    scheme, _, rest = clean_base_url(url).partition("://")
    return f"{scheme}://{_V1_PATH.sub('', rest)}"
