"""Reads and marks a Messages response in JSON."""

from msgspec import structs

from .buckets import MARKER, MARKER_KEY, TOTAL, Buckets, Unreadable, has_side_iterations
from .documents import (
    ABSENT,
    Members,
    Room,
    contains,
    encode,
    fits_size_limit,
    read_string,
    replace_usage,
)
from .filters import BodyCopy, Ending, LastStep, Reading, Step, distrust_tail, find_last_usage
from .message_fields import CODE_RESULT, read_message, read_reported
from .message_metering import meter_message
from .verdicts import SIDE_ITERATIONS, Judge, Outcome, Reported, Verdict, assess


class MessageFilter:
    """Reads a JSON Message, and rewrites its usage with exclusive counts and the marker if `judge` allows.

    The body is held back until its end only if `may_mark`, and if it starts as an object.
    """

    def __init__(self, judge: Judge, *, may_mark: bool = True, has_room: Room = fits_size_limit) -> None:
        self._judge = judge
        self._may_mark = may_mark
        self._copy = BodyCopy(has_room)
        self._has_begun = False

    def can_skip(self, chunk: bytes) -> bool:
        return False

    def feed(self, chunk: bytes) -> Step:
        """Copy the chunk for `close` to read, and return the bytes to forward now.

        A body that may be marked is held back, except for leading white space, until it outgrows its room.
        """
        if self._may_mark and not self._has_begun:
            first_byte = chunk.lstrip(b" \t\r\n")[:1]
            if not first_byte:
                # Upstreams send white space to keep the client from timing out, also before a marked body.
                return Step(chunk, is_verbatim=False)
            self._has_begun = True
            self._may_mark = first_byte == b"{"  # anything else is no Message, and may be a stream
        given_up = self._copy.add(chunk)
        output = given_up if self._may_mark else chunk
        return Step(output)

    def close(self, ending: Ending) -> LastStep:
        """Judge the whole Message, and return its reading with the body that was held back.

        If the verdict allows, the body gets exclusive counts and the marker. Otherwise it is left unchanged.
        """
        body = self._copy.take()
        is_whole = ending is Ending.CLEAN
        if not self._copy.is_whole:
            return LastStep(b"", _read_tail(body, is_whole))
        try:
            if not is_whole:
                raise Unreadable("the body did not arrive whole")
            message = read_message(body, "the body")
            if read_string(message.get("type", ABSENT)) != "message":
                raise Unreadable("the body is not a Message")
            reported = read_reported(message, ran_code=contains(body, CODE_RESULT))
            verdict = self._decide(reported)
            output = _mark(message, verdict.buckets) if verdict.buckets else None
        except Unreadable as error:
            reported = Reported()
            verdict = Verdict(Outcome.UNREADABLE, str(error))
            output = None
        reading = Reading(verdict, meter_message(reported, verdict, is_whole=is_whole), is_whole, reported)
        if output:
            return LastStep(output, reading, is_verbatim=False)
        held_back = bytes(body) if self._may_mark else b""
        return LastStep(held_back, reading)

    def _decide(self, reported: Reported) -> Verdict:
        """Return the verdict on the usage. Refuse the marker if `iterations` hold further tokens."""
        verdict = assess(reported, self._judge)
        if verdict.buckets and has_side_iterations(reported.usage or {}):
            # A marked total_tokens would leave these tokens out.
            return structs.replace(
                verdict, outcome=Outcome.UNMEASURED_USAGE, reason=SIDE_ITERATIONS, buckets=None
            )
        return verdict


def _mark(message: Members, buckets: Buckets) -> bytes:
    """Return the Message as JSON, with these counts, their total and the marker in its usage."""
    return encode(replace_usage(message, buckets.as_usage() | {TOTAL: sum(buckets), MARKER_KEY: MARKER}))


def _read_tail(tail: bytearray, is_whole: bool) -> Reading:
    """Return a reading, never exact, from the last bytes of a body that was too large to hold."""
    reported = Reported(find_last_usage(tail))
    verdict = Verdict(Outcome.UNREADABLE)
    reading = Reading(verdict, meter_message(reported, verdict, is_whole=is_whole), is_whole, reported)
    return distrust_tail(reading, Outcome.UNREADABLE)
