"""The two fields of a request that pick its route."""

from typing import NamedTuple

from .buckets import Unreadable
from .documents import has_member, read_members, read_string


class Requested(NamedTuple):
    model: str | None = None
    thinking: bool = False


def read_request(body: bytes) -> Requested:
    """What `body` asks for. A compressed or broken body names no model; the upstream judges it."""
    try:
        request = read_members(body, "the request")
        thinking = read_members(request["thinking"], "thinking") if has_member(request, "thinking") else None
    except Unreadable:
        return Requested()
    thinks = thinking is not None and read_string(thinking, "type") != "disabled"
    return Requested(read_string(request, "model"), thinks)
