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
from .documents import ABSENT, Document, contains, is_set, read_fields, read_object, read_string, read_value
from .errors import READ_BYTES
from .filters import Ending, Reading
from .openai import OpenAIStreamFilter
from .request import Requested
from .verdicts import Outcome, Verdict

_LAST_EVENTS = ("response.completed", "response.incomplete", "response.done", "response.failed")
_LANES_KEPT = 64  # OpenAI allows 32
_is_lane_name = re.compile(r"[A-Za-z0-9_.-]{1,256}").fullmatch


class _MessageFields(msgspec.Struct, gc=False):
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
    steer: Raw = ABSENT
    rate_limits: Raw = ABSENT


_MESSAGE_FIELDS = msgspec.json.Decoder(_MessageFields)


class ErrorEvent(NamedTuple):
    """An `error` event from the upstream, with the request that it may have rejected."""

    status: int | None
    text: bytes
    waiting: "SocketResponse | None"  # the oldest request of its lane that had not begun


class _Steer(NamedTuple):
    """Input that the upstream has accepted for a response. It may start a successor to answer it."""

    lane: str | None
    response_id: str | None


class SocketResponse:
    """One response, from its request to its last event."""

    def __init__(self, lane: str | None, previous_id: str | None = None, is_warm_up: bool = False) -> None:
        self.lane = lane
        self.previous_id = previous_id
        self.requested = Requested()
        self.has_begun = self.has_ended = False
        self.error: ErrorEvent | None = None
        self.reader = OpenAIStreamFilter()
        self._is_warm_up = is_warm_up

    def read(self) -> Reading:
        """Return the response's reading so far. A warm-up is unverified, or free if LiteLLM answered it."""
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
    """Matches the upstream's events on one socket to the client's requests."""

    def __init__(self) -> None:
        self.open: list[SocketResponse] = []  # the oldest is first
        self.is_on_plan = False  # True once the upstream has shown the limits of a Codex subscription
        self._latest: dict[str | None, Requested] = {}  # of the last response to begin in each lane
        self._ended_ids: deque[str] = deque(maxlen=_LANES_KEPT)
        self._steers: dict[str | None, _Steer] = {}  # by their ids, until they are answered or returned
        self._has_other_messages = False  # from the client, such as audio, which can cause errors too
        self._upstream_names_lanes = False  # LiteLLM does not, and runs all requests in order

    @property
    def is_busy(self) -> bool:
        """True if the upstream owes a response. One with an error doesn't count, as it may never end."""
        return bool(self._steers) or any(not response.error for response in self.open)

    def take_request(self, message: bytes) -> tuple[SocketResponse, bytes] | None:
        """Open a response for a `response.create`, and return it and the body. Return None for any other."""
        outer = _read_message_fields(message)
        kind = read_string(outer.type)
        # The upstream may take a message that can't be read here, so that gets a row too.
        if kind != "response.create" and (kind or not contains(message, b"response.create")):
            self._has_other_messages |= kind != "response.steer"  # that has its own event for an error
            return None
        fields = outer
        body = message
        nested = bytes(outer.response)
        if nested.startswith(b"{") and nested != b"{}":  # LiteLLM's form
            fields = _read_message_fields(nested)
            body = nested
        is_warm_up = read_value(fields.generate) is False
        self.open.append(
            SocketResponse(_read_lane(outer), read_string(fields.previous_response_id), is_warm_up)
        )
        return self.open[-1], body

    def take_event(self, message: bytes) -> list[SocketResponse]:
        """Feed the upstream's message to its response. Return the responses that it begins or ends."""
        if not may_matter_on_socket(message):
            return []
        event = _read_message_fields(message)
        kind = read_string(event.type)
        lane = _read_lane(event)
        self._upstream_names_lanes |= lane is not None
        if kind == "error":
            return self._take_error(lane, event, message)
        running = self._find(lane, has_begun=True)
        if not is_set(event.response):
            if running and is_set(event.item):
                running.reader.take_data(message)
            elif is_set(event.steer):
                self._take_steer(kind, lane, _read_message_fields(event.steer))
            elif kind == "codex.rate_limits":  # over HTTP these come as headers
                self.is_on_plan |= bool(read_object(event.rate_limits).get("primary"))
            return []

        changed = []
        inner = _read_message_fields(event.response)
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

    def open_successors(self) -> list[SocketResponse]:
        """Open and return the successors that the upstream may have started, but has not announced yet."""
        lanes = {steer.lane for steer in self._steers.values()}
        return [self._open_successor(lane) for lane in lanes if not self._find(lane, has_begun=True)]

    def _take_steer(self, kind: str | None, lane: str | None, steer: _MessageFields) -> None:
        """Remember an accepted steer. Forget one that has failed, or that waits for the client's request."""
        steer_id = read_string(steer.id)
        if kind == "response.steer.accepted":
            self._steers[steer_id] = _Steer(lane, read_string(steer.previous_response_id))
        else:
            self._steers.pop(steer_id, None)

    def _take_error(self, lane: str | None, event: _MessageFields, message: bytes) -> list[SocketResponse]:
        """Assign an error event to the lane's running or waiting response. Return the responses that end.

        An error names no response. One that has begun stays open, since its counts may still follow.
        The status is kept only if it shows that a request was rejected, and not some other message.
        """
        status = read_value(event.status) or read_value(event.status_code)
        if type(status) is not int or not 400 <= status <= 599 or self._has_other_messages:
            status = None
        running = self._find(lane, has_begun=True)
        waiting = self._find(lane, has_begun=False)
        error = ErrorEvent(status, message[:READ_BYTES], waiting)
        if running and not running.error:
            running.error = error
            return []
        refused = self._refuse(error)
        return [self._end(running), *refused] if running and refused else refused

    def _refuse(self, error: ErrorEvent) -> list[SocketResponse]:
        """End the request that was waiting when the error came, if it still waits. Return it in a list."""
        if not error.waiting or error.waiting.has_begun or error.waiting.has_ended:
            return []
        error.waiting.error = error._replace(waiting=None)
        return [self._end(error.waiting)]

    def _find(self, lane: str | None, *, has_begun: bool) -> SocketResponse | None:
        """Return the lane's oldest running or waiting response. Try all lanes if the upstream names none."""
        candidates = [response for response in self.open if response.has_begun == has_begun]
        in_lane = [response for response in candidates if response.lane == lane]
        if in_lane or self._upstream_names_lanes:
            candidates = in_lane
        return next(iter(candidates), None)

    def _begin(self, lane: str | None, previous_id: str | None) -> SocketResponse:
        """Mark the lane's next waiting response as begun, and return it. Add one if none is waiting."""
        response = self._find(lane, has_begun=False)
        follows_steer = _Steer(lane, previous_id) in self._steers.values()
        if not response or (follows_steer and response.previous_id != previous_id):
            response = self._open_successor(lane)
        self._steers = {key: steer for key, steer in self._steers.items() if steer.lane != lane}
        response.lane = lane
        response.has_begun = True
        if lane in self._latest or len(self._latest) < _LANES_KEPT:
            self._latest[lane] = response.requested
        return response

    def _open_successor(self, lane: str | None) -> SocketResponse:
        """Open a response that the upstream starts by itself, with the settings of the one before."""
        response = SocketResponse(lane)
        if before := self._latest.get(lane):
            response.requested = structs.replace(before, body_bytes=0, fingerprints=None)
        self.open.append(response)
        return response

    def _end(self, response: SocketResponse) -> SocketResponse:
        """Mark a response as ended, remove it from the open ones, and return it."""
        response.has_ended = True
        self.open.remove(response)
        return response


def may_matter_on_socket(data: bytes) -> bool:
    """Return whether these bytes may hold an event that `take_event` reads. False means only content."""
    return (
        data.rfind(b'"response"') >= 0
        or data.rfind(b'"item"') >= 0
        or data.rfind(b'"error"') >= 0
        or data.rfind(b'"steer"') >= 0
        or data.rfind(b'"rate_limits"') >= 0
    )


def _read_message_fields(message: Document) -> _MessageFields:
    """Decode a message's top-level members. All are absent if it is not a JSON object."""
    try:
        return read_fields(_MESSAGE_FIELDS, message, "the message")
    except Unreadable:
        return _MessageFields()


def _read_lane(message: _MessageFields) -> str | None:
    """Return a message's `stream_id`, or None for the default lane.

    The upstream rejects an invalid name with an error that names no lane, so that counts as the default too.
    """
    lane = read_string(message.stream_id)
    return lane if lane and _is_lane_name(lane) else None
