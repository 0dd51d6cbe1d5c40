"""Where a gateway commits its records: one row of a SQLite ledger's `inbox` for each commit, as log lines.

That writes one page, where a record in the two tables and their indexes writes three or more. The lines are
filed into those tables a moment later, many at once. Whoever reads the records files what is left, so a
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
    """A gateway's side, on the event loop. If filing fails, the next commit or `upkeep.py` tries again."""

    def __init__(self, database: SqliteDatabase) -> None:
        self._database = database
        self._new_lines = 0
        self._timer: asyncio.Handle | None = None
        self._is_failing = False

    def add(self, lines: list[bytes]) -> None:
        commit_lines(self._database, lines)
        self._new_lines += len(lines)
        if self._new_lines >= FILING_LINES:
            self._plan_filing(0)
        elif not self._timer:
            self._plan_filing(FILING_SECONDS)

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        with suppress(LedgerError):
            file_inbox(self._database)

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
            pass
        except LedgerError as error:
            if not self._is_failing:
                logger.warning("committed records wait in the ledger's inbox: %s", error)
            self._is_failing = True


def commit_lines(database: SqliteDatabase, lines: list[bytes]) -> None:
    database.query("INSERT INTO inbox (lines) VALUES (?)", (b"".join(lines),))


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
        pairs, _ = _parse(database, database.query("SELECT serial, lines FROM inbox ORDER BY 1"))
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
            pairs, unreadable = _parse(database, commits)
            database.upsert(pairs)
            database.execute_many("INSERT INTO unreadable VALUES (?)", unreadable)
            database.query("DELETE FROM inbox WHERE serial <= ?", commits[-1][:1])
    return len(commits) > FILING_LINES


def _parse(database: SqliteDatabase, commits: list[Row]) -> tuple[list[tuple[Row, Row]], list[Row]]:
    """The rows for each request's last readable line, and the damaged lines, which must block nothing."""
    pairs, unreadable = {}, []
    for line in reversed([line for _, lines in commits for line in lines.splitlines()]):
        if (start := line[: line.find(b",")]) not in pairs:  # a line starts with its request's id
            try:
                pairs[start] = make_rows(_decode_record(line), line)
            except (DecodeError, UnicodeError, RecursionError):
                logger.warning(
                    "a damaged record in %s is left out; see its table `unreadable`", database.name
                )
                unreadable.append((line,))
    return [*reversed(pairs.values())], unreadable
