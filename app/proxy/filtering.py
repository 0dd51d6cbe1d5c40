"""Picks the filter for a response, from the kind of its request, its status and its headers."""

from collections.abc import Callable

from ..usage import compressed
from ..usage.any_api import AnyApiFilter
from ..usage.batches import BatchFilter, BatchResultsFilter
from ..usage.charges import FREE, NOTHING_REPORTED, UNCOUNTED
from ..usage.documents import Room
from ..usage.errors import LOST_ANSWER_STATUSES, MAY_HAVE_WORKED, BadRequestFilter
from ..usage.filters import BodyFilter, Unread, Untyped
from ..usage.openai import OpenAIJsonFilter, OpenAIStreamFilter
from ..usage.verdicts import Mode, Outcome, Verdict
from .apis import COSTS_NOTHING, UNREAD_ANSWERS, RequestKind, choose_outcome, read_stored_id
from .arrival import Arrival
from .upstream import ResponseHead

_NO_OUTCOME = (*UNREAD_ANSWERS, RequestKind.UNKNOWN_PATH)


def choose_filter(
    arrival: Arrival,
    answer: ResponseHead,
    has_room: Room,
    filter_messages: Callable[[Mode], BodyFilter],
    *,
    hides_usage: bool = False,
) -> BodyFilter:
    """Return the filter that reads this response's body, wrapped to decompress it if necessary.

    `filter_messages` makes the filter for a Messages response.
    """
    kind = arrival.kind
    encoding = answer.headers.get(b"content-encoding", b"identity").strip().lower()
    is_plain = encoding in (b"", b"identity")
    can_decode = is_plain or encoding in compressed.ENCODINGS
    if kind is RequestKind.UNKNOWN_PATH and can_decode and _may_be_known_api(answer):
        chosen: BodyFilter = AnyApiFilter(filter_messages, has_room, arrival.record.path)
    elif answer.status >= 300 or kind in _NO_OUTCOME:
        chosen = filter_uncounted(kind, answer.status)
    elif answer.status != 200:
        return _leave_unread(kind, Outcome.ERROR, f"the upstream answered {answer.status}")
    elif not can_decode:
        return _leave_unread(kind, Outcome.UNREADABLE, "the body is compressed")
    elif kind is RequestKind.MESSAGE:
        if answer.mode is None:
            return _leave_unread(kind, Outcome.UNREADABLE, "the body is not JSON or an event stream")
        chosen = filter_messages(answer.mode)
    elif kind is RequestKind.BATCH_RESULTS:
        chosen = BatchResultsFilter(has_room, read_stored_id(arrival.record.path))
    elif kind in (RequestKind.BATCH, RequestKind.BATCH_STATUS):
        chosen = BatchFilter(has_room, is_creation=kind is RequestKind.BATCH)
    else:
        chosen = _filter_openai(kind, answer.mode, has_room, hides_usage)
    return chosen if is_plain or type(chosen) is Unread else compressed.Inflating(chosen)


def _may_be_known_api(answer: ResponseHead) -> bool:
    """Return whether the response is a 200 that is JSON, an event stream or of no stated type."""
    has_other_type = answer.mode is None and b"content-type" in answer.headers
    return answer.status == 200 and not has_other_type


def filter_uncounted(kind: RequestKind, status: int) -> BodyFilter:
    """Return the filter for an error, or for an answer whose usage is not read."""
    verdict = Verdict(Outcome.PASSTHROUGH)
    if kind not in _NO_OUTCOME:
        verdict = Verdict(choose_outcome(kind, Outcome.ERROR), f"the upstream answered {status}")
    if kind in COSTS_NOTHING:
        return Unread(verdict, FREE)
    if status in (400, 403):
        return BadRequestFilter(verdict)
    if status in LOST_ANSWER_STATUSES:
        return Unread(verdict, MAY_HAVE_WORKED)
    if status < 300:
        return Unread(verdict, UNCOUNTED)
    return Unread(verdict, FREE)


def _leave_unread(kind: RequestKind, outcome: Outcome, reason: str) -> Unread:
    """Return a filter that forwards the body unread. Its cost is unknown, unless the request is free."""
    verdict = Verdict(choose_outcome(kind, outcome), reason)
    metered = FREE if kind in COSTS_NOTHING else NOTHING_REPORTED
    return Unread(verdict, metered)


def _filter_openai(kind: RequestKind, mode: Mode | None, has_room: Room, hides_usage: bool) -> BodyFilter:
    """Return the filter for an OpenAI-style response in JSON, as a stream, or of unknown type."""
    is_fetched = kind is RequestKind.FETCH
    if mode == "stream":
        return OpenAIStreamFilter(has_room=has_room, is_fetched=is_fetched, hides_usage=hides_usage)
    if mode == "json":
        has_output = kind is not RequestKind.EMBEDDING
        return OpenAIJsonFilter(has_room=has_room, is_fetched=is_fetched, has_output=has_output)
    return Untyped(lambda found: _filter_openai(kind, found, has_room, hides_usage))
