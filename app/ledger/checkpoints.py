"""Checkpoints of a gateway's SQLite file, in a thread, since they wait for the disk.

A checkpoint copies the write-ahead log into the file and syncs both. The same thread sees whether the file is
still in its place and sound, and whether its disk has room.
Of a gateway's processes only one makes checkpoints, so that it can tell its own changes from a stranger's.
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
LOCK_PATIENCE_MS = 5  # the gateway's commits wait while a checkpoint waits for a reader
EXIT_PATIENCE_SECONDS = 5
CHECKED_BYTES = 64 * 2**20
CHECKING_SHARE = 0.01  # of the time

_MOVED = (
    "the file was moved, replaced or deleted; put it back,"
    " or restart the gateway and `ledger import` it and the usage log"
)


class Flag(Protocol):
    def set(self) -> None: ...

    def is_set(self) -> bool: ...


def check_not_lost(path: Path, file: os.stat_result, damage: Flag) -> os.stat_result:
    """Raises FileLost if `file` has left its path, or is known to be damaged. Returns how it is now."""
    if damage.is_set():
        raise FileDamaged(path, "another process of this gateway found it so")
    if not (now := stat_if_same(file, path)):
        raise FileLost(path, _MOVED)
    return now


class FileWatch:
    """Stops a writer while its file is lost or its disk is full."""

    # Earlier rounds' rows are kept for a rescue, since word of damage comes late from another process.
    KEPT_ROUNDS = 3

    def __init__(self, database: SqliteDatabase, writer: Writer, damage: Flag | None = None) -> None:
        """`database` is a connection of its own. By `damage`, the process that finds any tells the others."""
        database.query(f"PRAGMA busy_timeout = {LOCK_PATIENCE_MS}")
        self._database, self._writer, self._damage = database, writer, damage or threading.Event()
        self._last_seen = database.path.stat()
        self._earlier: deque[list[Record]] = deque(maxlen=self.KEPT_ROUNDS)

    @contextmanager
    def run(self) -> Iterator[None]:
        try:
            with repeat_in_thread(type(self).__name__, self._do_round, INTERVAL_SECONDS):
                yield
        finally:
            self._database.query(f"PRAGMA busy_timeout = {EXIT_PATIENCE_SECONDS * 1000}")
            self._do_round()

    def _do_round(self) -> None:
        database, writer = self._database, self._writer
        recent = writer.take_recent()
        with suppress(LedgerError, OSError):  # the writer tells of any failure that lasts
            writer.set_obstacle(self._find_obstacle())
            if isinstance(writer.obstacle, FileDamaged):
                self._damage.set()
            if isinstance(writer.obstacle, FileLost):
                # They may have been written after the loss.
                rescue_records(database.path, chain(*self._earlier, recent))
                self._earlier.clear()
            else:
                self._earlier.append(recent)
            self._maintain_log()

    def _find_obstacle(self) -> LedgerError | None:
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
        """Left to the process that makes the checkpoints."""

    def _maintain_log(self) -> None:
        """Left to the process that makes the checkpoints."""


class Checkpointer(FileWatch):
    KEPT_ROUNDS = 0

    def __init__(self, database: SqliteDatabase, writer: Writer, damage: Flag | None = None) -> None:
        super().__init__(database, writer, damage)
        self._log_path, self._is_log_locked = f"{database.path.resolve()}-wal", False
        self._saved_version, self._next_check_at = self._read_data_version(), 0.0

    @override
    def _maintain_log(self) -> None:
        if isinstance(obstacle := self._writer.obstacle, FileLost):
            if not isinstance(obstacle, FileDamaged):
                self._empty_and_lock_log()
            return
        self._unlock_log()
        if (version := self._read_data_version()) != self._saved_version or not self._writer.is_writable:
            _checkpoint(self._database)
            self._saved_version = version
            now = stat_if_same(self._last_seen, self._database.path)
            if now and now.st_size >= self._last_seen.st_size:
                self._last_seen = now  # that change was our own

    def _read_data_version(self) -> int:
        """It changes when any other connection commits."""
        return int(self._database.query("PRAGMA data_version")[0][0])

    def _empty_and_lock_log(self) -> None:
        """The log keeps the old name. A moved file would lack its pages, and they would ruin another file."""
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
        """A ledger never shrinks by itself. Any other change may be the checkpoint of another gateway."""
        began, has_changed = monotonic(), now.st_mtime_ns != self._last_seen.st_mtime_ns
        is_affordable = now.st_size < CHECKED_BYTES and began > self._next_check_at
        if now.st_size < self._last_seen.st_size or (has_changed and is_affordable):
            self._database.check_integrity()
            self._next_check_at = began + (monotonic() - began) / CHECKING_SHARE
        self._last_seen = now


def _checkpoint(database: SqliteDatabase) -> None:
    [(_, pages, copied)] = database.query("PRAGMA wal_checkpoint(PASSIVE)")
    if copied < pages:  # a report is reading, and commits must not wait for it
        return
    if pages <= 1:  # it may be the last write below, of another gateway; two would keep each other busy
        return
    if pages > LOG_LIMIT_PAGES:
        # The log starts over only when all of it is copied, which never happens beside steady writes.
        # So catch up once more, and hold the commits back for the little that is left.
        database.query("PRAGMA wal_checkpoint(PASSIVE)")
        database.query("PRAGMA wal_checkpoint(RESTART)")
    database.touch()  # the write that starts the log over syncs the disk, so make it here
