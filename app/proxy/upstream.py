"""One upstream: its URL, its connections and its shapes."""

import re
from functools import lru_cache
from urllib.parse import unquote_to_bytes

import httpx
from msgspec import Struct

from ..shapes.registry import Registry
from ..usage.litellm import DeploymentList
from ..usage.verdicts import Mode
from .failures import Failure, GatewayError

# Some servers also split on a backslash, or ignore what follows a semicolon.
_DOT_SEGMENT = re.compile(rb"[/\\]\.\.?(?:[/\\;]|$)")
BASE_URL_HINT = "an Anthropic SDK's base_url is the gateway's address alone, and an OpenAI SDK's adds /v1"


class Upstream:
    def __init__(
        self, base_url: str, transport: httpx.AsyncBaseTransport, shapes: Registry, prefix: bytes = b"/v1"
    ) -> None:
        """Set up an upstream that gets the paths under the gateway's `prefix` under its `base_url`."""
        self._prefix = prefix
        self.url = base_url.removesuffix("/v1")  # its name in records
        self.transport = transport
        self.shapes = shapes
        self._base_url = httpx.URL(base_url)
        self._base_path = self._base_url.raw_path.rstrip(b"/")
        self.deployments = DeploymentList()  # LiteLLM's, if the gateway has a key with which to ask
        self.host = self._base_url.netloc
        self._own_location = re.compile(
            rb"(?i:https?://%s|(?!//))%s(?=[/?]|$)" % (re.escape(self.host), re.escape(self._base_path))
        )
        # Parsing a URL costs more than all the rest of routing.
        self.locate = lru_cache(maxsize=64)(self._locate)

    def map_location(self, location: bytes) -> bytes:
        """Rewrite a redirect to the upstream itself into a path on the gateway. Leave others unchanged.

        The client would otherwise bypass the gateway and its ledger.
        """
        found = self._own_location.match(location)
        if not found or location.startswith(b"//", found.end()):  # two slashes would name another host
            return location
        return self._prefix + location[found.end() :] or b"/"

    def _locate(self, raw_path: bytes, query: bytes) -> tuple[httpx.URL, bytes]:
        """Return a request's upstream URL, and its path and query as raw bytes, which httpx requotes."""
        target = self._base_path + raw_path.removeprefix(self._prefix)
        if query:
            target += b"?" + query
        try:
            return self._base_url.copy_with(raw_path=target), target
        except (httpx.InvalidURL, UnicodeDecodeError):
            raise GatewayError(Failure.BAD_REQUEST, "its target is not a valid URL") from None


class ResponseHead(Struct, frozen=True, gc=False):
    """The status and headers of an upstream's response."""

    upstream: Upstream
    status: int
    mode: Mode | None
    headers: dict[bytes, bytes]


@lru_cache(maxsize=64)
def check_path(raw_path: bytes) -> None:
    """Raise GatewayError if the path has a `.` or `..` segment, or starts with /v1/v1/."""
    if _DOT_SEGMENT.search(unquote_to_bytes(raw_path)):
        raise GatewayError(Failure.BAD_REQUEST, "its path has a dot segment")
    if raw_path.startswith(b"/v1/v1/"):
        raise GatewayError(Failure.NOT_FOUND, BASE_URL_HINT)
