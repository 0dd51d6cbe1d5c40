"""Where a gateway commits its records: one row of a SQLite ledger's `inbox` for each commit, as log lines.

That writes one page, where a record in the two tables and their indexes writes three or more. The lines are
filed into those tables a moment later, many at once. Whoever opens the ledger files what is left, so a
killed gateway's records are seen like any others.
"""

import asyncio
import logging
from contextlib import suppress

from msgspec import DecodeError, json

from ..telemetry.record import Record
from .database import Busy, LedgerError
from .schema import TABLES, Row, format_marks, make_rows
from .sqlite import SqliteDatabase

FILING_SECONDS = 0.2
FILING_LINES = 256  # these take about 2 ms of the event loop
READERS_PATIENCE_SECONDS = 0.5

_decode_record = json.Decoder(Record).decode

logger = logging.getLogger(__name__)


class Inbox:
    """A gateway's side, on the event loop."""

    def __init__(self, database: SqliteDatabase) -> None:
        self._database = database
        self._new_lines = 0
        self._timer: asyncio.Handle | None = None
        self._is_failing = False

    def add(self, lines: list[bytes]) -> None:
        self._commit(lines)
        self._new_lines += len(lines)
        if self._new_lines >= FILING_LINES and not self._is_failing:
            self._plan_filing(0)
        elif not self._timer:
            self._plan_filing(FILING_SECONDS)

    def close(self, last_lines: list[bytes]) -> None:
        """It needs no event loop, and fails only if these lines can't be committed."""
        if self._timer:
            self._timer.cancel()
        if last_lines:
            self._commit(last_lines)
        with suppress(LedgerError):
            file_inbox(self._database)

    def _commit(self, lines: list[bytes]) -> None:
        self._database.query("INSERT INTO inbox (lines) VALUES (?)", (b"".join(lines),))

    def _plan_filing(self, seconds: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(seconds, self._file)

    def _file(self) -> None:
        self._timer, self._new_lines = None, 0
        try:
            if _file_oldest(self._database):
                self._plan_filing(0)
            self._is_failing = False
        except Busy:
            self._plan_filing(FILING_SECONDS)
        except LedgerError as error:
            if not self._is_failing:
                logger.warning("committed records wait in the ledger's inbox: %s", error)
            self._is_failing = True
            self._plan_filing(FILING_SECONDS)


def file_inbox(database: SqliteDatabase) -> None:
    if database.has_inbox and database.query("SELECT 1 FROM inbox LIMIT 1"):
        while _file_oldest(database):
            pass


def show_inbox(database: SqliteDatabase) -> None:
    """For a reader. If it can't write, it gets views that stand for the tables as they will be."""
    try:
        with database.limit_patience(READERS_PATIENCE_SECONDS):
            file_inbox(database)
    except LedgerError:
        pairs = _parse(database, database.query("SELECT serial, lines FROM inbox ORDER BY 1"))
        database.query("PRAGMA temp_store = MEMORY")
        for place, (table, columns) in enumerate(TABLES.items()):
            late = f"unfiled_{table}"
            database.query(f"CREATE TEMP TABLE {late} AS SELECT * FROM main.{table} LIMIT 0")
            database.query(f"CREATE INDEX {late}_ids ON {late} (id)")
            database.execute_many(
                f"INSERT INTO {late} VALUES ({format_marks(columns)})", [pair[place] for pair in pairs]
            )
            database.query(
                f"CREATE TEMP VIEW {table} AS SELECT * FROM main.{table}"
                f" WHERE id NOT IN (SELECT id FROM {late}) UNION ALL SELECT * FROM {late}"
            )


def _file_oldest(database: SqliteDatabase) -> bool:
    """Returns whether more may be left."""
    with database.transaction():
        commits = database.query(f"SELECT serial, lines FROM inbox ORDER BY 1 LIMIT {FILING_LINES + 1}")
        if commits:
            database.upsert(_parse(database, commits))
            database.query("DELETE FROM inbox WHERE serial <= ?", commits[-1][:1])
    return len(commits) > FILING_LINES


def _parse(database: SqliteDatabase, commits: list[Row]) -> list[tuple[Row, Row]]:
    # A line begins with its request's id, and only the last line of each request counts.
    latest = {line[: line.find(b",")]: line for _, lines in commits for line in lines.split(b"\n")[:-1]}
    try:
        return [make_rows(_decode_record(line), line) for line in latest.values()]
    except DecodeError as error:
        raise LedgerError(database.name, f"its inbox has a line that is not a record ({error})") from None
