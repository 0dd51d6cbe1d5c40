"""The spool: a SQLite ledger on the local disk, whose rows are on their way to PostgreSQL.

Rows leave its table `records` in numbered batches, which stay in the table `shipped` for a day.
A batch is one JSON text. Python never handles its rows, and so leaves the event loop alone.
"""

import zlib
from collections.abc import Iterator
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from msgspec import json

from ..config.ledger import PostgresUrl, find_state_folder
from ..records.clock import DAY_US, read_clock
from ..records.record import Record
from .database import Database
from .rows import COLUMNS, read_row
from .sqlite import SqliteDatabase

BATCH_ROWS = 250
DROPPED_BATCHES = 20  # at a time, since the gateway's commits wait meanwhile

_READ_WAITING = f"""
    SELECT count(*),
        json_group_array(json_object({", ".join(f"'{name}', {name}" for name in COLUMNS)})),
        json_group_array(json_array(started_at, id, revision))
    FROM (SELECT * FROM records ORDER BY started_at, id LIMIT {BATCH_ROWS})
"""
_DELETE_UNCHANGED = """
    DELETE FROM records WHERE (started_at, id, revision) IN (
        SELECT value ->> 0, value ->> 1, value ->> 2 FROM json_each(?)
    )
"""


class WaitingRows(NamedTuple):
    """The next rows to ship: their number, and JSON arrays of the rows and of their keys."""

    size: int
    rows: str
    keys: str


class Batch(NamedTuple):
    """A numbered group of shipped rows, as one JSON array."""

    number: int
    rows: str


def locate_spool(url: PostgresUrl) -> Path:
    """Return the path of this database's spool. It stays the same when the user or the password changes."""
    return find_state_folder() / f"spool-{sha256(url.name.encode()).hexdigest()[:12]}.db"


class Spool(SqliteDatabase):
    def __init__(self, path: Path) -> None:
        """Open the spool's file with automatic checkpoints off, and give it a random id if it has none."""
        super().__init__(path)
        self.query("PRAGMA temp_store = MEMORY")  # a read-only container has no folder for temporary files
        self.query("PRAGMA wal_autocheckpoint = 0")
        self.query("INSERT INTO spool SELECT hex(randomblob(16)), 0 WHERE NOT EXISTS (SELECT 1 FROM spool)")
        self.id: str = self.query("SELECT id FROM spool")[0][0]

    def read_waiting(self) -> WaitingRows:
        """Return the oldest rows that have not been shipped, at most one batch of them."""
        return WaitingRows(*self.query(_READ_WAITING)[0])

    def read_batch_numbers(self) -> tuple[int, int]:
        """Return the numbers of the last batch that was deleted, and of the last that was shipped."""
        statement = "SELECT last_dropped_batch, (SELECT coalesce(max(batch), 0) FROM shipped) FROM spool"
        [(dropped, kept)] = self.query(statement)
        return dropped, max(dropped, kept)

    def mark_shipped(self, number: int, waiting: WaitingRows) -> None:
        """Keep the rows as batch `number`, and take those that have not changed since out of `records`."""
        compressed = zlib.compress(waiting.rows.encode(), level=1)
        self.query("INSERT INTO shipped VALUES (?, ?, ?)", [number, read_clock(), compressed])
        self.query(_DELETE_UNCHANGED, [waiting.keys])

    def drop_old_batches(self) -> None:
        """Delete the shipped batches that are over a day old."""
        while self._drop_oldest(read_clock() - DAY_US):
            pass

    def make_room(self) -> None:
        """Delete the oldest shipped batches while the spool is larger than the free space on its disk."""
        while True:
            space = self.measure_space()
            if space.used <= space.left or not self._drop_oldest(before_us=2**62):
                return

    def _drop_oldest(self, before_us: int) -> bool:
        """Delete a few of the oldest batches from before this time. Return whether there were any."""
        oldest = f"SELECT batch, at_us FROM shipped ORDER BY batch LIMIT {DROPPED_BATCHES}"
        [(last,)] = self.query(f"SELECT max(batch) FROM ({oldest}) WHERE at_us < ?", [before_us])
        if last:
            self.query("UPDATE spool SET last_dropped_batch = max(last_dropped_batch, ?)", [last])
            self.query("DELETE FROM shipped WHERE batch <= ?", [last])
        return bool(last)


def read_batch_after(spool: Database, number: int) -> Batch | None:
    """Return the first kept batch after `number`, or None. A damaged batch comes back empty."""
    statement = "SELECT batch, compressed_rows FROM shipped WHERE batch > ? ORDER BY batch LIMIT 1"
    if not (found := spool.query(statement, [number])):
        return None
    try:
        return Batch(found[0][0], zlib.decompress(found[0][1]).decode())
    except zlib.error:
        spool.notice_damage("shipped", f"batch {found[0][0]}")
        return Batch(found[0][0], "[]")


def read_shipped_records(spool: Database) -> Iterator[Record]:
    """Yield the records of every batch that the spool has shipped and still keeps."""
    number = 0
    while batch := read_batch_after(spool, number):
        number = batch.number
        yield from (read_row(tuple(map(row.get, COLUMNS))) for row in json.decode(batch.rows))
