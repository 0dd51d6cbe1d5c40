"""The two fields of a request that pick its route."""

from contextlib import suppress
from typing import NamedTuple

from .buckets import Unreadable
from .documents import has_member, read_members, read_string, skim_members


class Requested(NamedTuple):
    model: str | None = None
    thinking: bool = False


def read_request(body: bytes) -> Requested:
    """What `body` asks for. A compressed or broken body names no model; the upstream judges it."""
    try:
        request = skim_members(body, "the request")
    except Unreadable:
        return Requested()
    thinks = has_member(request, "thinking")
    if thinks:
        with suppress(Unreadable):
            thinks = read_string(read_members(request["thinking"], "thinking"), "type") != "disabled"
    return Requested(read_string(request, "model"), thinks)
