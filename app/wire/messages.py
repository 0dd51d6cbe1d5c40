"""The parts of an HTTP message. Headers go into httpx's messages and out without its check of each one."""

from typing import TypeAlias

import httpx

Headers: TypeAlias = list[tuple[bytes, bytes]]  # the names are in lower case


def put_headers(message: httpx.Request | httpx.Response, headers: Headers) -> None:
    message.headers._list = [(name, name, value) for name, value in headers]


def get_headers(message: httpx.Request | httpx.Response) -> Headers:
    return [(name, value) for _, name, value in message.headers._list]


def frame_chunk(data: bytes, *, is_last: bool = False) -> list[bytes]:
    """The pieces that carry `data` in a chunked body: RFC 9112, section 7.1."""
    pieces = [b"%x\r\n" % len(data), data, b"\r\n"] if data else []
    return [*pieces, b"0\r\n\r\n"] if is_last else pieces
