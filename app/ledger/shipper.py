"""Moves rows from the spool to PostgreSQL, in a thread. The spool is a SQLite ledger on the local disk.

A row leaves the spool after PostgreSQL has committed it, and only if it has not changed since. Shipping a
row again changes nothing, so a crash at any point, or two processes on one spool, neither lose nor double it.
"""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from hashlib import sha256
from pathlib import Path

from ..config.ledger import PostgresUrl, find_state_folder
from .database import Database, LedgerError
from .opening import open_database
from .records import format_upsert
from .rows import COLUMNS
from .sqlite import SqliteDatabase

BATCH_ROWS = 250
INTERVAL_SECONDS = 0.25
RETRY_SECONDS = 1
EXIT_PATIENCE_SECONDS = 5

# A batch travels as one JSON text. Python never handles its rows, and so leaves the event loop alone.
_READ_BATCH = f"""
    SELECT count(*),
        json_group_array(json_object({", ".join(f"'{name}', {name}" for name in COLUMNS)})),
        json_group_array(json_array(started_at, id, revision))
    FROM (SELECT * FROM records ORDER BY started_at, id LIMIT {BATCH_ROWS})
"""
_STORE_BATCH = format_upsert(
    f"SELECT {', '.join(COLUMNS)} FROM json_populate_recordset(NULL::records, ?::json)"
)
_DELETE_BATCH = """
    DELETE FROM records WHERE (started_at, id, revision) IN (
        SELECT value ->> 0, value ->> 1, value ->> 2 FROM json_each(?)
    )
"""

logger = logging.getLogger(__name__)


def locate_spool(url: PostgresUrl) -> Path:
    """Each database has its own spool, which stays the same when the user or the password changes."""
    return find_state_folder() / f"spool-{sha256(url.name.encode()).hexdigest()[:12]}.db"


class Shipper:
    def __init__(self, url: PostgresUrl) -> None:
        self._url, self._path = url, locate_spool(url)
        self._remote: Database | None = None
        self._stopping = threading.Event()
        self.failures = 0

    @contextmanager
    def run(self) -> Iterator[None]:
        spool = SqliteDatabase(self._path)
        spool.query("PRAGMA temp_store = MEMORY")  # a read-only container has no folder for temporary files
        spool.query("PRAGMA wal_autocheckpoint = 0")
        thread = threading.Thread(target=self._ship_until_stopped, args=[spool], name="shipper", daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._stopping.set()
            thread.join(EXIT_PATIENCE_SECONDS)
            if left := self.count_backlog():
                logger.warning("rows not shipped: %.0f; they wait in %s for the next start", left, self._path)

    def count_backlog(self) -> float:
        """Any thread may ask."""
        with suppress(LedgerError), SqliteDatabase(self._path) as spool:
            return float(spool.query("SELECT count(*) FROM records")[0][0])
        return float("nan")

    def _ship_until_stopped(self, spool: SqliteDatabase) -> None:
        is_failing = False
        while True:
            is_last = self._stopping.is_set()
            try:
                while self._ship_batch(spool) == BATCH_ROWS:
                    pass
            except LedgerError as error:
                self.failures += 1
                self._disconnect()
                if not is_failing:
                    logger.warning("rows wait in %s until they can be shipped: %s", self._path, error)
                is_failing = True
                time.sleep(RETRY_SECONDS)
                continue
            if is_failing:
                logger.info("rows are shipped to %s again", self._url)
            is_failing = False
            if is_last:
                break
            self._stopping.wait(INTERVAL_SECONDS)
        self._disconnect()
        spool.close()

    def _ship_batch(self, spool: SqliteDatabase) -> int:
        [(count, rows, keys)] = spool.query(_READ_BATCH)
        if count:
            self._remote = self._remote or open_database(self._url, "create")
            self._remote.query(_STORE_BATCH, [rows])
            spool.query(_DELETE_BATCH, [keys])
        return int(count)

    def _disconnect(self) -> None:
        if self._remote:
            self._remote.close()
        self._remote = None
