"""Ships rows from the spool to PostgreSQL, in a thread.

A row stops waiting after PostgreSQL has committed it, and only if it has not changed since. Shipping a row
again changes nothing, so a crash at any point, or two processes on one spool, neither lose nor double it.
PostgreSQL commits each batch's number with it. If that number goes back, as in a failover, rows were lost.
"""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ..config.ledger import PostgresUrl
from .database import Database, LedgerError
from .opening import open_database
from .records import format_upsert
from .rows import COLUMNS
from .spool import BATCH_ROWS, Batch, Spool, locate_spool, read_batch_after
from .sqlite import SqliteDatabase

INTERVAL_SECONDS = 0.25
RETRY_SECONDS = 1
EXIT_TIMEOUT_SECONDS = 5

_STORE_ROWS = format_upsert(
    f"SELECT {', '.join(COLUMNS)} FROM json_populate_recordset(NULL::records, ?::json)"
)

logger = logging.getLogger(__name__)


class Shipper:
    """Moves the spool's rows to PostgreSQL in the background, and retries through outages."""

    def __init__(self, url: PostgresUrl) -> None:
        self._url = url
        self._path = locate_spool(url)
        self._remote: Database | None = None
        self._stopping = threading.Event()
        self._is_repairing = False
        self.failures = 0

    @contextmanager
    def run(self) -> Iterator[None]:
        """Ship in a thread while the context lasts. At its end, give the last rows a few seconds."""
        spool = Spool(self._path)
        thread = threading.Thread(target=self._ship_until_stopped, args=[spool], name="shipper", daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._stopping.set()
            thread.join(EXIT_TIMEOUT_SECONDS)
            if left := self.count_backlog():
                logger.warning("rows not shipped: %.0f; they wait in %s for the next start", left, self._path)

    def count_backlog(self) -> float:
        """Return how many rows wait in the spool, or NaN if it can't be read. Any thread may call this."""
        with suppress(LedgerError), SqliteDatabase(self._path) as spool:
            return float(spool.query("SELECT count(*) FROM records")[0][0])
        return float("nan")

    def _ship_until_stopped(self, spool: Spool) -> None:
        """Ship batches in a loop until told to stop, ship what is left, and close both connections.

        A failure is counted and retried on a new connection. Only an outage's start and end are logged.
        """
        is_failing = False
        while True:
            is_last = self._stopping.is_set()
            try:
                while self._ship_batch(spool):
                    pass
            except Exception as error:
                self.failures += 1
                self._disconnect()
                if not is_failing:
                    message = "rows wait in %s until they can be shipped: %s"
                    logger.warning(message, self._path, error, exc_info=not isinstance(error, LedgerError))
                is_failing = True
                if is_last and not self.count_backlog():
                    break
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

    def _ship_batch(self, spool: Spool) -> bool:
        """Ship one batch, or resend one that PostgreSQL has lost. Return whether there may be more to do.

        It connects if necessary, and deletes shipped batches that are old or that the disk has no room for.
        """
        spool.make_room()
        # PostgreSQL is asked last, or it would seem to lack what another process ships meanwhile.
        waiting = spool.read_waiting()
        (last_dropped, last_shipped) = spool.read_batch_numbers()
        remote = self._remote = self._remote or open_database(self._url, "create")
        last_stored = _read_last_batch(remote, spool)
        if last_stored < last_shipped:
            self._repair(remote, spool, last_stored, last_dropped)
            return True
        if self._is_repairing:
            logger.info("%s has caught up with %s", self._url, self._path)
        self._is_repairing = False
        spool.drop_old_batches()
        if not waiting.size:
            return False
        if not _store_batch(remote, spool, Batch(last_stored + 1, waiting.rows), last_stored):
            return True
        spool.mark_shipped(last_stored + 1, waiting)
        return waiting.size == BATCH_ROWS

    def _repair(self, remote: Database, spool: Spool, last_stored: int, last_dropped: int) -> None:
        """Resend the next batch that PostgreSQL has lost, or skip those that the spool no longer keeps."""
        if not self._is_repairing:
            logger.warning("%s has lost rows, as in a failover; they are shipped again", self._url)
        self._is_repairing = True
        if last_stored < last_dropped:
            logger.warning(
                "%s no longer has the oldest lost rows; run `usage-gateway ledger import USAGE_LOG`",
                self._path,
            )
            _store_batch(remote, spool, Batch(last_dropped, "[]"), last_stored)
        elif batch := read_batch_after(spool, last_stored):
            _store_batch(remote, spool, batch, last_stored)

    def _disconnect(self) -> None:
        if self._remote:
            with suppress(Exception):  # shipping must go on
                self._remote.close()
        self._remote = None


def _read_last_batch(remote: Database, spool: Spool) -> int:
    """Return the number of this spool's last batch in PostgreSQL. A new spool is registered with 0."""
    if found := remote.query("SELECT last_batch FROM shipments WHERE spool_id = ?", [spool.id]):
        return int(found[0][0])
    remote.query("INSERT INTO shipments VALUES (?, 0) ON CONFLICT DO NOTHING", [spool.id])
    return 0


def _store_batch(remote: Database, spool: Spool, batch: Batch, previous: int) -> bool:
    """Store the batch in PostgreSQL if the last one there is `previous`, and return whether it was.

    Another process or a failover may have changed that number meanwhile.
    """
    statement = "UPDATE shipments SET last_batch = ? WHERE spool_id = ? AND last_batch = ? RETURNING 1"
    with remote.transaction():
        if is_next := bool(remote.query(statement, [batch.number, spool.id, previous])):
            remote.query(_STORE_ROWS, [batch.rows])
    return is_next
