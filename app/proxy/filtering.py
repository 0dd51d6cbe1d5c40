"""Picks the filter for a response, from the kind of its request, its status and its headers."""

from ..usage.charges import FREE, NOTHING_REPORTED, Bill, Caveat, Certainty
from ..usage.documents import Room
from ..usage.filters import BodyFilter, Unread, Untyped
from ..usage.openai import OpenAIJsonFilter, OpenAIStreamFilter
from ..usage.verdicts import Mode, Outcome, Verdict
from .apis import RequestKind, choose_outcome

_UNCOUNTED = Bill(Certainty.UNKNOWN, Caveat.UNREAD_ENDPOINT)


def leave_unread(
    kind: RequestKind, status: int, mode: Mode | None, headers: dict[bytes, bytes]
) -> Unread | None:
    """The filter for a response whose body says nothing of its cost. None if the body must be read."""
    bill = FREE if status >= 300 or kind in (RequestKind.FREE, RequestKind.FETCH) else NOTHING_REPORTED
    if kind in (RequestKind.FREE, RequestKind.UNCOUNTED):
        return Unread(Verdict(Outcome.PASSTHROUGH), FREE if bill is FREE else _UNCOUNTED)
    if status != 200:
        outcome, reason = Outcome.ERROR, f"the upstream answered {status}"
    elif headers.get(b"content-encoding", b"").strip().lower() not in (b"", b"identity"):
        outcome, reason = Outcome.UNREADABLE, "the body is compressed"
    elif mode is None and kind is RequestKind.MESSAGE:
        outcome, reason = Outcome.UNREADABLE, "the body is not JSON or an event stream"
    else:
        return None
    return Unread(Verdict(choose_outcome(kind, outcome), reason), bill)


def filter_openai(kind: RequestKind, mode: Mode | None, has_room: Room, *, hides_usage: bool) -> BodyFilter:
    is_fetched = kind is RequestKind.FETCH
    if mode == "stream":
        return OpenAIStreamFilter(has_room=has_room, is_fetched=is_fetched, hides_usage=hides_usage)
    if mode == "json":
        return OpenAIJsonFilter(
            has_room=has_room, is_fetched=is_fetched, has_output=kind is not RequestKind.EMBEDDING
        )
    return Untyped(lambda found: filter_openai(kind, found, has_room, hides_usage=hides_usage))
