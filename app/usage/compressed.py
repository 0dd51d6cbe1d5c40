"""Reads the usage in a body that came compressed, though the gateway asked for no compression."""

import zlib

from msgspec import structs

from .charges import Caveat, Certainty, MeteredUsage
from .documents import SIZE_LIMIT
from .filters import BodyFilter, Ending, LastStep, Reading, Step
from .verdicts import Outcome, Verdict

ENCODINGS = (b"gzip", b"x-gzip", b"deflate")
# Past its first 64 MiB, a body may inflate only by this factor. A zip bomb reaches 1,000.
RATIO_LIMIT = 50
STEP_BYTES = 32 * 1024  # so much is inflated and read before other requests get their turn
_EITHER_HEADER = zlib.MAX_WBITS | 32  # accepts a gzip header or a zlib one


class Inflating:
    """Wraps a filter, and feeds it a decompressed copy of the body. The client gets the original bytes."""

    def __init__(self, inner: BodyFilter) -> None:
        self._inner = inner
        self._inflater = zlib.decompressobj(_EITHER_HEADER)
        self._room = SIZE_LIMIT
        self._has_given_up = False
        self._unsent = b""  # a chunk goes on only when all of it has been read
        self._unread = b""
        self._reading: Reading | None = None

    def can_skip(self, chunk: bytes) -> bool:
        return self._has_given_up

    def feed(self, chunk: bytes) -> Step:
        """Decompress one step for the inner filter, and return the compressed bytes once all are read.

        While the step `is_unfinished`, call this again with no bytes. After bad or too highly compressed
        data, the rest is forwarded unread.
        """
        self._room += RATIO_LIMIT * len(chunk)
        self._unsent += chunk
        self._unread += chunk
        if not self._has_given_up and self._read_step():
            return Step(b"", is_unfinished=True)
        step = Step(self._unsent, self._reading and self._leave_unmarked(self._reading))
        self._unsent = self._unread = b""
        self._reading = None
        return step

    def close(self, ending: Ending) -> LastStep:
        """Close the inner filter, and return its reading, never marked, with any bytes not yet forwarded.

        Exact counts become partial if the compressed data was cut short.
        """
        inner_ending = Ending.BROKEN if self._has_given_up else ending
        reading = self._inner.close(inner_ending).reading
        if reading.metered.certainty is Certainty.EXACT and ending is Ending.CLEAN and not self._inflater.eof:
            reading = structs.replace(
                reading, metered=MeteredUsage(Certainty.PARTIAL, Caveat.CUT_SHORT, reading.metered.calls)
            )
        is_whole = reading.is_whole or (self._has_given_up and ending is Ending.CLEAN)
        return LastStep(self._unsent, structs.replace(self._leave_unmarked(reading), is_whole=is_whole))

    def _read_step(self) -> bool:
        """Decompress up to STEP_BYTES and feed them to the inner filter. Return whether more may remain."""
        if self._inflater.eof and self._unread:  # a gzip body can have several members
            self._inflater = zlib.decompressobj(_EITHER_HEADER)
        try:
            text = self._inflater.decompress(self._unread, STEP_BYTES)
        except zlib.error:
            self._has_given_up = True
            return False
        self._unread = self._inflater.unused_data if self._inflater.eof else self._inflater.unconsumed_tail
        # A run of whole events is fed by itself, since a filter skips such a run quickly.
        start = text.find(b"\n\n") + 2
        end = text.rfind(b"\n\n") + 2
        for part in filter(None, (text[:start], text[start:end], text[end:])):
            self._reading = self._inner.feed(part).reading or self._reading
        self._room -= len(text)
        self._has_given_up = self._room < 0
        return bool(self._unread) or len(text) == STEP_BYTES

    def _leave_unmarked(self, reading: Reading) -> Reading:
        """Return the reading with an unmarked outcome, since a compressed Message can't be marked.

        The verdict keeps its shape, which bills the response and may be contradicted by it.
        """
        verdict = reading.verdict
        if verdict.outcome in (Outcome.PASSTHROUGH, Outcome.ERROR):
            return reading
        if verdict.contradicts_shape:
            verdict = structs.replace(verdict, outcome=Outcome.CONTRADICTED)
        else:
            verdict = Verdict(Outcome.UNREADABLE, "the body is compressed", shape_id=verdict.shape_id)
        return structs.replace(reading, verdict=verdict)
