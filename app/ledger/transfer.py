"""Export, import and prune. They work in small batches, so a gateway on the same file never waits long."""

import time
from collections.abc import Iterator, Sequence
from datetime import datetime

from msgspec import json, structs

from ..telemetry.record import Record
from .database import Database
from .schema import Row, compute_revision, format_marks, make_rows, to_microseconds

BATCH_ROWS = 500
PAUSE_SECONDS = 0.002  # longer than a gateway waits between its attempts to get the write lock
_FIRST, _LAST = -(2**63), 2**63 - 1
_IS_FETCHED_SINCE = """response_id <> '' AND EXISTS (
    SELECT 1 FROM requests f WHERE f.is_fetch = 1 AND f.response_id = requests.response_id
    AND f.upstream = requests.upstream AND f.started_us >= {:d}
)"""


def export_lines(database: Database, before: datetime | None = None) -> Iterator[list[str]]:
    """Oldest first."""
    line = "(SELECT line FROM records WHERE records.id = requests.id)"
    for batch in _walk(database, f"started_us, id, {line}", before):
        yield [row[2] for row in batch]


def import_records(database: Database, records: Sequence[Record]) -> int:
    """Takes one batch. Returns how many of the records were new, or a later state of a stored one."""
    stored = database.query_ids(
        "SELECT id, revision, line FROM records WHERE id", [one.id for one in records]
    )
    known = {row[0]: row for row in stored}
    rows = []
    for record in records:
        if record.id in known:
            _, revision, line = known[record.id]
            if compute_revision(record) <= revision:
                continue
            # The start is part of a row's key. If a log shipper has rounded it, that must not add a row.
            record = structs.replace(record, started_at=json.decode(line, type=Record).started_at)
            if compute_revision(record) <= revision:
                continue
        rows.append(make_rows(record))
        known[record.id] = rows[-1][0]
    if rows:
        database.store_rows(rows)
    return len(rows)


def prune(database: Database, before: datetime) -> Iterator[int]:
    """Yields the size of each batch that it has deleted."""
    # Without the request that bears a response's charges, a report would charge a later fetch of it.
    can_go = f"NOT ({_IS_FETCHED_SINCE.format(to_microseconds(before))})"
    for batch in _walk(database, "started_us, id", before, can_go):
        ids, marks = [row[1] for row in batch], format_marks(batch)
        with database.transaction():
            database.query(f"DELETE FROM records WHERE id IN ({marks})", ids)
            database.query(
                f"DELETE FROM requests WHERE started_us BETWEEN ? AND ? AND id IN ({marks})",
                [batch[0][0], batch[-1][0], *ids],
            )
        yield len(batch)
        time.sleep(PAUSE_SECONDS)


def _walk(
    database: Database, columns: str, before: datetime | None, test: str = "1 = 1"
) -> Iterator[list[Row]]:
    """Batches of `requests` in the order of their key, with which `columns` must begin."""
    statement = (
        f"SELECT {columns} FROM requests WHERE (started_us, id) > (?, ?) AND started_us < ?"
        f" AND {test} ORDER BY started_us, id LIMIT {BATCH_ROWS}"
    )
    position: Row = (_FIRST, "")
    while batch := database.query(statement, [*position, to_microseconds(before) if before else _LAST]):
        yield batch
        position = batch[-1][:2]
