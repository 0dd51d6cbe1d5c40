"""Checkpoints and watches a gateway's SQLite file. Both run in a thread, since they wait for the disk.

A checkpoint copies the write-ahead log into the file and syncs both. The same thread checks that the file is
still in its place and undamaged, and that its disk has room.

Only one process of a gateway makes checkpoints, so it can tell its own changes from another program's.
"""

import os
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from time import monotonic
from typing import Protocol

from typing_extensions import override

from ..records.record import Record
from ..records.repeating import repeat_in_thread
from .database import FileDamaged, FileLost, LedgerError
from .rescue import rescue_records, stat_if_same
from .sqlite import SqliteDatabase
from .writer import Writer

INTERVAL_SECONDS = 0.5
LOG_LIMIT_PAGES = 4096
LOCK_TIMEOUT_MS = 5  # the gateway's commits wait while a checkpoint waits for a reader
EXIT_TIMEOUT_SECONDS = 5
CHECKED_BYTES = 64 * 2**20  # a larger file is checked only if it shrinks
CHECKING_SHARE = 0.01  # the most of the thread's time that integrity checks may take

_MOVED = (
    "the file was moved, replaced or deleted; put it back,"
    " or restart the gateway and run `usage-gateway ledger import MOVED_FILE USAGE_LOG`"
)


class Flag(Protocol):
    """An event that threads or processes share, such as `threading.Event`."""

    def set(self) -> None: ...

    def is_set(self) -> bool: ...


def check_not_lost(path: Path, file: os.stat_result, damage: Flag) -> os.stat_result:
    """Return the file's current `stat`. Raise FileLost if it has left `path`, or `damage` is set."""
    if damage.is_set():
        raise FileDamaged(path, "another process of this gateway found it so")
    if not (now := stat_if_same(file, path)):
        raise FileLost(path, _MOVED)
    return now


class FileWatch:
    """Watches the ledger's file, and stops a writer while the file is lost or its disk is full."""

    # Another process reports damage with a delay, so the rows of a few earlier rounds are kept for a rescue.
    KEPT_ROUNDS = 3

    def __init__(self, database: SqliteDatabase, writer: Writer, damage: Flag | None = None) -> None:
        """Watch through `database`, which must be a connection that nothing else uses.

        The process that finds the file damaged sets `damage`, to tell the gateway's other processes.
        """
        database.query(f"PRAGMA busy_timeout = {LOCK_TIMEOUT_MS}")
        self._database = database
        self._writer = writer
        self._damage = damage or threading.Event()
        self._last_seen = database.path.stat()
        self._earlier: deque[list[Record]] = deque(maxlen=self.KEPT_ROUNDS)

    @contextmanager
    def run(self) -> Iterator[None]:
        """Check the file in a thread while the context lasts, and once more at its end."""
        try:
            with repeat_in_thread(type(self).__name__, self._do_round, INTERVAL_SECONDS):
                yield
        finally:
            self._database.query(f"PRAGMA busy_timeout = {EXIT_TIMEOUT_SECONDS * 1000}")
            self._do_round()

    def _do_round(self) -> None:
        """Check the file once. If it is lost, save the latest rows in the rescue file."""
        database = self._database
        writer = self._writer
        recent = writer.take_recent()
        with suppress(LedgerError, OSError):  # the writer logs any failure that lasts
            writer.set_obstacle(self._find_obstacle())
            if isinstance(writer.obstacle, FileDamaged):
                self._damage.set()
            if isinstance(writer.obstacle, FileLost):
                # These rows may have been committed after the file was lost.
                rescue_records(database.path, chain(*self._earlier, recent))
                self._earlier.clear()
            else:
                self._earlier.append(recent)
            self._maintain_log()

    def _find_obstacle(self) -> LedgerError | None:
        """Return why the ledger must not be written now, or None if it may be."""
        database = self._database
        if isinstance(self._writer.obstacle, FileDamaged):
            return self._writer.obstacle
        try:
            self._check_if_overwritten(check_not_lost(database.path, self._last_seen, self._damage))
            is_full = database.measure_space().left < 0
        except FileLost as loss:
            return loss
        return LedgerError(database.name, "the disk is full") if is_full else None

    def _check_if_overwritten(self, now: os.stat_result) -> None:
        """Do nothing. `Checkpointer` overrides this to notice an overwritten file."""

    def _maintain_log(self) -> None:
        """Do nothing. `Checkpointer` overrides this to make the checkpoints."""


class Checkpointer(FileWatch):
    """A FileWatch that also makes the checkpoints. A gateway has one, however many workers it has."""

    KEPT_ROUNDS = 0

    def __init__(self, database: SqliteDatabase, writer: Writer, damage: Flag | None = None) -> None:
        super().__init__(database, writer, damage)
        self._log_path = f"{database.path.resolve()}-wal"
        self._is_log_locked = False
        self._saved_version = self._read_data_version()
        self._next_check_at = 0.0

    @override
    def _maintain_log(self) -> None:
        """Make a checkpoint if there are new commits. If the file was moved, empty and lock its log."""
        obstacle = self._writer.obstacle
        if isinstance(obstacle, FileLost):
            if not isinstance(obstacle, FileDamaged):
                self._empty_and_lock_log()
            return
        self._unlock_log()
        version = self._read_data_version()
        if version != self._saved_version or not self._writer.is_writable:
            _checkpoint(self._database)
            self._saved_version = version
            now = stat_if_same(self._last_seen, self._database.path)
            if now and now.st_size >= self._last_seen.st_size:
                self._last_seen = now  # that change was our own

    def _read_data_version(self) -> int:
        """Return a number that changes whenever another connection commits."""
        return int(self._database.query("PRAGMA data_version")[0][0])

    def _empty_and_lock_log(self) -> None:
        """Copy the write-ahead log into the moved file, and block further writes to the log.

        The log stays at the old path. The moved file would lack its pages, and they would corrupt a new file
        there.
        """
        if not self._is_log_locked:
            self._database.query("PRAGMA wal_checkpoint(TRUNCATE)")
            self._database.begin()
            self._is_log_locked = True
            if os.path.getsize(self._log_path):  # a reader or a writer was in the way
                self._unlock_log()

    def _unlock_log(self) -> None:
        if self._is_log_locked:
            self._database.query("ROLLBACK")
            self._is_log_locked = False

    @override
    def _check_if_overwritten(self, now: os.stat_result) -> None:
        """Run an integrity check if the file has shrunk, or if it has changed and a check is cheap.

        Raise FileDamaged if it fails. A ledger never shrinks by itself, but any other change may be only
        another gateway's checkpoint.
        """
        began = monotonic()
        has_changed = now.st_mtime_ns != self._last_seen.st_mtime_ns
        is_affordable = now.st_size < CHECKED_BYTES and began > self._next_check_at
        if now.st_size < self._last_seen.st_size or (has_changed and is_affordable):
            self._database.check_integrity()
            self._next_check_at = began + (monotonic() - began) / CHECKING_SHARE
        self._last_seen = now


def _checkpoint(database: SqliteDatabase) -> None:
    """Copy the write-ahead log into the file, and restart the log if it has grown long."""
    [(_, pages, copied)] = database.query("PRAGMA wal_checkpoint(PASSIVE)")
    if copied < pages:  # a report is reading, and commits must not wait for it
        return
    # One page may be only another gateway's `touch` below. Two gateways would answer each other's for ever.
    if pages <= 1:
        return
    if pages > LOG_LIMIT_PAGES:
        # The log starts over only when all of it is copied, which never happens beside steady writes.
        # So catch up once more, and hold the commits back for the little that is left.
        database.query("PRAGMA wal_checkpoint(PASSIVE)")
        database.query("PRAGMA wal_checkpoint(RESTART)")
    database.touch()  # the write that starts the log over syncs the disk, so make it here
