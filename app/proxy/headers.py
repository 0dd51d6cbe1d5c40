"""Which headers cross the gateway. They are byte pairs with lower-case names, repeats kept apart."""

from ..usage.litellm import GetHeader
from ..wire.messages import Headers
from .failures import Failure, GatewayError

# RFC 9110, section 7.6.1. Trailers are not forwarded, so neither is their announcement.
_HOP_BY_HOP = frozenset(
    {
        b"connection",
        b"http2-settings",
        b"keep-alive",
        b"proxy-authenticate",
        b"proxy-authorization",
        b"proxy-connection",
        b"te",
        b"trailer",
        b"transfer-encoding",
        b"upgrade",
    }
)
_NOT_FOR_UPSTREAM = _HOP_BY_HOP | {b"content-length", b"expect", b"host"}
_NOT_FOR_READ_UPSTREAM = _NOT_FOR_UPSTREAM | {b"accept-encoding"}

WEBSOCKET_UPGRADE = [(b"connection", b"Upgrade"), (b"upgrade", b"websocket")]
WEBSOCKET_EXTENSIONS = frozenset({b"sec-websocket-extensions"})

# These describe the upstream's exact bytes, so a rewritten body loses them.
BODY_HEADERS = frozenset(
    {b"content-digest", b"content-length", b"content-md5", b"digest", b"etag", b"repr-digest"}
)

# Deleting these leaves only what is invalid, and is quicker than searching with a pattern.
_NAME_BYTES = b"!#$%&'*+.^_`|~-0123456789abcdefghijklmnopqrstuvwxyz"
_VALUE_BYTES = bytes([0x09, *range(0x20, 0x7F), *range(0x80, 0x100)])


def index(headers: Headers) -> dict[bytes, bytes]:
    """Return the headers by name. A repeated header's values are joined (RFC 9110, section 5.3)."""
    by_name = dict(headers)
    if len(by_name) < len(headers):
        values: dict[bytes, list[bytes]] = {}
        for name, value in headers:
            values.setdefault(name, []).append(value)
        return {name: b", ".join(repeats) for name, repeats in values.items()}
    return by_name


def decode(by_name: dict[bytes, bytes], name: bytes) -> str | None:
    """Return a header's value as stripped text, or None if it is missing."""
    value = by_name.get(name)
    return None if value is None else value.strip().decode(errors="replace")


def make_getter(by_name: dict[bytes, bytes]) -> GetHeader:
    """Return a function that looks a header up by its name as text."""
    return lambda name: decode(by_name, name.encode())


def for_upstream(headers: Headers, by_name: dict[bytes, bytes], *, reads_usage: bool) -> Headers:
    """Return the request headers to forward. With `reads_usage`, also ask for an uncompressed response."""
    if not reads_usage:
        return without(headers, _add_connection_named(_NOT_FOR_UPSTREAM, by_name))
    kept = without(headers, _add_connection_named(_NOT_FOR_READ_UPSTREAM, by_name))
    return [*kept, (b"accept-encoding", b"identity")]


def for_client(status: int, headers: Headers, by_name: dict[bytes, bytes]) -> Headers:
    """Return the response headers to forward. Raises GatewayError if they or the status are invalid HTTP."""
    coding = by_name.get(b"transfer-encoding", b"chunked").lower()
    if (
        not 200 <= status <= 599
        or coding not in (b"chunked", b"identity")
        or b"".join(by_name).translate(None, _NAME_BYTES)
        or b"".join(by_name.values()).translate(None, _VALUE_BYTES)
    ):
        raise GatewayError(Failure.UPSTREAM_FAILED, "it sent a status or header that can't be forwarded")
    dropped = _add_connection_named(_HOP_BY_HOP, by_name)
    if status in (204, 304) or b"transfer-encoding" in by_name:
        dropped |= {b"content-length"}
    return without(headers, dropped)


def for_client_interim(headers: Headers) -> Headers:
    """Return the headers of a 1xx response to forward. Like a 204, it has no body."""
    return for_client(204, headers, index(headers))


def names_websocket(by_name: dict[bytes, bytes]) -> bool:
    """Return whether the Upgrade header names WebSocket."""
    return b"websocket" in by_name.get(b"upgrade", b"").lower()


def without(headers: Headers, names: frozenset[bytes]) -> Headers:
    return [header for header in headers if header[0] not in names]


def _add_connection_named(names: frozenset[bytes], by_name: dict[bytes, bytes]) -> frozenset[bytes]:
    """Return `names` plus the headers that the Connection header declares to be hop-by-hop."""
    connection = by_name.get(b"connection", b"keep-alive")
    if connection == b"keep-alive":
        return names
    return names.union(token.strip() for token in connection.lower().split(b","))
