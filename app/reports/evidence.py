"""What other records of the ledger show about a request: the prices that were stated, and signs of trouble.

It is gathered before any request is priced, from a week before the period to a week after it. So a request
meets the same evidence in any period.
"""

from bisect import bisect_right
from datetime import datetime
from operator import attrgetter
from typing import NamedTuple

from ..ledger.database import Database
from ..ledger.records import find_records
from ..ledger.shapes import list_confirmations
from ..prices.book import PriceBook
from ..prices.timeline import REACH, Timelines
from ..records.clock import from_microseconds, to_microseconds
from ..records.record import Record
from ..usage.buckets import keep_counts
from ..usage.charges import Caveat
from ..usage.dialects import CACHE_EXCEEDS_PROMPT
from ..usage.verdicts import Outcome

# A stream's marker is also retracted for other reasons, and then its record names no shape.
_CONTRADICTING = (Outcome.CONTRADICTED, Outcome.RETRACTED)
_MAY_BE_EVIDENCE = (
    "((stated_cost IS NOT NULL AND deployment IS NOT NULL)"
    f" OR outcome IN {tuple(map(str, _CONTRADICTING))} OR reason = '{CACHE_EXCEEDS_PROMPT}')"
)


class _Span(NamedTuple):
    """A time in which a shape stood contradicted."""

    start: datetime
    end: datetime


class Evidence:
    def __init__(self) -> None:
        self.figures = Timelines()  # whether each stated cost agrees with the list
        self._contradicted: dict[str, list[_Span]] = {}  # by shape, in order, and with no overlap
        self._reads_outside_prompt = Timelines()

    @classmethod
    def gather(cls, database: Database, book: PriceBook, start: datetime, end: datetime) -> "Evidence":
        """Read the evidence that arose from `start` until just before `end`."""
        evidence = cls()
        confirmations = list_confirmations(database, to_microseconds(start), to_microseconds(end + REACH))
        measured = {shape.id: [*map(from_microseconds, times_us)] for shape, times_us in confirmations}
        for record in find_records(database, _MAY_BE_EVIDENCE, start, end):
            book.add_figure(record, evidence.figures)
            if record.shape_id and record.outcome in _CONTRADICTING:
                evidence._add_span(record.shape_id, _find_span(record, measured.get(record.shape_id, [])))
            if record.reason == CACHE_EXCEEDS_PROMPT and _reads_more_than_its_prompt(record):
                evidence._reads_outside_prompt.add(_identify_relay(record), record.started_at, True)
        return evidence

    def extend(self, later: "Evidence") -> None:
        """Add the evidence of the time that follows."""
        self.figures.extend(later.figures)
        self._reads_outside_prompt.extend(later._reads_outside_prompt)
        for shape_id, spans in later._contradicted.items():
            for span in spans:
                self._add_span(shape_id, span)

    def find_caveat(self, record: Record) -> Caveat | None:
        """Return why counts that their own gateway trusted are in doubt after all."""
        # A worker or a replica goes on marking until it hears of another's contradiction.
        if spans := self._contradicted.get(record.shape_id or ""):
            begun = bisect_right(spans, record.time, key=attrgetter("start"))
            if begun and record.started_at < spans[begun - 1].end:
                return Caveat.AFTER_CONTRADICTION
        if self._reads_outside_prompt and any(one.cache_read_input_tokens for one in record.charges):
            nearest = self._reads_outside_prompt.find_nearest(_identify_relay(record), record.started_at)
            return Caveat.READS_OUTSIDE_PROMPT if any(nearest) else None
        return None

    def _add_span(self, shape_id: str, span: _Span) -> None:
        """Append a time in which a shape stood contradicted, merging it with the last if they overlap."""
        spans = self._contradicted.setdefault(shape_id, [])
        if spans and span.start <= spans[-1].end:
            spans[-1] = _Span(spans[-1].start, max(spans[-1].end, span.end))
        else:
            spans.append(span)


def _find_span(contradiction: Record, measurements: list[datetime]) -> _Span:
    """Return the time from a contradicting request's start until its shape was next measured, or a week."""
    later = [moment for moment in measurements if moment > contradiction.time]
    return _Span(contradiction.started_at, min([*later, contradiction.started_at + REACH]))


def _identify_relay(record: Record) -> tuple[str | None, ...]:
    return record.upstream, record.deployment, record.endpoint, record.served_model or record.model


def _reads_more_than_its_prompt(record: Record) -> bool:
    """True if the cache reads alone exceed the prompt count, so that they can't be a part of it."""
    counts = keep_counts(record.upstream_usage)
    prompt = counts.get("prompt_tokens") or counts.get("input_tokens", 0)
    return any(charge.cache_read_input_tokens > prompt for charge in record.charges)
