"""Builds httpx requests and responses from raw header pairs, without httpx's check of each header."""

from collections.abc import Callable
from functools import cached_property
from typing import TypeAlias

import httpx
from typing_extensions import override

Headers: TypeAlias = list[tuple[bytes, bytes]]  # the names are in lower case
# Gets the status and the headers of each interim response, such as 102 Processing.
InterimHandler: TypeAlias = Callable[[int, Headers], None]
ON_INTERIM = "on_interim"  # its key in a request's extensions


class _Pairs(httpx.Headers):
    """Raw header pairs that are converted to httpx's own form only if httpx reads them."""

    _encoding = None

    def __init__(self, pairs: Headers) -> None:
        self.pairs = pairs

    @cached_property
    @override
    def _list(self) -> list[tuple[bytes, bytes, bytes]]:  # type: ignore[override]
        return [(name, name, value) for name, value in self.pairs]


def build_request(
    method: str, url: httpx.URL, target: bytes, headers: Headers, body: httpx.AsyncByteStream
) -> httpx.Request:
    """Return an httpx request. `target` replaces the URL's path and query, which httpx would requote."""
    request = httpx.Request.__new__(httpx.Request)  # its __init__ would copy the URL
    request.method = method
    request.url = url
    request.stream = body
    request.extensions = {"target": target}
    request.headers = _Pairs(headers)
    return request


def build_response(status: int, headers: Headers, body: httpx.AsyncByteStream) -> httpx.Response:
    response = httpx.Response(status, stream=body)
    response.headers = _Pairs(headers)
    return response


def get_headers(message: httpx.Request | httpx.Response) -> Headers:
    """Return a message's headers as pairs of bytes, with lower-case names."""
    headers = message.headers
    return headers.pairs if type(headers) is _Pairs else [(name, value) for _, name, value in headers._list]


def frame_chunk(data: bytes, *, is_last: bool = False) -> list[bytes]:
    """Return the pieces that carry `data` in a chunked body: RFC 9112, section 7.1."""
    pieces = [b"%x\r\n" % len(data), data, b"\r\n"] if data else []
    return [*pieces, b"0\r\n\r\n"] if is_last else pieces
