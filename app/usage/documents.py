"""JSON objects read one level at a time, so that untouched values keep their bytes."""

import re
from typing import Any, TypeAlias, TypeVar

import msgspec

from .buckets import Unreadable, Usage

# The most that is held of one request, one JSON response or one event.
SIZE_LIMIT = 64 * 1024 * 1024

Members: TypeAlias = dict[str, Any]
Decoded = TypeVar("Decoded")

_MEMBERS = msgspec.json.Decoder(dict[str, msgspec.Raw])
_VALUES = msgspec.json.Decoder(dict[str, Any])
_STRING = msgspec.json.Decoder(str)
_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]")

encode = msgspec.json.encode


def read_members(document: bytes | msgspec.Raw, what: str) -> Members:
    """The object's keys in order, each with the bytes of its value."""
    return _decode(_MEMBERS, document, what)


def skim_members(document: bytes, what: str) -> Members:
    """For a copy that is only read. JavaScript sends half an emoji as an escape that msgspec refuses."""
    try:
        return read_members(document, what)
    except Unreadable:
        return read_members(_SURROGATE.sub(rb"\\u00", document), what)


def read_usage(parent: Members) -> Usage:
    if not has_member(parent, "usage"):
        raise Unreadable("there is no usage")
    return _decode(_VALUES, parent["usage"], "usage")


def read_string(parent: Members, key: str) -> str | None:
    try:
        return _STRING.decode(parent[key])
    except (KeyError, ValueError):
        return None


def has_member(parent: Members, key: str) -> bool:
    return key in parent and parent[key] != msgspec.Raw(b"null")


def replace_usage(parent: Members, values: Usage, drop: tuple[str, ...] = ()) -> Members:
    """`parent` with `values` set in its usage, and the other keys of `drop` taken out of it."""
    usage = read_members(parent["usage"], "usage") if has_member(parent, "usage") else {}
    for key in drop:
        if key not in values:
            usage.pop(key, None)
    return parent | {"usage": usage | values}


def _decode(decoder: msgspec.json.Decoder[Decoded], document: bytes | msgspec.Raw, what: str) -> Decoded:
    # msgspec's own messages stay out of the reason: they can quote the document.
    try:
        return decoder.decode(document)
    except RecursionError:
        raise Unreadable(f"{what} is nested too deeply") from None
    except ValueError:
        raise Unreadable(f"{what} is not a valid JSON object") from None
