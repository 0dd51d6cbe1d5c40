"""Commits the gateway's rows from the event loop. Rows that come together share a commit.

A commit only appends to SQLite's write-ahead log, which is quicker than waking a thread. It never waits for
a lock or for the disk: a timer retries the first, and `checkpoints.py` does the second.
While commits fail, rows are held in memory, and those that may cost money also in the file of `rescue.py`.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from time import monotonic

from ..records.record import Record
from ..usage.charges import Certainty
from .database import Busy, FileDamaged, FileLost, LedgerError
from .rescue import locate_rescue_file, rescue_records, restore_rescued_records
from .sqlite import SqliteDatabase
from .storing import store_what_fits

GATHERING_TURNS = 6
LOCK_RETRY_SECONDS = 0.001
LOCK_TIMEOUT_SECONDS = 5
RECOVERY_SECONDS = 0.1
RECOVERY_ROWS = 200
# While the ledger fails, nothing new is forwarded. So only rows that cost nothing can pile up.
HELD_ROWS_LIMIT = 10_000

_REFUSING = "requests get a 503 until the ledger can be written: %s"

logger = logging.getLogger(__name__)


class Writer:
    """Writes records to the SQLite ledger or the spool, and holds them while it can't be written."""

    def __init__(self, database: SqliteDatabase) -> None:
        """Write through `database`, which is set never to wait for a lock or to make a checkpoint."""
        self._database = database
        database.query("PRAGMA busy_timeout = 0")
        database.query("PRAGMA wal_autocheckpoint = 0")
        self._openings: dict[str, Record] = {}  # dropped if their commit fails
        self._updates: dict[str, Record] = {}  # held if it fails
        self._waiters: dict[asyncio.Future[bool], str] = {}  # with the id of each one's record
        self._is_quiet = False  # the last commit served one request, and none came in the same turn
        self._recent: deque[list[Record]] = deque()  # committed since `take_recent`
        self._is_failing = False
        self.obstacle: LedgerError | None = None  # why not to write, even if a commit would succeed
        self.failures = self.dropped = 0

    @property
    def is_writable(self) -> bool:
        return not (self._is_failing or self.obstacle)

    def set_obstacle(self, obstacle: LedgerError | None) -> None:
        """Set or clear the reason why the ledger must not be written. Any thread may call this.

        FileDamaged is never cleared, since a write to a damaged file can seem to work.
        """
        if isinstance(self.obstacle, FileDamaged):
            return
        is_new = obstacle and str(obstacle) != str(self.obstacle)
        self.obstacle = obstacle
        if is_new:
            logger.warning(_REFUSING, obstacle)

    def take_recent(self) -> list[Record]:
        """Return the records committed since the last call, to be rescued if the file is lost."""
        return [record for _ in range(len(self._recent)) for record in self._recent.popleft()]

    def begin(self, record: Record) -> asyncio.Future[bool]:
        """Queue a request's first row, and return a future that says whether it was committed."""
        if not self._is_failing:
            self._openings[record.id] = record
        return self._await_commit(record.id)

    def update(self, record: Record) -> asyncio.Future[bool]:
        """Queue a later state of a request's row. The future says whether it was committed.

        If the commit fails, the row is held and written later.

        While the ledger is failing, a row that may have cost money also goes to the rescue file. Past
        HELD_ROWS_LIMIT, a free one is dropped.
        """
        if self._is_failing:
            self._rescue([record])
        if self.count_held() < HELD_ROWS_LIMIT or record.certainty is not Certainty.FREE:
            self._updates[record.id] = record
        else:
            self.dropped += 1
        return self._await_commit(record.id)

    def count_held(self) -> int:
        """Return how many rows wait in memory because the ledger can't be written."""
        return len(self._updates) if self._is_failing else 0

    def close(self) -> None:
        """Store the last rows, or save them in the rescue file. Call this after the loop has stopped."""
        path = self._database.path
        if self._updates and not self._store_last_rows():
            with suppress(OSError):  # the whole folder may have been moved
                path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            if rescue_records(path, self._updates.values()):
                notice = (
                    "rows wait in %s; the next start on this ledger adds them, and so does `ledger import`"
                )
                logger.warning(notice, locate_rescue_file(path))
            else:
                self.dropped += len(self._updates)
        if self.dropped:
            logger.warning(
                "records missing from the ledger: %d; run `usage-gateway ledger import USAGE_LOG`",
                self.dropped,
            )

    def _await_commit(self, record_id: str) -> asyncio.Future[bool]:
        """Start or schedule a commit, and return a future that says whether it stored this record."""
        # Each waiter has its own future, because a cancelled request cancels the one that it awaits.
        loop = asyncio.get_running_loop()
        waiter: asyncio.Future[bool] = loop.create_future()
        if self._is_failing:
            waiter.set_result(False)
            return waiter
        self._waiters[waiter] = record_id
        if self._is_quiet:  # waiting for others to share the commit would only add a turn of the loop
            self._is_quiet = False
            self._commit(monotonic() + LOCK_TIMEOUT_SECONDS)
        elif len(self._waiters) == 1:
            loop.call_soon(self._gather, 1, GATHERING_TURNS)
        return waiter

    def _gather(self, seen: int, turns_left: int) -> None:
        """Put the commit off while each turn of the event loop brings more rows, so that they share it."""
        if len(self._waiters) > seen and turns_left:
            asyncio.get_running_loop().call_soon(self._gather, len(self._waiters), turns_left - 1)
        else:
            self._commit(monotonic() + LOCK_TIMEOUT_SECONDS)

    def _commit(self, deadline: float) -> None:
        """Store the queued rows and answer their waiters. Retry a locked file until `deadline`.

        On failure, hold the rows and start recovering.
        """
        refused: list[str] = []
        try:
            refused = self._store([*self._openings.values(), *self._updates.values()])
            self._updates.clear()
        except Exception as error:  # whatever it is, the waiters must get their answer
            if isinstance(error, Busy) and monotonic() < deadline:
                asyncio.get_running_loop().call_later(LOCK_RETRY_SECONDS, self._commit, deadline)
                return
            self._is_failing = True
            self.failures += 1
            self._rescue(self._updates.values())
            if not self.obstacle:
                logger.warning(_REFUSING, error)
            asyncio.get_running_loop().call_later(RECOVERY_SECONDS, self._recover)
        self._openings.clear()
        waiters = self._waiters
        self._waiters = {}
        for waiter, record_id in waiters.items():
            if not waiter.cancelled():
                waiter.set_result(not self._is_failing and record_id not in refused)
        if len(waiters) == 1:
            waiter.get_loop().call_soon(self._note_quiet)

    def _note_quiet(self) -> None:
        """Let the next row be committed at once, unless other rows are already waiting."""
        self._is_quiet = not self._waiters

    def _recover(self) -> None:
        """Write the held rows a few at a time, and accept requests again when none is left."""
        loop = asyncio.get_running_loop()
        batch = dict(islice(self._updates.items(), RECOVERY_ROWS))
        try:
            self._store(list(batch.values()))  # also with no row held, to see that writing works
            if len(batch) == len(self._updates):
                restore_rescued_records(self._database)
        except Exception:
            self.failures += 1
            loop.call_later(RECOVERY_SECONDS, self._recover)
            return
        for record_id in batch:
            del self._updates[record_id]
        if self._updates:
            loop.call_soon(self._recover)
        else:
            self._is_failing = False
            logger.info("the ledger can be written again")

    def _store(self, records: list[Record]) -> list[str]:
        """Commit the records, and return the ids of those that can't be stored."""
        refused: list[str] = []
        if obstacle := self.obstacle:
            raise obstacle.with_traceback(None)
        try:
            if records:
                refused = store_what_fits(self._database, records)
            else:
                self._database.touch()
        except FileDamaged as damage:
            self.set_obstacle(damage)
            raise
        self._recent.append(records)
        self.failures += len(refused)
        return refused

    def _store_last_rows(self) -> bool:
        """Store the remaining rows at shutdown, even into the disk's reserve. Return whether that worked."""
        if isinstance(self.obstacle, FileLost):
            return False
        try:
            with self._database.limit_lock_wait(LOCK_TIMEOUT_SECONDS):
                store_what_fits(self._database, self._updates.values())
            restore_rescued_records(self._database)
        except Exception as error:
            logger.warning("%s", error)
            return False
        return True

    def _rescue(self, records: Iterable[Record]) -> None:
        """Append those records that may have cost money to the rescue file."""
        if costly := [record for record in records if record.certainty is not Certainty.FREE]:
            rescue_records(self._database.path, costly)
