"""Tells which Messages event a piece of a stream is, without parsing those that carry content."""

import re
from typing import NamedTuple

from .buckets import Unreadable
from .documents import DECODE_LIMIT, Members, read_members, read_string
from .sse import read_event

START, DELTA, STOP, ERROR = "message_start", "message_delta", "message_stop", "error"
BLOCK_START = "content_block_start"

_find_kind = re.compile(rb'(?:^|[\r\n])event: ?(\w+)[\r\n]|data: ?\{\s*"type"\s*:\s*"(\w+)"').search
# The end of a kind that is read, as a name or as a type, or an escape that could spell one.
_find_read_kind = re.compile(rb'(?:_start|message_delta|message_stop|error)["\r\n]|\\u00[5-7]').search
_BACKSLASH = ord("\\")


class Event(NamedTuple):
    kind: str | None
    data: Members | None  # None if it is too large, or if clients might not all read it as the gateway would
    is_named: bool


def may_matter(data: bytes) -> bool:
    """False only for content. It runs on every chunk, so it spares itself the calls of `contains`."""
    has_word = (
        data.rfind(b"message_") >= 0
        or data.rfind(b"error") >= 0
        or data.rfind(b"block_start") >= 0
        or (_BACKSLASH in data and data.rfind(b"\\u00") >= 0)
    )
    # The pattern is slower. It lets content pass that only mentions a word, as code often does.
    return has_word and _find_read_kind(data) is not None


def identify(event: bytes) -> Event:
    raw_name, raw_data = read_event(event)
    name = None if raw_name in (b"", b"message") else raw_name.decode(errors="replace")
    try:
        data = read_members(raw_data, "the event") if len(event) <= DECODE_LIMIT else None
    except Unreadable:
        data = None
    if data is None:
        kind = guess_kind(event) or name
    else:
        kind = (read_string(data["type"]) or "") if "type" in data else name
    if name and name != kind:
        # Some clients go by the name and some by the type.
        return Event(kind if kind in (START, DELTA) else name, None, True)
    return Event(kind, data, name is not None)


def guess_kind(event: bytes) -> str | None:
    """For an event that can't be parsed here, though a client's parser may take it."""
    for kind in (START, DELTA):
        if f'"{kind}"'.encode() in event:
            return kind
    found = _find_kind(event, 0, 1024)
    return (found[1] or found[2]).decode() if found else None
