"""The parts of an HTTP message. Headers go into httpx's messages and out without its check of each one."""

from typing import TypeAlias

import httpx

Headers: TypeAlias = list[tuple[bytes, bytes]]  # the names are in lower case


def build_request(
    method: str, url: httpx.URL, target: bytes, headers: Headers, body: httpx.AsyncByteStream
) -> httpx.Request:
    """`target` goes on the wire in place of the URL's own path and query, which httpx requotes."""
    request = httpx.Request.__new__(httpx.Request)  # its __init__ would copy the URL
    request.method, request.url, request.stream, request.extensions = method, url, body, {"target": target}
    request.headers = _wrap(headers)
    return request


def build_response(status: int, headers: Headers, body: httpx.AsyncByteStream) -> httpx.Response:
    return httpx.Response(status, headers=_wrap(headers), stream=body)


def get_headers(message: httpx.Request | httpx.Response) -> Headers:
    return [(name, value) for _, name, value in message.headers._list]


def frame_chunk(data: bytes, *, is_last: bool = False) -> list[bytes]:
    """The pieces that carry `data` in a chunked body: RFC 9112, section 7.1."""
    pieces = [b"%x\r\n" % len(data), data, b"\r\n"] if data else []
    return [*pieces, b"0\r\n\r\n"] if is_last else pieces


def _wrap(headers: Headers) -> httpx.Headers:
    wrapped = httpx.Headers.__new__(httpx.Headers)
    wrapped._list, wrapped._encoding = [(name, name, value) for name, value in headers], None
    return wrapped
