"""Reads the bill of a body that came compressed, though the gateway asked for none. It passes unchanged."""

import zlib

from msgspec import structs

from .documents import SIZE_LIMIT
from .filters import BodyFilter, Ending, LastStep, Reading, Step
from .verdicts import Outcome, Verdict

ENCODINGS = (b"gzip", b"x-gzip", b"deflate")
# Past its first 64 MiB, a body may inflate only by this factor. A bomb reaches a thousand.
RATIO_LIMIT = 50
STEP_BYTES = 1024 * 1024


class Inflating:
    def __init__(self, inner: BodyFilter) -> None:
        self._inner, self._inflater = inner, zlib.decompressobj(zlib.MAX_WBITS | 32)  # either header
        self._room = SIZE_LIMIT
        self._has_given_up = False

    def can_skip(self, chunk: bytes) -> bool:
        return self._has_given_up

    def feed(self, chunk: bytes) -> Step:
        self._room += RATIO_LIMIT * len(chunk)
        reading, rest = None, chunk
        while not self._has_given_up:
            try:
                text = self._inflater.decompress(rest, STEP_BYTES)
            except zlib.error:
                self._has_given_up, text = True, b""
            if not text:
                break
            reading, rest = self._inner.feed(text).reading or reading, self._inflater.unconsumed_tail
            self._room -= len(text)
            self._has_given_up = self._room < 0
        return Step(chunk, reading and self._leave_unmarked(reading))

    def close(self, ending: Ending) -> LastStep:
        reading = self._inner.close(Ending.BROKEN if self._has_given_up else ending).reading
        is_whole = reading.is_whole or (self._has_given_up and ending is Ending.CLEAN)
        return LastStep(b"", structs.replace(self._leave_unmarked(reading), is_whole=is_whole))

    def _leave_unmarked(self, reading: Reading) -> Reading:
        if reading.verdict.outcome in (Outcome.PASSTHROUGH, Outcome.ERROR):
            return reading
        return structs.replace(reading, verdict=Verdict(Outcome.UNREADABLE, "the body is compressed"))
