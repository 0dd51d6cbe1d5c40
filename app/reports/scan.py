"""Reads records in order, each as it is billed.

A record holds what one gateway knew when its request ended. These rules add what only the whole ledger shows.
None of them changes a row, and none depends on where the scan begins or ends.
"""

from collections.abc import Iterator, Sequence
from datetime import datetime

from msgspec import structs

from ..ledger.database import Database
from ..ledger.records import read_pages, step_back
from ..ledger.stored_responses import StoredResponses
from ..records.record import Record
from ..shapes.model import Shape
from ..usage.charges import Caveat, Certainty
from ..usage.errors import LOST_ANSWER_STATUSES
from ..usage.litellm import identify_answer
from .evidence import Evidence
from .fetches import charge_fetches_once
from .settling import Settler

REPLAY_WINDOW = 20_000  # a replay is known by an original among this many earlier requests
_TRUSTED = (Certainty.EXACT, Certainty.PARTIAL)


def scan(
    database: Database, start: datetime, end: datetime, evidence: Evidence, on_file: Sequence[Shape] = ()
) -> Iterator[Record]:
    """Yield the records of the requests that began from `start` until just before `end`."""
    replays = _ReplayWindow()
    settler = Settler(database, start, end, on_file)
    stored = StoredResponses(database)
    for page in read_pages(database, step_back(database, start, REPLAY_WINDOW), start):
        for record in page:
            replays.take(record)
    for page in read_pages(database, start, end, size=database.QUICKEST_PAGE_ROWS):
        for original, record in zip(page, charge_fetches_once(stored, page), strict=True):
            if replays.take(original) and record.charges:
                yield structs.replace(record, certainty=Certainty.UNVERIFIED, caveat=Caveat.MAYBE_REPLAYED)
            elif record.status in LOST_ANSWER_STATUSES and _was_taken_for_free(record):
                yield structs.replace(record, certainty=Certainty.UNKNOWN, caveat=Caveat.MAY_HAVE_WORKED)
            elif record.settling_facts:
                yield settler.settle(record)
            elif record.certainty in _TRUSTED and (caveat := evidence.find_caveat(record)):
                yield structs.replace(
                    record, certainty=Certainty.UNVERIFIED, caveat=caveat, double_counted_tokens=0
                )
            else:
                yield record


class _ReplayWindow:
    """Finds the replays from LiteLLM's cache that a gateway can't: those whose original went to another."""

    def __init__(self) -> None:
        self._position = 0
        # Each answer's last position. Dropping a whole generation is cheaper than dropping each answer.
        self._newer: dict[int, int] = {}
        self._older: dict[int, int] = {}

    def take(self, record: Record) -> bool:
        """Take every record in order, and return whether it repeats an earlier answer."""
        self._position += 1
        if not self._position % REPLAY_WINDOW:
            self._older = self._newer
            self._newer = {}
        if not record.is_from_litellm or record.is_fetch or not record.charges:
            return False
        if (answer := identify_answer(record.response_id, record.upstream_usage)) is None:
            return False
        last_position = self._newer.get(answer) or self._older.get(answer)
        self._newer[answer] = self._position
        return last_position is not None and self._position - last_position <= REPLAY_WINDOW


def _was_taken_for_free(record: Record) -> bool:
    """True for an upstream's error, which was stored as free before 0.4.0. Ours have no first byte."""
    return record.certainty is Certainty.FREE and record.endpoint != "other" and record.ttfb_ms is not None
