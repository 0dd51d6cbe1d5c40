"""Turns the log lines that earlier releases stored into rows. Each batch frees the room for the next."""

import logging
import re

from msgspec import DecodeError

from ...records.log import parse_line
from ..database import Database
from ..merging import merge_records
from ..records import UPSERT
from ..rows import make_damaged_record, make_row
from .progress import Progress

BATCH_ROWS = 5000

_find_id = re.compile(rb"[0-9a-f]{32}").search

logger = logging.getLogger(__name__)


def apply(database: Database, progress: Progress) -> bool:
    """Move one batch of old records, and return False. After the last, drop their tables and return True."""
    if progress.total is None:
        [(progress.total,)] = database.query("SELECT count(*) FROM old_records")
    if _move_records(database, progress):
        return False
    _store_lines(database, [("", line) for (lines,) in _read_inbox(database) for line in lines.splitlines()])
    # A request whose only line is damaged must not vanish from the bill.
    lines = database.query("SELECT line FROM unreadable")
    ids = {found[0].decode() for (line,) in lines if (found := _find_id(line))}
    merge_records(database, [make_damaged_record(record_id) for record_id in ids])
    database.query("DROP TABLE old_records")
    database.query("DROP TABLE inbox")
    return True


def _move_records(database: Database, progress: Progress) -> int:
    """Move the next batch from `old_records` to `records`, and return its size."""
    statement = f"SELECT id, {database.AS_BYTES.format('line')} FROM old_records WHERE id > ? ORDER BY id"
    rows = database.query(f"{statement} LIMIT {BATCH_ROWS}", [progress.last_key])
    if rows:
        _store_lines(database, rows)
        database.query("DELETE FROM old_records WHERE id > ? AND id <= ?", [progress.last_key, rows[-1][0]])
        progress.advance(len(rows), rows[-1][0])
    return len(rows)


def _read_inbox(database: Database) -> list[tuple[bytes]]:
    """Return the inbox's lines, which a killed gateway committed in its last moment."""
    return database.query("SELECT lines FROM inbox ORDER BY serial")


def _store_lines(database: Database, lines: list[tuple[str, bytes]]) -> None:
    """Store log lines as rows, and set damaged ones aside. Each comes with its request's id, or with ""."""
    rows = []
    for record_id, line in lines:
        try:
            rows.append(make_row(parse_line(line)))
        except (DecodeError, UnicodeError, RecursionError):
            logger.warning("a damaged record in %s was set aside; see its table `unreadable`", database.name)
            database.query("INSERT INTO unreadable VALUES (?)", [f"{record_id} ".lstrip().encode() + line])
    database.execute_many(UPSERT, rows)
