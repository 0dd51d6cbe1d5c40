"""Reads the usage of a response on an unknown path, if it is Messages, Chat Completions or Responses.

Vertex, Azure and many relays serve these APIs under paths of their own. The response passes unchanged.
"""

import re
from collections.abc import Callable

import msgspec
from msgspec import Raw, structs

from .buckets import Unreadable
from .charges import FREE, UNCOUNTED
from .documents import ABSENT, Room, is_set, read_fields, read_string, shorten_id
from .filters import BodyCopy, BodyFilter, Ending, LastStep, Reading, Step
from .openai import OpenAIJsonFilter, OpenAIStreamFilter
from .verdicts import Mode, Outcome, Verdict

SEARCHED_BYTES = 16 * 1024  # of a stream's start
_PASSED = Verdict(Outcome.PASSTHROUGH)
_find_api = re.compile(
    rb'(?P<messages>"type"\s*:\s*"message_start")|"choices"\s*:\s*\[|(?:"type"\s*:\s*"|event: ?)response\.'
).search


class _Signs(msgspec.Struct, gc=False):
    """The members of a JSON response that show which API it belongs to."""

    type: Raw = ABSENT
    object: Raw = ABSENT
    choices: Raw = ABSENT


_SIGNS = msgspec.json.Decoder(_Signs)


class AnyApiFilter:
    """Detects a response's API from its JSON or its first events, and feeds it to that API's filter."""

    def __init__(self, filter_messages: Callable[[Mode], BodyFilter], has_room: Room, path: str) -> None:
        self._filter_messages = filter_messages
        self._has_room = has_room
        self._path = path
        self._start = b""
        self._json: BodyCopy | None = None
        self._chosen: BodyFilter | None = None

    def can_skip(self, chunk: bytes) -> bool:
        if self._chosen:
            return self._chosen.can_skip(chunk)
        return not self._json and len(self._start) >= SEARCHED_BYTES

    def feed(self, chunk: bytes) -> Step:
        """Return the chunk to forward unchanged, with the usage so far if it is a known API's stream.

        The body's first bytes choose the filter that reads it. A JSON body is only copied, for `close` to
        read.
        """
        unread = chunk
        if not (self._chosen or self._json) and len(self._start) < SEARCHED_BYTES:
            self._start = unread = (self._start + chunk).lstrip()
            self._choose_by_start()
        if self._json:
            self._json.add(unread)
        reading = self._chosen.feed(unread).reading if self._chosen else None
        return Step(chunk, reading and self._correct(reading))

    def close(self, ending: Ending) -> LastStep:
        """Return the final reading, and no bytes. The body of an unknown API is recorded as uncounted."""
        if self._json and self._json.is_whole:
            self._choose_by_json(self._json.take())
        if not self._chosen:
            return LastStep(b"", Reading(_PASSED, UNCOUNTED, ending is Ending.CLEAN))
        return LastStep(b"", self._correct(self._chosen.close(ending).reading))

    def _choose_by_start(self) -> None:
        """Start copying a JSON body, or choose a stream's filter if its first bytes show the API."""
        if self._start.startswith(b"{"):
            self._json = BodyCopy(self._has_room)
        elif found := _find_api(self._start, 0, SEARCHED_BYTES):
            if found["messages"]:
                self._chosen = self._filter_messages("stream")
            else:
                self._chosen = OpenAIStreamFilter(has_room=self._has_room)

    def _choose_by_json(self, body: bytearray) -> None:
        """Choose the filter for a whole JSON body and feed it the body. Choose none for an unknown API."""
        try:
            signs = read_fields(_SIGNS, body, "the body")
        except Unreadable:
            return
        if read_string(signs.type) == "message":
            self._chosen = self._filter_messages("json")
        elif is_set(signs.choices) or read_string(signs.object) == "response":
            self._chosen = OpenAIJsonFilter(has_room=self._has_room)
        if self._chosen:
            self._chosen.feed(bytes(body))

    def _correct(self, reading: Reading) -> Reading:
        """Return the reading with the outcome `passthrough`, and free if it only updated metadata."""
        metered = reading.metered
        answer_id = reading.reported.id
        if answer_id and self._path.removesuffix("/").endswith(f"/completions/{shorten_id(answer_id)}"):
            metered = FREE  # the request changed a stored completion's metadata, and got its old usage back
        verdict = structs.replace(reading.verdict, outcome=Outcome.PASSTHROUGH)
        return structs.replace(reading, verdict=verdict, metered=metered)
