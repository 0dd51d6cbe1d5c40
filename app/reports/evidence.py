"""What other records of the ledger show about a request: the prices that were stated, and signs of trouble.

It is gathered before any request is priced, from a week before the period to a week after it. So a request
meets the same evidence in any period.
"""

from datetime import datetime
from heapq import merge
from itertools import chain
from operator import itemgetter

from ..ledger.database import Database
from ..ledger.records import find_records
from ..ledger.shapes import list_confirmations
from ..prices.book import PriceBook
from ..prices.timeline import Timelines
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


class Evidence:
    def __init__(self) -> None:
        self.figures = Timelines()  # whether each stated cost agrees with the list
        self._contradictions = Timelines()  # by shape: yes for a contradiction, and no for a measurement
        self._reads_outside_prompt = Timelines()

    @classmethod
    def gather(cls, database: Database, book: PriceBook, start: datetime, end: datetime) -> "Evidence":
        """Reads the evidence that arose from `start` until just before `end`."""
        evidence = cls()
        contradictions = []
        for record in find_records(database, _MAY_BE_EVIDENCE, start, end):
            book.add_figure(record, evidence.figures)
            if record.outcome in _CONTRADICTING and record.shape_id:
                contradictions.append((record.started_at, record.shape_id, True))
            if record.reason == CACHE_EXCEEDS_PROMPT and _reads_more_than_its_prompt(record):
                evidence._reads_outside_prompt.add(_identify_relay(record), record.started_at, True)
        confirmed = list_confirmations(database, to_microseconds(start), to_microseconds(end) - 1)
        measurements = sorted(
            chain.from_iterable(_list_measurements(shape.id, times_us) for shape, times_us in confirmed)
        )
        for moment, shape_id, is_contradiction in merge(contradictions, measurements, key=itemgetter(0)):
            evidence._contradictions.add(shape_id, moment, is_contradiction)
        return evidence

    def extend(self, later: "Evidence") -> None:
        self.figures.extend(later.figures)
        self._contradictions.extend(later._contradictions)
        self._reads_outside_prompt.extend(later._reads_outside_prompt)

    def find_caveat(self, record: Record) -> Caveat | None:
        """Says why counts that their own gateway trusted are in doubt after all."""
        # A worker or a replica goes on marking until it hears of another's contradiction.
        if record.shape_id and self._contradictions.find_nearest(record.shape_id, record.time)[0]:
            return Caveat.AFTER_CONTRADICTION
        if self._reads_outside_prompt and any(one.cache_read_input_tokens for one in record.charges):
            nearest = self._reads_outside_prompt.find_nearest(_identify_relay(record), record.started_at)
            return Caveat.READS_OUTSIDE_PROMPT if any(nearest) else None
        return None


def _list_measurements(shape_id: str, times_us: list[int]) -> list[tuple[datetime, str, bool]]:
    return [(from_microseconds(at_us), shape_id, False) for at_us in times_us]


def _identify_relay(record: Record) -> tuple[str | None, ...]:
    return record.upstream, record.deployment, record.endpoint, record.served_model or record.model


def _reads_more_than_its_prompt(record: Record) -> bool:
    """True if the cache reads alone exceed the prompt count, so that they can't be a part of it."""
    counts = keep_counts(record.upstream_usage)
    prompt = counts.get("prompt_tokens") or counts.get("input_tokens", 0)
    return any(charge.cache_read_input_tokens > prompt for charge in record.charges)
