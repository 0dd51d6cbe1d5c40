"""Tells which Messages event a piece of a stream is, without parsing those that carry content."""

import re
from typing import NamedTuple

from .buckets import Unreadable
from .documents import DECODE_LIMIT, Members, read_members, read_string
from .sse import read_event

START = "message_start"
DELTA = "message_delta"
STOP = "message_stop"
ERROR = "error"
BLOCK_START = "content_block_start"

_find_kind = re.compile(rb'(?:^|[\r\n])event: ?(\w+)[\r\n]|data: ?\{\s*"type"\s*:\s*"(\w+)"').search
# Matches the end of each event kind that the gateway reads, or a JSON escape that could spell one.
_find_read_kind = re.compile(rb'(?:_start|message_delta|message_stop|error)["\r\n]|\\u00[5-7]').search
_BACKSLASH = ord("\\")


class Event(NamedTuple):
    kind: str | None
    data: Members | None  # None if it is too large, or if clients might not all read it as the gateway would
    is_named: bool


def may_matter(data: bytes) -> bool:
    """Return whether these bytes may hold a Messages event that must be read. False means only content.

    It runs on every chunk, so it calls `rfind` directly, and not through `contains`.
    """
    has_word = (
        data.rfind(b"message_") >= 0
        or data.rfind(b"error") >= 0
        or data.rfind(b"block_start") >= 0
        or (_BACKSLASH in data and data.rfind(b"\\u00") >= 0)
    )
    # The pattern is slower. It lets content pass that only mentions a word, as code often does.
    return has_word and _find_read_kind(data) is not None


def identify(event: bytes) -> Event:
    """Parse a server-sent event into its kind, its JSON members and whether it has an `event:` line."""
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
        if kind in (START, DELTA):
            return Event(kind, None, True)
        return Event(name, None, True)
    return Event(kind, data, name is not None)


def guess_kind(event: bytes) -> str | None:
    """Return an event's kind by searching its bytes. It is for events that only a client might parse."""
    for kind in (START, DELTA):
        if f'"{kind}"'.encode() in event:
            return kind
    found = _find_kind(event, 0, 1024)
    return (found[1] or found[2]).decode() if found else None
