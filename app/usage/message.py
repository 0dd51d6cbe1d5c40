"""A Messages response in JSON. It is held back only if a shape might rewrite it."""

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
from .message_fields import CODE_RESULT, describe_message, read_message
from .message_metering import meter_message
from .verdicts import SIDE_ITERATIONS, Judge, Outcome, Reported, Verdict, assess


class MessageFilter:
    def __init__(self, judge: Judge, *, may_mark: bool = True, has_room: Room = fits_size_limit) -> None:
        self._judge = judge
        self._may_mark = may_mark
        self._copy = BodyCopy(has_room)
        self._has_begun = False

    def can_skip(self, chunk: bytes) -> bool:
        return False

    def feed(self, chunk: bytes) -> Step:
        if self._may_mark and not self._has_begun and not chunk.lstrip(b" \t\r\n"):
            # Upstreams send white space to keep the client from timing out. It can precede a marked body too.
            return Step(chunk, is_verbatim=False)
        self._has_begun = True
        given_up = self._copy.add(chunk)
        return Step(given_up if self._may_mark else chunk)

    def close(self, ending: Ending) -> LastStep:
        body, is_whole = self._copy.take(), ending is Ending.CLEAN
        if not self._copy.is_whole:
            return LastStep(b"", _read_tail(body, is_whole))
        try:
            if not is_whole:
                raise Unreadable("the body did not arrive whole")
            message = read_message(body, "the body")
            if read_string(message.get("type", ABSENT)) != "message":
                raise Unreadable("the body is not a Message")
            reported = describe_message(message, ran_code=contains(body, CODE_RESULT))
            verdict = self._decide(reported)
            output = _mark(message, verdict.buckets) if verdict.buckets else None
        except Unreadable as error:
            reported, verdict, output = Reported(), Verdict(Outcome.UNREADABLE, str(error)), None
        reading = Reading(verdict, meter_message(reported, verdict, is_whole=is_whole), is_whole, reported)
        if output:
            return LastStep(output, reading, is_verbatim=False)
        return LastStep(bytes(body) if self._may_mark else b"", reading)

    def _decide(self, reported: Reported) -> Verdict:
        verdict = assess(reported, self._judge)
        if verdict.buckets and has_side_iterations(reported.usage or {}):
            # A marked total_tokens would leave these tokens out.
            return structs.replace(
                verdict, outcome=Outcome.UNMEASURED_USAGE, reason=SIDE_ITERATIONS, buckets=None
            )
        return verdict


def _mark(message: Members, buckets: Buckets) -> bytes:
    return encode(replace_usage(message, buckets.as_usage() | {TOTAL: sum(buckets), MARKER_KEY: MARKER}))


def _read_tail(tail: bytearray, is_whole: bool) -> Reading:
    reported = Reported(find_last_usage(tail))
    verdict = Verdict(Outcome.UNREADABLE)
    reading = Reading(verdict, meter_message(reported, verdict, is_whole=is_whole), is_whole, reported)
    return distrust_tail(reading, Outcome.UNREADABLE)
