"""Deletes old records, and the shapes that only they needed."""

import time
from collections.abc import Iterator
from datetime import datetime

from ..records.clock import SECOND_US, to_microseconds
from ..records.record import Record
from ..shapes.known import ShapeStatus
from .database import Database
from .records import delete_records, read_pages, read_stored_responses
from .stored_responses import StoredResponses

PAUSE_SECONDS = 0.002  # longer than a gateway waits between its attempts to get the write lock
LATE_SETTLING_US = 60 * SECOND_US  # a measurement also settles the records of the next few seconds


def prune_records(database: Database, before: datetime) -> Iterator[int]:
    """Delete the records that began before `before`, and yield how many went from each page.

    Deleting by pages keeps a gateway on the same file from waiting long. The requests about a stored response
    or batch are all kept if it was fetched after the cutoff.
    """
    stored = StoredResponses(database)
    for page in read_pages(database, end=before):
        related = stored.read_related(page).items()
        kept = {
            key
            for key, requests in related
            if any(one.is_fetch and one.started_at >= before for one in requests)
        }
        doomed = [
            one
            for one in page
            if stored.find_key(one) not in kept and not _links_later_fetch(database, one, before)
        ]
        delete_records(database, doomed)
        yield len(doomed)
        time.sleep(PAUSE_SECONDS)


def _links_later_fetch(database: Database, record: Record, before: datetime) -> bool:
    """Return whether the record names a batch file that was fetched from `before` on.

    Such a record must stay, since it may be all that says which batch the file belongs to.
    """
    return any(one.started_at >= before for one in read_stored_responses(database, record.batch_files or ()))


def prune_shapes(database: Database, before: datetime) -> int:
    """Drop old confirmations, and the shapes that can no longer mark or settle. Return how many shapes went.

    A replaced shape keeps its status, since a shapes file that we can't see may still hold it.
    """
    settles_nothing = """NOT EXISTS (
        SELECT 1 FROM confirmations WHERE upstream = shapes.upstream AND shape_id = shapes.id
    )"""
    with database.transaction():
        database.query(
            "DELETE FROM confirmations WHERE at_us < ?", [to_microseconds(before) - LATE_SETTLING_US]
        )
        dropped = database.query(
            "UPDATE shapes SET body = '', is_learnt = 0, changes = changes + 1"
            f" WHERE body <> '' AND (is_learnt = 0 OR is_replaced = 1) AND {settles_nothing} RETURNING 1"
        )
        has_no_status = " AND ".join(f"{name} = 0" for name in ShapeStatus._fields)
        database.query(f"DELETE FROM shapes WHERE body = '' AND {has_no_status}")
    return len(dropped)
