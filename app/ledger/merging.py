"""Adds records from elsewhere to a ledger that may have them already."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from msgspec import structs

from ..records.record import Record
from .database import Database
from .records import UPSERT
from .rows import compute_revision, format_moment, make_row

# A request's start is part of its row's key, and a log shipper may have rounded it.
ROUNDING = timedelta(seconds=1)


def merge_records(database: Database, records: Sequence[Record]) -> int:
    """Store the records, and return how many were new or a later state of a stored one.

    A record that is older than its stored row is skipped. Call this inside a transaction.
    """
    stored = _find_stored(database, records)
    rows = []
    added = 0
    for record in records:
        started_at, stored_revision = stored.get(record.id, (record.started_at, None))
        if stored_revision is not None and compute_revision(record) < stored_revision:
            continue
        # The same state is written again, which mends a damaged row.
        added += compute_revision(record) != stored_revision
        record = structs.replace(record, started_at=started_at)
        stored[record.id] = started_at, compute_revision(record)
        rows.append(make_row(record))
    database.execute_many(UPSERT, rows)
    return added


def _find_stored(database: Database, records: Sequence[Record]) -> dict[str, tuple[datetime, int | None]]:
    """Return the stored start and revision of each of these records that the ledger has, by id."""
    spans: list[list[datetime]] = []
    for started_at in sorted(record.started_at for record in records):
        if not spans or started_at - spans[-1][1] > 60 * ROUNDING:
            spans.append([started_at - ROUNDING, started_at])
        spans[-1][1] = started_at + ROUNDING
    ids = {record.id for record in records}
    statement = "SELECT id, started_at, revision FROM records WHERE started_at BETWEEN ? AND ?"
    return {
        record_id: (datetime.fromisoformat(started_at), revision)
        for span in spans
        for record_id, started_at, revision in database.query(statement, [*map(format_moment, span)])
        if record_id in ids
    }
