"""Checkpoints of a gateway's SQLite file, in a thread, since they wait for the disk.

A checkpoint copies the write-ahead log into the file and syncs both. The same thread sees whether the file is
still in its place, and whether its disk has room.
"""

import os
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from .database import LedgerError
from .sqlite import SqliteDatabase
from .writer import Writer

INTERVAL_SECONDS = 0.5
LOG_LIMIT_PAGES = 4096
LOCK_PATIENCE_MS = 5  # the gateway's commits wait while a checkpoint waits for a reader
# Deleting rows takes space too. A ledger that had filled its disk could be neither shipped nor pruned.
RESERVE_BYTES = 64 * 2**20


@contextmanager
def run_checkpoints(database: SqliteDatabase, writer: Writer) -> Iterator[None]:
    """`database` is a connection of its own to the writer's file."""
    database.query(f"PRAGMA busy_timeout = {LOCK_PATIENCE_MS}")
    opened, stopping = database.path.stat(), threading.Event()

    def run() -> None:
        saved_commits = 0
        while not stopping.wait(INTERVAL_SECONDS):
            with suppress(LedgerError, OSError):  # the writer tells of any failure that lasts
                writer.obstacle = _find_obstacle(database, opened)
                if (commits := writer.commits) != saved_commits or not writer.is_writable:
                    _checkpoint(database)
                    saved_commits = commits

    thread = threading.Thread(target=run, name="checkpoints", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopping.set()
        thread.join()


def _find_obstacle(database: SqliteDatabase, opened: os.stat_result) -> str | None:
    if not database.path.exists() or not os.path.samestat(opened, database.path.stat()):
        return "the file was moved or deleted; put it back, or restart the gateway"
    disk = shutil.disk_usage(database.path)
    [(reusable,)] = database.query(
        "SELECT freelist_count * page_size FROM pragma_freelist_count, pragma_page_size"
    )
    return "the disk is full" if disk.free + reusable < min(RESERVE_BYTES, disk.total // 4) else None


def _checkpoint(database: SqliteDatabase) -> None:
    [(_, pages, copied)] = database.query("PRAGMA wal_checkpoint(PASSIVE)")
    if copied < pages:  # a report is reading, and commits must not wait for it
        return
    if pages > LOG_LIMIT_PAGES:
        # The log starts over only when all of it is copied, which never happens beside steady writes.
        # So catch up once more, and hold the commits back for the little that is left.
        database.query("PRAGMA wal_checkpoint(PASSIVE)")
        database.query("PRAGMA wal_checkpoint(RESTART)")
    database.touch()  # the write that starts the log over syncs the disk, so make it here
