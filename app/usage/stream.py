"""Reads and marks a Messages stream.

Clients apply each later usage over that of message_start, and the result must be true. The states are:

    AwaitingStart -> Unmarked    no shape covers the first message_start; the bytes are the upstream's
    AwaitingStart -> Marked      a shape covers it; the marker goes out
    Marked        -> Retracted   later counts can't be vouched for; a null marker goes out
    Retracted     -> Marked      a later delta mends them; the marker goes out again
    Marked        -> Aborted     the body ends before its final counts

A stream with no message_start stays in AwaitingStart, and passes unchanged.
A retracted stream ends as the upstream ended it, unless a folded bucket can't be subtracted.
Then an error event takes the place of message_stop.
"""

from typing import TypeAlias

from msgspec import Struct, structs

from .buckets import (
    COUNTS,
    INPUTS,
    MARKER,
    MARKER_KEY,
    OUTPUT,
    TOTAL,
    Unreadable,
    Usage,
    count_fresh,
    has_side_iterations,
    keep_counts,
)
from .charges import Caveat
from .documents import ABSENT, Members, Room, encode, fits_size_limit, read_members, replace_usage
from .events import BLOCK_START, DELTA, ERROR, START, STOP, guess_kind, identify, may_matter
from .filters import Ending, LastStep, Reading, Step
from .message_metering import meter_message
from .sse import Framer, Piece, format_event, replace_data
from .transcript import StreamStage, Transcript
from .verdicts import SIDE_ITERATIONS, Judge, Outcome, Verdict, assess


class AwaitingStart(Struct, frozen=True):
    verdict: Verdict = Verdict(Outcome.UNREADABLE, f"the stream has no {START}")


class Unmarked(Struct, frozen=True):
    verdict: Verdict


class Marked(Struct, frozen=True):
    verdict: Verdict


class Retracted(Struct, frozen=True):
    verdict: Verdict  # why the counts were not vouched for


class Aborted(Struct, frozen=True):
    verdict: Verdict


StreamState: TypeAlias = AwaitingStart | Unmarked | Marked | Retracted | Aborted

_CUT_SHORT = "the stream stopped before its final counts"
_NO_COUNTS = f"no {DELTA} reported a count"
_EMPTY_DELTA: Members = {"type": DELTA, "delta": {"stop_reason": None, "stop_sequence": None}}


class StreamFilter:
    """Reads a Messages stream, and gives it exclusive counts and the marker if `judge` allows."""

    def __init__(
        self,
        judge: Judge,
        *,
        may_mark: bool = True,
        has_room: Room = fits_size_limit,
        output_only_deltas: bool = False,
    ) -> None:
        self._judge = judge
        self._may_mark = may_mark
        self._output_only_deltas = output_only_deltas
        self._framer = Framer(has_room)
        self._said = Transcript()
        self._state: StreamState = AwaitingStart()
        # The input counts sent so far. Clients differ in which events they read, so any may be in use.
        self._inputs_sent: set[tuple[int, ...]] = set()

    def can_skip(self, chunk: bytes) -> bool:
        return self._framer.is_aligned(chunk) and not may_matter(chunk)

    def feed(self, chunk: bytes) -> Step:
        """Read the chunk's events, and return the bytes to forward, with a reading once the answer has ended.

        While the stream may be marked, only whole events are forwarded, and their usage is rewritten.
        """
        if self.can_skip(chunk):
            return Step(chunk, None, self._is_verbatim())
        was_verbatim = self._is_verbatim()
        output = b"".join([self._pass_piece(piece) for piece in self._framer.feed(chunk)])
        if self._is_verbatim():
            output = chunk if was_verbatim else output + self._framer.pending
        reading = None if self._said.progress is StreamStage.ANSWERING else self._read()
        return Step(output, reading, self._is_verbatim())

    def close(self, ending: Ending) -> LastStep:
        """Return the stream's last bytes and its final reading.

        If a marked stream broke off, set `must_abort`, so that the client does not take its counts as final.
        """
        tail = self._framer.pending
        kind = identify(tail).kind if tail else None
        output = self._pass_stop(tail) if kind == STOP else tail
        # Some clients read an unfinished event, and would apply its raw counts under the marker.
        may_mislead = kind in (START, DELTA) or self._framer.is_overflowing
        match self._state, self._said.progress:
            case _, StreamStage.FAILED:
                pass
            case Marked(verdict), progress if may_mislead or progress is StreamStage.ANSWERING:
                self._state = Aborted(verdict)
            case Retracted(), progress if kind != STOP and progress is not StreamStage.STOPPED:
                output = self._format_error() + tail
        must_abort = isinstance(self._state, Aborted)
        if self._is_verbatim() or must_abort:
            output = b""
        return LastStep(
            output, self._read(ended_cleanly=ending is Ending.CLEAN), not self._inputs_sent, must_abort
        )

    def _is_verbatim(self) -> bool:
        """Return whether the stream is certain to pass unchanged."""
        return not self._may_mark or isinstance(self._state, Unmarked)

    def _pass_piece(self, piece: Piece) -> bytes:
        """Read one piece of the stream, and return the bytes to send in its place."""
        event = piece.data
        said = self._said
        if piece.part == "head" and _may_hold_usage(event):
            return self._note_gap("an event that may hold usage is over the size limit") + event
        if piece.part != "whole" or not may_matter(event):
            return event
        kind, data, is_named = identify(event)
        said.names_events |= is_named
        if kind == STOP:
            return self._pass_stop(event)
        if kind == BLOCK_START:
            said.take_block_start(event, data)
        # A client that goes by names skips an error that has none, and would not raise.
        if kind == ERROR and (is_named or (data and said.reported.start_usage and not said.names_events)):
            said.advance(StreamStage.FAILED)
        if kind not in (START, DELTA):
            return event
        try:
            if data is None:
                raise Unreadable(f"{kind} is not valid JSON of that type and of at most 1 MiB")
            rewritten = self._pass_start(data) if kind == START else self._pass_delta(data)
        except Unreadable as error:
            return self._note_gap(str(error)) + event
        if not rewritten:
            return event
        # A client that goes by names would skip these counts, and keep the start's.
        name = b"event: %s\n" % kind.encode() if said.names_events and not is_named else b""
        return name + replace_data(event, encode(rewritten))

    def _pass_start(self, event: Members) -> Members | None:
        """Judge a message_start. Return the rewritten event, or None to send it unchanged.

        The verdict sets the stream's state: marked, unmarked, or retracted if an earlier start was marked.
        """
        message = read_members(event.get("message", ABSENT), f"the message of {START}")
        self._said.take_start(message)
        if isinstance(self._state, Unmarked):
            return None
        verdict = self._assess()
        if verdict.buckets:
            self._state = Marked(verdict)
            self._inputs_sent.add(verdict.buckets[:3])
            usage: Usage = dict(zip(INPUTS, verdict.buckets, strict=False)) | {MARKER_KEY: MARKER}
        elif isinstance(self._state, AwaitingStart):
            self._state = Unmarked(verdict)
            return None
        else:
            self._state = Retracted(verdict)
            usage = {MARKER_KEY: None}
        return event | {"message": replace_usage(message, usage, drop=(TOTAL,))}

    def _pass_delta(self, event: Members) -> Members | None:
        """Judge a message_delta. Return the rewritten event, or None to send it unchanged.

        The event gets exclusive counts, or a null marker if the stream can no longer be marked.
        """
        if isinstance(self._state, AwaitingStart):
            self._state = Unmarked(Verdict(Outcome.UNREADABLE, f"{DELTA} came before {START}"))
        try:
            delta_usage = self._said.take_delta(event)
        except Unreadable as error:
            self._said.gap = str(error)
            delta_usage = {}
            event = event | {"usage": ABSENT}
        if isinstance(self._state, Unmarked):
            return None
        verdict = self._assess()
        has_inputs = not delta_usage.keys().isdisjoint(INPUTS)
        buckets = verdict.buckets
        if not buckets:
            return self._retract(verdict, event)

        usage: Usage = {MARKER_KEY: MARKER} if isinstance(self._state, Retracted) else {}
        self._state = Marked(verdict)
        self._inputs_sent.add(buckets[:3])
        if usage or len(self._inputs_sent) > 1 or (has_inputs and not self._output_only_deltas):
            return replace_usage(event, buckets.as_usage() | usage, drop=(TOTAL,))
        return replace_usage(event, {OUTPUT: buckets.output_tokens}, drop=(*COUNTS, TOTAL))

    def _pass_stop(self, event: bytes) -> bytes:
        """Return what to send for message_stop: a retraction first if one is due, then it or an error."""
        was_answering = self._said.progress is StreamStage.ANSWERING
        self._said.take_stop()
        if self._said.progress is StreamStage.FAILED or isinstance(self._state, AwaitingStart | Unmarked):
            return event
        notice = b""
        if was_answering and not self._said.gap:  # no delta has been judged as the final one
            verdict = self._assess()
            if verdict.buckets and isinstance(self._state, Marked):
                self._state = Marked(verdict)
            else:
                cause = self._state.verdict if verdict.buckets else verdict
                notice = self._insert_retraction(cause)
        return notice + (self._format_error() or event)

    def _assess(self) -> Verdict:
        """Return the verdict on the counts that the stream has reported so far."""
        said = self._said
        if said.gap:
            return Verdict(Outcome.UNREADABLE, said.gap)
        verdict = assess(said.reported, self._judge)
        if verdict.buckets and said.progress is not StreamStage.ANSWERING and not said.reported.is_final:
            # The start's counts are true as far as they go.
            return Verdict(Outcome.INCOMPLETE, _NO_COUNTS, None, verdict.treatment)
        return verdict

    def _note_gap(self, reason: str) -> bytes:
        """Note that an event with counts could not be read. Return the retraction to send first, if any."""
        self._said.gap = reason
        if isinstance(self._state, AwaitingStart):
            self._state = Unmarked(self._assess())
        return b"" if isinstance(self._state, Unmarked) else self._insert_retraction(self._assess())

    def _insert_retraction(self, verdict: Verdict) -> bytes:
        """Retract the marker, and return an extra message_delta event that carries the null marker."""
        data = encode(self._retract(verdict, _EMPTY_DELTA))
        return format_event(DELTA, data) if self._said.names_events else b"data: %s\n\n" % data

    def _retract(self, verdict: Verdict, delta: Members) -> Members:
        """Enter the Retracted state. Return `delta` with a null marker and the upstream's own counts."""
        self._state = Retracted(verdict)
        raw = keep_counts({key: self._said.usage.get(key) for key in COUNTS})
        inputs = tuple(raw.get(key, 0) for key in INPUTS)
        usage: Usage = raw if self._inputs_sent != {inputs} else {}
        self._inputs_sent.add(inputs)
        if self._said.usage.get(OUTPUT) is None or OUTPUT in raw:
            usage[OUTPUT] = raw.get(OUTPUT, 0)  # SDKs read it from every delta
        return replace_usage(delta, usage | {MARKER_KEY: None})

    def _format_error(self) -> bytes:
        """Return an error event if the cache counts exceed the input that should include them, else b""."""
        verdict = self._state.verdict
        if not (verdict.contradicts_shape and verdict.treatment):
            return b""
        if count_fresh(keep_counts(self._said.usage), verdict.treatment) >= 0:
            return b""
        message = (
            f"usage-gateway retracted this stream's usage marker: {verdict.reason}. "
            "The upstream no longer counts tokens as it did when it was measured. Retry the request."
        )
        return format_event(
            ERROR, encode({"type": ERROR, "error": {"type": "api_error", "message": message}})
        )

    def _read(self, *, ended_cleanly: bool = False) -> Reading:
        """Return the stream's reading so far: its outcome, its metered usage and whether it is complete."""
        reported = self._said.reported
        progress = self._said.progress
        verdict = self._state.verdict
        if verdict.outcome is Outcome.UNMEASURED_REQUEST and reported.is_final:
            # It stays unmarked, but its last counts may show how it is billed.
            final = self._assess()
            verdict = structs.replace(verdict, treatment=final.treatment, shape_id=final.shape_id)
        is_whole = progress is StreamStage.STOPPED or (progress is StreamStage.FINAL_DELTA and ended_cleanly)
        is_whole = is_whole and not isinstance(self._state, Aborted)
        metered = meter_message(reported, verdict, is_whole=is_whole)
        if self._said.gap and metered.caveat is Caveat.NOT_MEASURED:  # no shape could settle it later
            metered = structs.replace(metered, caveat=Caveat.BAD_COUNTS)
        match self._state:
            case Retracted() if verdict.outcome is not Outcome.UPSTREAM_CHANGED:
                verdict = structs.replace(verdict, outcome=Outcome.RETRACTED)
            case Marked() if reported.is_final and has_side_iterations(self._said.usage):
                verdict = structs.replace(verdict, reason=SIDE_ITERATIONS, buckets=None)
            case Marked() if reported.is_final:
                pass
            case Marked() | Aborted():
                verdict = Verdict(Outcome.INCOMPLETE, _CUT_SHORT)
        return Reading(verdict, metered, is_whole, reported)


def _may_hold_usage(head: bytes) -> bool:
    """Return whether an oversized event may be a message_start or a message_delta.

    Only its first bytes are searched, so that the result does not depend on how it was chunked.
    """
    return not head.startswith(b":") and guess_kind(head[:128]) in (START, DELTA, None)
