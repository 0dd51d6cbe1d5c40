"""Reads JSON objects one level at a time, so that untouched values keep their bytes.

It accepts all that the JSON writers of Python and JavaScript emit, including lone surrogates (half an emoji),
NaN and Infinity.
"""

import json
import re
from collections.abc import Callable
from hashlib import sha256
from typing import Any, TypeAlias, TypeVar

import msgspec
from msgspec import Raw

from .buckets import Unreadable, Usage

# The most that is held of one request, one JSON response or one event.
SIZE_LIMIT = 64 * 1024 * 1024
# The most that is turned into Python objects, which can take fifty times the memory of their text.
DECODE_LIMIT = 1024 * 1024
NAME_LIMIT = 256
ID_LIMIT = 1024
STRING_LIMIT = 16 * 1024  # the strings that are read are names and ids, and an open request keeps them

Document: TypeAlias = bytes | bytearray | Raw
Members: TypeAlias = dict[str, Any]
# Returns whether a body of this many bytes may be held in memory, and may reserve the memory.
Room: TypeAlias = Callable[[int], bool]
Decoded = TypeVar("Decoded")

ABSENT = Raw()
NULL = Raw(b"null")

_MEMBERS = msgspec.json.Decoder(dict[str, Raw])
_VALUE = msgspec.json.Decoder()
_STRING = msgspec.json.Decoder(str | None)
# What msgspec refuses, each with valid JSON of the same length.
_MASKS = ((b"\\ud", b"\\u0"), (b"\\uD", b"\\u0"), (b"NaN", b"100"), (b"Infinity", b"10000000"))
_MASKED_KEY = re.compile("100|[\u0800-\u0fff]")

encode = msgspec.json.encode


def fits_size_limit(size: int) -> bool:
    return size <= SIZE_LIMIT


def read_fields(decoder: msgspec.json.Decoder[Decoded], document: Document, what: str) -> Decoded:
    """Decode JSON with `decoder`, whose type has only Raw leaves. Members that it omits cost no memory.

    Raises Unreadable, with `what` as the document's name in the message.
    """
    # msgspec's own messages stay out of the reason: they can quote the document.
    try:
        try:
            return decoder.decode(document)
        except msgspec.ValidationError:
            raise
        except msgspec.DecodeError:
            return _decode_masked(decoder, document)
    except RecursionError:
        raise Unreadable(f"{what} is nested too deeply") from None
    except ValueError:
        raise Unreadable(f"{what} is not a valid JSON object") from None


def read_members(document: Document, what: str) -> Members:
    """Return a JSON object's keys in order, each with the raw bytes of its value. Raises Unreadable."""
    return read_fields(_MEMBERS, document, what)


def read_value(value: Raw) -> Any:
    """Decode a raw JSON value. Return None if it is absent, unreadable or over DECODE_LIMIT."""
    if not 0 < len(value) <= DECODE_LIMIT:
        return None
    try:
        return _VALUE.decode(value)
    except (ValueError, RecursionError):
        pass
    try:
        return json.loads(bytes(value))
    except (ValueError, RecursionError):
        return None


def read_object(value: Raw) -> dict[str, Any]:
    """Decode a raw JSON object. Return an empty dict for any other value."""
    members = read_value(value)
    return members if isinstance(members, dict) else {}


def read_string(value: Raw) -> str | None:
    """Decode a raw JSON string. Return None for any other value, or for one over STRING_LIMIT."""
    try:
        return _STRING.decode(value) if 0 < len(value) <= STRING_LIMIT else None
    except ValueError:
        text = read_value(value)
        return text if isinstance(text, str) else None


def read_usage(value: Raw) -> Usage:
    """Decode a raw `usage` object. Raises Unreadable if it is missing, too large or not an object."""
    usage = read_value(value)
    if not isinstance(usage, dict):
        if is_set(value):
            raise Unreadable("usage is not a JSON object of at most 1 MiB")
        raise Unreadable("there is no usage")
    return usage


def get_text(members: Any, key: str) -> str | None:
    """Return `members[key]` if it is a short printable string, such as a model's name, and else None."""
    value = members.get(key) if isinstance(members, dict) else None
    return value if isinstance(value, str) and len(value) <= NAME_LIMIT and value.isprintable() else None


def shorten(text: str, limit: int) -> str:
    """Return text of at most `limit` characters, with no half emoji, which can't be stored as UTF-8.

    A text that is cut ends in a digest of the whole, so that two texts with the same start stay different.
    """
    if len(text) > limit:
        ending = "~" + sha256(text.encode(errors="surrogatepass")).hexdigest()[:32]
        text = text[: limit - len(ending)] + ending
    return text if text.isascii() else text.encode(errors="replace").decode()


def shorten_id(text: str) -> str:
    """Return an id as records keep it. Real ids stay whole, so a printed one still works in a URL."""
    if len(text) <= ID_LIMIT and text.isascii():
        return text
    # PostgreSQL can't index 1,024 characters of four bytes each.
    limit = ID_LIMIT if text.isascii() else NAME_LIMIT
    return shorten(text, limit)


def contains(document: bytes | bytearray, word: bytes) -> bool:
    """Return whether `word` is in `document`. Searching backwards is several times quicker than `in`."""
    return document.rfind(word) >= 0


def is_set(value: Raw) -> bool:
    """Return whether a raw JSON value is present and not null."""
    return len(value) > 0 and value != NULL


def replace_usage(parent: Members, values: Usage, drop: tuple[str, ...] = ()) -> Members:
    """Return a copy of `parent` with `values` set in its usage, and the other keys in `drop` removed."""
    usage = read_members(parent["usage"], "usage") if is_set(parent.get("usage", ABSENT)) else {}
    for key in drop:
        if key not in values:
            usage.pop(key, None)
    return parent | {"usage": usage | values}


def _decode_masked(decoder: msgspec.json.Decoder[Decoded], document: Document) -> Decoded:
    """Decode JSON with lone surrogates, NaN or Infinity, by hiding those from msgspec while it parses."""
    masked = bytearray(document)
    for refused, mask in _MASKS:
        if refused in masked:
            masked = masked.replace(refused, mask)
    decoded = decoder.decode(masked)
    changed_keys = (key for key in decoded if _MASKED_KEY.search(key)) if isinstance(decoded, dict) else ()
    if any(changed_keys):
        raise ValueError("a mask may have changed a key")
    # A Raw is a view of the buffer, so this gives every value its own bytes back.
    memoryview(masked)[:] = memoryview(document)
    return decoded
