"""One upstream: its URL, its connections and its shapes."""

import re
from functools import lru_cache
from urllib.parse import unquote_to_bytes

import httpx
from msgspec import Struct

from ..shapes.registry import Registry
from ..usage.verdicts import Mode
from .failures import Failure, GatewayError

# Some servers also split on a backslash, or ignore what follows a semicolon.
_DOT_SEGMENT = re.compile(rb"[/\\]\.\.?(?:[/\\;]|$)")


class Upstream:
    def __init__(self, v1_url: str, transport: httpx.AsyncBaseTransport, shapes: Registry) -> None:
        """`v1_url` is what the gateway's own `/v1` stands for."""
        self.url = v1_url.removesuffix("/v1")  # its name in records
        self.transport, self.shapes = transport, shapes
        self._v1_url = httpx.URL(v1_url)
        self._v1_path = self._v1_url.raw_path.rstrip(b"/")
        self.host = self._v1_url.netloc
        self._own_location = re.compile(
            rb"(?i:https?://%s|(?!//))%s(?=[/?]|$)" % (re.escape(self.host), re.escape(self._v1_path))
        )
        # Parsing a URL costs more than all the rest of routing.
        self.locate = lru_cache(maxsize=64)(self._locate)

    def map_location(self, location: bytes) -> bytes:
        """A redirect to the upstream itself would lead the client past the gateway and its ledger."""
        found = self._own_location.match(location)
        return b"/v1" + location[found.end() :] if found else location

    def _locate(self, raw_path: bytes, query: bytes) -> tuple[httpx.URL, bytes]:
        """The URL to call, and its target as it must go on the wire: httpx.URL requotes."""
        target = self._v1_path + raw_path.removeprefix(b"/v1") + (b"?" + query if query else b"")
        try:
            return self._v1_url.copy_with(raw_path=target), target
        except (httpx.InvalidURL, UnicodeDecodeError):
            raise GatewayError(Failure.BAD_REQUEST, "its target is not a valid URL") from None


class Answer(Struct, frozen=True, gc=False):
    """The head of an upstream's response."""

    upstream: Upstream
    status: int
    mode: Mode | None
    headers: dict[bytes, bytes]


@lru_cache(maxsize=64)
def check_path(raw_path: bytes) -> None:
    if _DOT_SEGMENT.search(unquote_to_bytes(raw_path)):
        raise GatewayError(Failure.BAD_REQUEST, "its path has a dot segment")
    if not raw_path.startswith(b"/v1/") or raw_path.startswith(b"/v1/v1/"):
        hint = "an Anthropic SDK's base_url is the gateway's address alone, and an OpenAI SDK's adds /v1"
        raise GatewayError(Failure.NOT_FOUND, hint)
