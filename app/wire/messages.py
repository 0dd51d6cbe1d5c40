"""Puts headers into httpx's messages and takes them out, without its checks of each name and value."""

from typing import TypeAlias

import httpx

Headers: TypeAlias = list[tuple[bytes, bytes]]  # the names are in lower case


def put_headers(message: httpx.Request | httpx.Response, headers: Headers) -> None:
    message.headers._list = [(name, name, value) for name, value in headers]


def get_headers(message: httpx.Request | httpx.Response) -> Headers:
    return [(name, value) for _, name, value in message.headers._list]
