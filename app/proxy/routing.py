"""From a request's raw target to the upstream's."""

import re
from functools import lru_cache
from urllib.parse import unquote_to_bytes

import httpx

from .apis import Api
from .failures import Failure, GatewayError

# Some servers also split on a backslash, or ignore what follows a semicolon.
_DOT_SEGMENT = re.compile(rb"[/\\]\.\.?(?:[/\\;]|$)")


class Routes:
    """Takes each API's `base_url` as its SDK does: Anthropic's without `/v1`, OpenAI's with it."""

    def __init__(self, anthropic: str | None, openai: str | None) -> None:
        self._v1_urls = {Api.ANTHROPIC: anthropic and f"{anthropic}/v1", Api.OPENAI: openai}

    def locate(self, api: Api, raw_path: bytes, query: bytes) -> tuple[httpx.URL, bytes]:
        """The URL to call, and its target as it must go on the wire: httpx.URL requotes."""
        return _locate(api, self._v1_urls[api], raw_path, query)


@lru_cache(maxsize=64)  # parsing a URL costs more than all the rest of routing
def _locate(api: Api, v1_url: str | None, raw_path: bytes, query: bytes) -> tuple[httpx.URL, bytes]:
    if _DOT_SEGMENT.search(unquote_to_bytes(raw_path)):
        raise GatewayError(Failure.BAD_REQUEST, "its path has a dot segment")
    if not raw_path.startswith(b"/v1/") or raw_path.startswith(b"/v1/v1/"):
        hint = "an Anthropic SDK's base_url is the gateway's address alone, and an OpenAI SDK's adds /v1"
        raise GatewayError(Failure.NOT_FOUND, hint)
    if v1_url is None:
        raise GatewayError(Failure.NOT_FOUND, f"start the gateway with --{api}-upstream or --upstream")
    rest = raw_path.removeprefix(b"/v1") + (b"?" + query if query else b"")
    try:
        url = httpx.URL(v1_url + rest.decode())
    except (httpx.InvalidURL, UnicodeDecodeError):
        raise GatewayError(Failure.BAD_REQUEST, "its target is not a valid URL") from None
    return url, httpx.URL(v1_url).raw_path.rstrip(b"/") + rest
