"""Follows the responses on one WebSocket of the Responses API: which event belongs to which request.

A request has no id. Requests with the same `stream_id` form a lane, in which they run in order,
so an event belongs to the oldest open response of its lane.
"""

import re
from collections import deque
from typing import NamedTuple

import msgspec
from msgspec import Raw, structs

from . import litellm
from .buckets import Unreadable
from .charges import FREE, Caveat, Certainty, MeteredUsage
from .documents import ABSENT, Document, contains, is_set, read_fields, read_string, read_value
from .errors import READ_BYTES
from .filters import Ending, Reading
from .openai import OpenAIStreamFilter, may_matter
from .request import Requested
from .verdicts import Outcome, Verdict

_LAST_EVENTS = ("response.completed", "response.incomplete", "response.done", "response.failed")
_LANES_KEPT = 64  # OpenAI allows 32
_is_lane_name = re.compile(r"[A-Za-z0-9_.-]{1,256}").fullmatch


class _Envelope(msgspec.Struct, gc=False):
    """The members of a message in either direction, and of the `response` in one."""

    type: Raw = ABSENT
    stream_id: Raw = ABSENT
    response: Raw = ABSENT
    item: Raw = ABSENT
    id: Raw = ABSENT
    previous_response_id: Raw = ABSENT
    generate: Raw = ABSENT
    status: Raw = ABSENT
    status_code: Raw = ABSENT


_ENVELOPE = msgspec.json.Decoder(_Envelope)


class ErrorEvent(NamedTuple):
    status: int | None
    text: bytes
    waiting: "SocketResponse | None"  # the oldest request of its lane that had not begun


class SocketResponse:
    """One response, from its request to its last event."""

    def __init__(self, lane: str | None, previous_id: str | None = None, is_warm_up: bool = False) -> None:
        self.lane, self.previous_id = lane, previous_id
        self.requested = Requested()
        self.has_begun = self.has_ended = False
        self.error: ErrorEvent | None = None
        self.reader = OpenAIStreamFilter()
        self._is_warm_up = is_warm_up

    def read(self) -> Reading:
        reading = self.reader.close(Ending.BROKEN).reading  # only its last event makes a response whole
        metered = reading.metered
        if not self._is_warm_up:
            return reading
        if reading.is_whole and (reading.reported.id or "").startswith(litellm.WARM_UP_ID_PREFIX):
            return Reading(Verdict(Outcome.PASSTHROUGH), FREE, True, reading.reported)
        if metered.certainty in (Certainty.EXACT, Certainty.PARTIAL):
            return structs.replace(
                reading, metered=MeteredUsage(Certainty.UNVERIFIED, Caveat.WARM_UP, metered.calls)
            )
        return reading


class ResponseTracker:
    def __init__(self) -> None:
        self.open: list[SocketResponse] = []  # the oldest is first
        self._latest: dict[str | None, Requested] = {}  # of the last response to begin in each lane
        self._ended_ids: deque[str] = deque(maxlen=_LANES_KEPT)
        self._steered_ids: deque[str] = deque(maxlen=_LANES_KEPT)
        self._upstream_names_lanes = False  # LiteLLM does not, and runs all requests in order

    @property
    def is_busy(self) -> bool:
        """Whether the upstream owes an event. After an error, it may or may not send a last one."""
        return any(not response.error for response in self.open)

    def take_request(self, message: bytes) -> tuple[SocketResponse, bytes] | None:
        """Returns the response that the client's message asks for, if any, and the request's body."""
        outer = _read_envelope(message)
        kind = read_string(outer.type)
        if kind == "response.steer" and (steered_id := read_string(outer.previous_response_id)):
            self._steered_ids.append(steered_id)
        # The upstream may take a message that can't be read here, so that gets a row too.
        if kind != "response.create" and (kind or not contains(message, b"response.create")):
            return None
        fields, body = outer, message
        if (nested := bytes(outer.response)).startswith(b"{") and nested != b"{}":  # LiteLLM's form
            fields, body = _read_envelope(nested), nested
        is_warm_up = read_value(fields.generate) is False
        self.open.append(
            SocketResponse(_read_lane(outer), read_string(fields.previous_response_id), is_warm_up)
        )
        return self.open[-1], body

    def take_event(self, message: bytes) -> list[SocketResponse]:
        """Returns the responses that the upstream's message has begun or ended."""
        if not may_matter(message):
            return []
        event = _read_envelope(message)
        kind, lane = read_string(event.type), _read_lane(event)
        self._upstream_names_lanes |= lane is not None
        if kind == "error":
            return self._take_error(lane, event, message)
        running = self._find(lane, has_begun=True)
        if not is_set(event.response):
            if running and is_set(event.item):
                running.reader.take_data(message)
            return []

        changed, inner = [], _read_envelope(event.response)
        response_id = read_string(inner.id)
        if running and kind == "response.created":  # the one before it broke off
            changed.append(self._end(running))
            running = None
        if not running:
            if kind != "response.created" and response_id in self._ended_ids:
                return []  # a second last event must not be billed again
            running = self._begin(lane, read_string(inner.previous_response_id))
            changed.append(running)
        running.reader.take_data(message)
        if kind not in _LAST_EVENTS:
            return changed
        if response_id:
            self._ended_ids.append(response_id)
        changed.append(self._end(running))
        if running.error and kind != "response.failed":  # so the error was not its own
            changed += self._refuse(running.error)
        return list(dict.fromkeys(changed))

    def _take_error(self, lane: str | None, event: _Envelope, message: bytes) -> list[SocketResponse]:
        """An error names no response. One that has begun stays open, since its counts may still follow."""
        status = read_value(event.status) or read_value(event.status_code)
        if type(status) is not int or not 400 <= status <= 599:
            status = None
        running, waiting = self._find(lane, has_begun=True), self._find(lane, has_begun=False)
        error = ErrorEvent(status, message[:READ_BYTES], waiting)
        if running and not running.error:
            running.error = error
            return []
        refused = self._refuse(error)
        return [self._end(running), *refused] if running and refused else refused

    def _refuse(self, error: ErrorEvent) -> list[SocketResponse]:
        if not error.waiting or error.waiting.has_begun or error.waiting.has_ended:
            return []
        error.waiting.error = error._replace(waiting=None)
        return [self._end(error.waiting)]

    def _find(self, lane: str | None, *, has_begun: bool) -> SocketResponse | None:
        candidates = [response for response in self.open if response.has_begun == has_begun]
        in_lane = [response for response in candidates if response.lane == lane]
        return next(iter(in_lane if in_lane or self._upstream_names_lanes else candidates), None)

    def _begin(self, lane: str | None, previous_id: str | None) -> SocketResponse:
        response = self._find(lane, has_begun=False)
        if not response or (previous_id in self._steered_ids and response.previous_id != previous_id):
            # The upstream has started it, with the settings of the one before.
            response = SocketResponse(lane)
            if before := self._latest.get(lane):
                response.requested = structs.replace(before, body_bytes=0, fingerprints=None)
            self.open.append(response)
        response.lane, response.has_begun = lane, True
        if lane in self._latest or len(self._latest) < _LANES_KEPT:
            self._latest[lane] = response.requested
        return response

    def _end(self, response: SocketResponse) -> SocketResponse:
        response.has_ended = True
        self.open.remove(response)
        return response


def _read_envelope(message: Document) -> _Envelope:
    try:
        return read_fields(_ENVELOPE, message, "the message")
    except Unreadable:
        return _Envelope()


def _read_lane(message: _Envelope) -> str | None:
    """An invalid name is refused with an error that names no lane, so it counts as the default one."""
    lane = read_string(message.stream_id)
    return lane if lane and _is_lane_name(lane) else None
