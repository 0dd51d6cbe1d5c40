"""A Messages stream. Clients apply each later usage over the start's, and the result must be the truth.

The first `message_start` decides whether the stream is marked. Once the marker has gone out,
a stream that can't be vouched for must not end well: it ends with an error event, or is aborted.
"""

from contextlib import suppress

from .buckets import (
    COUNTS,
    INPUT,
    MARKER,
    MARKER_KEY,
    OUTPUT,
    TOTAL,
    Buckets,
    Contradiction,
    Unreadable,
    Usage,
    has_prompt,
    has_side_iterations,
    make_exclusive,
    read_counts,
)
from .documents import (
    SIZE_LIMIT,
    Members,
    encode,
    has_member,
    read_members,
    read_usage,
    replace_usage,
)
from .events import DELTA, ERROR, START, STOP, guess_kind, identify, may_matter
from .outcomes import SIDE_ITERATIONS, Match, Outcome, Rule, Verdict, is_in_force, judge
from .reader import Reader
from .sse import Framer, Piece, format_event, replace_data


class StreamReader(Reader):
    def __init__(self, match: Match, limit: int = SIZE_LIMIT) -> None:
        super().__init__(Verdict(Outcome.UNREADABLE, f"the stream has no {START}"))
        self.may_rewrite = is_in_force(match)
        self._match = match
        self._limit = limit
        self._framer = Framer(limit)
        self._names_events = False
        self._decided = False
        self._marked_by: Rule | None = None  # until a retraction
        self._told: set[tuple[int, ...]] = set()  # each input side that the client was given
        self._last_delta: Members | None = None  # since the last start
        self._has_delta_counts = False
        self._unsent_error = b""

    def feed(self, chunk: bytes) -> bytes:
        if not may_matter(chunk) and self._framer.is_aligned(chunk) and not self.must_abort:
            return chunk
        was_holding = self.may_rewrite
        output = b"".join([self._pass_piece(piece) for piece in self._framer.feed(chunk)])
        if not was_holding:
            return chunk
        return output if self.may_rewrite else output + self._framer.pending

    def finish(self) -> bytes:
        if not self.may_rewrite or self.must_abort:
            return b""
        tail = self._framer.pending
        kind = identify(tail).kind
        if self._marked_by and not self.saw_error:
            # Some clients read an unfinished event, and would apply its raw counts under the marker.
            if kind in (START, DELTA) or self._framer.is_overflowing:
                self._abort("the stream ended inside an event")
            elif self._last_delta and not self.saw_end and not _may_be_final(self._last_delta):
                self._abort("the stream stopped before its final counts")
            else:
                self._check_final_counts()
        if self._unsent_error and self._framer.is_overflowing:
            self.must_abort = True
        elif self._unsent_error:
            return self._unsent_error + (b"" if kind == STOP else tail)
        return tail

    def is_whole(self) -> bool:
        return super().is_whole() and (self.saw_end or _may_be_final(self._last_delta))

    def _pass_piece(self, piece: Piece) -> bytes:
        event = piece.data
        if self.must_abort:
            return b""
        if piece.part == "head":
            if guess_kind(event[: self._limit]) in (START, DELTA, None) and not event.startswith(b":"):
                self._give_up("an event that may hold usage is over the size limit")
            return event
        if piece.part == "rest" or not may_matter(event):
            return event
        kind, data, is_named = identify(event)
        self._names_events |= is_named
        if kind == STOP:
            return self._pass_stop(event)
        # A client that goes by names skips an error that has none, and would not raise.
        if kind == ERROR and (is_named or (data and self._decided and not self._names_events)):
            self.saw_error = True
        if kind not in (START, DELTA):
            return event
        try:
            if data is None:
                raise Unreadable(f"{kind} is not valid JSON of that type")
            rewritten = self._rewrite_start(data) if kind == START else self._rewrite_delta(data)
        except Unreadable as error:
            rewritten = self._give_up(str(error), data if kind == DELTA else None)
        if not rewritten:
            return event
        # A client that goes by names would skip these counts, and keep the start's.
        name = b"event: %s\n" % kind.encode() if self._names_events and not is_named else b""
        return name + replace_data(event, encode(rewritten))

    def _rewrite_start(self, event: Members) -> Members | None:
        message = read_members(event.get("message", b""), f"the message of {START}")
        usage = self.upstream_usage = read_usage(message)
        self._last_delta, self._has_delta_counts = None, False
        if self._decided and not self._marked_by:
            return None
        verdict = judge(usage, self._match, "stream")
        if verdict.buckets and isinstance(self._match, Rule):
            self._decided, self._marked_by = True, self._match
            self.verdict = Verdict(Outcome.INCOMPLETE, f"the stream stopped before a {DELTA}")
            self._told.add(verdict.buckets[:3])
            marked = _name_inputs(verdict.buckets) | {MARKER_KEY: MARKER}
            return event | {"message": replace_usage(message, marked, drop=(TOTAL,))}
        if self._marked_by:
            return event | {"message": self._give_up(f"a second {START}: {verdict.reason}", message)}
        self._leave_unmarked(verdict)
        return None

    def _rewrite_delta(self, event: Members) -> Members | None:
        if not self._decided:
            self._leave_unmarked(Verdict(Outcome.UNREADABLE, f"{DELTA} came before {START}"))
        usage = read_usage(event) if has_member(event, "usage") else {}
        reported = {key: value for key, value in usage.items() if value is not None}
        merged = self.upstream_usage = (self.upstream_usage or {}) | reported
        self._last_delta = event
        self._has_delta_counts |= not reported.keys().isdisjoint(COUNTS)
        if not self._marked_by:
            return None
        try:
            buckets = make_exclusive(read_counts(merged), self._marked_by.treatment)
        except Contradiction as error:
            return self._give_up(str(error), event)
        if has_side_iterations(merged):
            self.verdict = Verdict(Outcome.NORMALIZED, SIDE_ITERATIONS)
        elif self._find_missing_count():
            self.verdict = Verdict(Outcome.INCOMPLETE, "the stream stopped before its final counts")
        else:
            self.verdict = Verdict(Outcome.NORMALIZED, self._marked_by.name, buckets)
        self._told.add(buckets[:3])
        counts = buckets._asdict() if len(self._told) > 1 else {OUTPUT: buckets.output_tokens}
        return replace_usage(event, counts, drop=(*COUNTS, TOTAL))

    def _pass_stop(self, event: bytes) -> bytes:
        if self._marked_by and not self.saw_error:
            self._check_final_counts()
        if self.must_abort:
            return b""
        self.saw_end = True
        error, self._unsent_error = self._unsent_error, b""
        return error or event

    def _check_final_counts(self) -> None:
        if self._last_delta is None:
            self._abort(f"the stream stopped before a {DELTA}")
        elif missing := self._find_missing_count():
            self._give_up(f"no {DELTA} reported {missing}")

    def _find_missing_count(self) -> str | None:
        """A count for which the client holds only the start's placeholder."""
        merged = self.upstream_usage or {}
        if not self._has_delta_counts or merged.get(OUTPUT) is None:
            return OUTPUT
        return None if has_prompt(merged) else INPUT

    def _leave_unmarked(self, verdict: Verdict) -> None:
        self._decided, self.may_rewrite, self.verdict = True, False, verdict

    def _abort(self, reason: str) -> None:
        self.must_abort, self.verdict = True, Verdict(Outcome.INCOMPLETE, reason)

    def _give_up(self, reason: str, parent: Members | None = None) -> Members | None:
        """Leave the stream unmarked, or retract its marker. Returns `parent` as it should go out."""
        if not self._decided:
            self._leave_unmarked(Verdict(Outcome.UNREADABLE, reason))
        rule, self._marked_by = self._marked_by, None
        if not rule:
            return None
        rule.withdrawn = True
        self.verdict = Verdict(Outcome.RETRACTED, f"{rule.name}: {reason}")
        message = (
            f"usage-gateway retracted this stream's usage marker: {reason}. Its shape is withdrawn; retry."
        )
        error = {"type": ERROR, "error": {"type": "api_error", "message": message}}
        self._unsent_error = format_event(ERROR, encode(error))
        if parent is None:
            return None
        raw = {key: value for key in COUNTS if (value := (self.upstream_usage or {}).get(key)) is not None}
        with suppress(Unreadable):
            return replace_usage(parent, raw | {MARKER_KEY: None}, drop=(TOTAL,))
        return parent | {"usage": raw | {MARKER_KEY: None}}


def _may_be_final(delta: Members | None) -> bool:
    """A null stop reason says that the answer goes on."""
    if delta is None:
        return False
    with suppress(Unreadable):
        changes = read_members(delta.get("delta", b""), "the delta")
        return "stop_reason" not in changes or has_member(changes, "stop_reason")
    return True


def _name_inputs(buckets: Buckets) -> Usage:
    return dict(zip(COUNTS[:3], buckets, strict=False))
