"""Reads a period's records in order, each as it is billed. Every report is a loop over this.

A record holds what one gateway knew when its request ended. These rules add what only the whole ledger shows,
and none of them changes a row.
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
from ..usage.litellm import REMEMBERED_ANSWERS, ReplayDetector
from .fetches import charge_fetches_once
from .settling import Settler


def scan(
    database: Database, start: datetime, end: datetime, on_file: Sequence[Shape] = ()
) -> Iterator[Record]:
    replays, settler = ReplayDetector(), Settler(database, start, end, on_file)
    stored = StoredResponses(database)
    for page in read_pages(database, step_back(database, start, REMEMBERED_ANSWERS), start):
        for record in page:
            _is_replay(replays, record)
    for page in read_pages(database, start, end):
        for record in charge_fetches_once(stored, page):
            if _is_replay(replays, record):
                yield structs.replace(record, certainty=Certainty.UNVERIFIED, caveat=Caveat.MAYBE_REPLAYED)
            elif record.status in LOST_ANSWER_STATUSES and _was_taken_for_free(record):
                yield structs.replace(record, certainty=Certainty.UNKNOWN, caveat=Caveat.MAY_HAVE_WORKED)
            else:
                yield settler.settle(record) if record.settling_facts else record


def _is_replay(replays: ReplayDetector, record: Record) -> bool:
    """A gateway remembers only its own answers. The first may have gone to another, or before a restart."""
    if not (record.litellm_version or record.deployment) or record.is_fetch or not record.charges:
        return False
    return replays.is_replay(record.id, record.response_id, record.upstream_usage)


def _was_taken_for_free(record: Record) -> bool:
    """Before 0.4.0, every error of an upstream was stored as free. The gateway's own have no first byte."""
    return record.certainty is Certainty.FREE and record.endpoint != "other" and record.ttfb_ms is not None
