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
    """Yields how many it has deleted of each page. Pages keep a gateway on the same file from waiting long.

    The requests about one stored response or batch go together or not at all.
    """
    stored = StoredResponses(database)
    for page in read_pages(database, end=before):
        related = stored.read_related(page).items()
        kept = {key for key, own in related if any(one.is_fetch and one.started_at >= before for one in own)}
        doomed = [
            one
            for one in page
            if stored.find_key(one) not in kept and not _links_later_fetch(database, one, before)
        ]
        delete_records(database, doomed)
        yield len(doomed)
        time.sleep(PAUSE_SECONDS)


def _links_later_fetch(database: Database, record: Record, before: datetime) -> bool:
    """A list of batches may be all that says which batch a file belongs to."""
    return any(one.started_at >= before for one in read_stored_responses(database, record.batch_files or ()))


def prune_shapes(database: Database, before: datetime) -> int:
    """Returns how many it has dropped.

    A shapes file may hold any shape, and we can't see those files. So the status of a replaced one stays.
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
