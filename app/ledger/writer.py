"""Commits the gateway's rows from the event loop. Rows that come together share a commit.

A commit only appends to SQLite's write-ahead log, which is quicker than waking a thread. It never waits for
a lock or for the disk: a timer retries the first, and `checkpoints.py` does the second.
"""

import asyncio
import logging
from itertools import islice
from time import monotonic

from ..records.record import Record
from ..usage.charges import Certainty
from .database import Busy, LedgerError
from .records import store_records
from .sqlite import SqliteDatabase

GATHERING_TURNS = 6
LOCK_RETRY_SECONDS = 0.001
LOCK_PATIENCE_SECONDS = 5
RECOVERY_SECONDS = 0.1
RECOVERY_ROWS = 200
# While the ledger fails, nothing new is forwarded. So only rows that cost nothing can pile up.
HELD_ROWS_LIMIT = 10_000

logger = logging.getLogger(__name__)


class Writer:
    def __init__(self, database: SqliteDatabase) -> None:
        self._database = database
        database.query("PRAGMA busy_timeout = 0")
        database.query("PRAGMA wal_autocheckpoint = 0")
        self._openings: dict[str, Record] = {}  # dropped if their commit fails
        self._updates: dict[str, Record] = {}  # held if it fails
        self._waiters: list[asyncio.Future[bool]] = []
        self._is_quiet = False  # the last commit served one request, and none came in the same turn
        # A reason not to write that SQLite can't see. Another thread sets it.
        self.obstacle: str | None = None
        self.is_writable = True
        self.commits = self.failures = self.dropped = 0

    def begin(self, record: Record) -> asyncio.Future[bool]:
        if self.is_writable:
            self._openings[record.id] = record
        return self._await_commit()

    def update(self, record: Record) -> asyncio.Future[bool]:
        if self.is_writable or self.count_held() < HELD_ROWS_LIMIT or record.certainty is not Certainty.FREE:
            self._updates[record.id] = record
        else:
            self.dropped += 1
        return self._await_commit()

    def count_held(self) -> int:
        return 0 if self.is_writable else len(self._updates)

    def close(self) -> None:
        """Call it when the loop has stopped."""
        try:
            with self._database.limit_patience(LOCK_PATIENCE_SECONDS):
                if self._updates:
                    store_records(self._database, self._updates.values())
        except LedgerError as error:
            self.dropped += len(self._updates)
            logger.warning("%s", error)
        if self.dropped:
            logger.warning(
                "records missing from the ledger: %d; import the usage log to add them", self.dropped
            )

    def _await_commit(self) -> asyncio.Future[bool]:
        # Each waiter has its own future, because a cancelled request cancels the one that it awaits.
        loop = asyncio.get_running_loop()
        waiter: asyncio.Future[bool] = loop.create_future()
        if not self.is_writable:
            waiter.set_result(False)
            return waiter
        self._waiters.append(waiter)
        if self._is_quiet:  # waiting for others to share the commit would only add a turn of the loop
            self._is_quiet = False
            self._commit(monotonic() + LOCK_PATIENCE_SECONDS)
        elif len(self._waiters) == 1:
            loop.call_soon(self._gather, 1, GATHERING_TURNS)
        return waiter

    def _gather(self, seen: int, turns_left: int) -> None:
        """Waits while each turn brings more rows. Their requests then go on in step, which spares the CPU."""
        if len(self._waiters) > seen and turns_left:
            asyncio.get_running_loop().call_soon(self._gather, len(self._waiters), turns_left - 1)
        else:
            self._commit(monotonic() + LOCK_PATIENCE_SECONDS)

    def _commit(self, deadline: float) -> None:
        try:
            self._store([*self._openings.values(), *self._updates.values()])
            self._updates.clear()
        except LedgerError as error:
            if isinstance(error, Busy) and monotonic() < deadline:
                asyncio.get_running_loop().call_later(LOCK_RETRY_SECONDS, self._commit, deadline)
                return
            self.is_writable = False
            self.failures += 1
            logger.warning("requests get a 503 until the ledger can be written: %s", error)
            asyncio.get_running_loop().call_later(RECOVERY_SECONDS, self._recover)
        self._openings.clear()
        waiters, self._waiters = self._waiters, []
        for waiter in waiters:
            if not waiter.cancelled():
                waiter.set_result(self.is_writable)
        if len(waiters) == 1:
            waiters[0].get_loop().call_soon(self._note_quiet)

    def _note_quiet(self) -> None:
        self._is_quiet = not self._waiters

    def _recover(self) -> None:
        """Writes the held rows a few at a time, and takes requests again when none is left."""
        loop = asyncio.get_running_loop()
        batch = dict(islice(self._updates.items(), RECOVERY_ROWS))
        try:
            self._store(list(batch.values()))  # also with no row held, to see that writing works
        except LedgerError:
            self.failures += 1
            loop.call_later(RECOVERY_SECONDS, self._recover)
            return
        for record_id in batch:
            del self._updates[record_id]
        if self._updates:
            loop.call_soon(self._recover)
        else:
            self.is_writable = True
            logger.info("the ledger can be written again")

    def _store(self, records: list[Record]) -> None:
        if self.obstacle:
            raise LedgerError(self._database.name, self.obstacle)
        if records:
            store_records(self._database, records)
        else:
            self._database.touch()
        self.commits += 1
