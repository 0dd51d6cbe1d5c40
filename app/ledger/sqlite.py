"""A ledger in one file, which several processes may share.

APSW brings its own SQLite. A system's may be older than 3.51.3, and those can lose a commit that meets a
checkpoint on another connection (the "WAL-reset bug").
"""

import os
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import apsw

from ..records.clock import DAY_US
from .database import Busy, DamagedText, Database, FileDamaged, LedgerError, Row, RowRefused

APPLICATION_ID = int.from_bytes(b"UGWL")
PATIENCE_SECONDS = 30
LOG_KEPT_BYTES = 64 * 2**20  # the write-ahead log grows during a long read, and is cut back to this
# Deleting rows takes space too. A ledger that had filled its disk could be neither shipped nor pruned.
RESERVE_BYTES = 64 * 2**20
STEPS_BETWEEN_SIGNALS = 10_000  # of SQLite's virtual machine

IN_MEMORY = Path(":memory:")


class Space(NamedTuple):
    """In bytes."""

    used: int
    left: int  # on the disk and within the file, less the reserve


class SqliteDatabase(Database):
    BYTES_TYPE, SORTED_TEXT_TYPE, AS_BYTES = "BLOB", "TEXT", "CAST({} AS BLOB)"
    NOW_US = f"CAST((julianday('now') - 2440587.5) * {DAY_US} AS INTEGER)"

    def __init__(self, path: Path, *, create: bool = False) -> None:
        """It only connects. `opening.py` sees to the tables."""
        super().__init__(str(path))
        self.path, self._is_open = path, False
        try:
            if create:
                _create_file(path)
            self._connection = (
                apsw.Connection(str(path)) if path is IN_MEMORY else _connect(path, must_write=create)
            )
        except FileNotFoundError:
            raise LedgerError(path, "there is no such file; `serve` and `ledger import` make one") from None
        except OSError as error:
            raise LedgerError(path, error.strerror) from None
        except apsw.Error as error:
            raise self._explain(error) from None
        self.callback(self._connection.close)
        if path is not IN_MEMORY:
            with self.close_on_failure():
                self._prepare(create)
        self._is_open = True

    def begin(self) -> None:
        self.query("BEGIN IMMEDIATE")

    def query(self, statement: str, parameters: Sequence[Any] = ()) -> list[Row]:
        try:
            return self._connection.execute(statement, parameters).fetchall()
        except apsw.Error as error:
            raise self._explain(error) from None
        except UnicodeDecodeError:
            raise DamagedText(self.name, "a row is damaged: its text is not UTF-8") from None

    def execute_many(self, statement: str, rows: Sequence[Row]) -> None:
        try:
            self._connection.executemany(statement, rows)
        except apsw.Error as error:
            raise self._explain(error) from None

    def read_version(self) -> int:
        return int(self.query("PRAGMA user_version")[0][0])

    def write_version(self, version: int) -> None:
        self.query(f"PRAGMA user_version = {version}")
        self.touch()

    def lock_schema(self) -> AbstractContextManager[None]:
        return self.transaction()

    @contextmanager
    def keep_others_out(self) -> Iterator[None]:
        """Raises Busy if any other connection has the file open."""
        self.query("PRAGMA locking_mode = EXCLUSIVE")
        with self.limit_patience(0), self.transaction():
            pass
        yield
        self.query("PRAGMA locking_mode = NORMAL")
        self.touch()  # the lock is given up with the next use of the file

    def copy_to(self, path: Path) -> None:
        self._query_interruptibly("VACUUM INTO ?", [str(path)])

    def check_integrity(self) -> None:
        """It reads the whole file."""
        self.query("PRAGMA shrink_memory")  # cached pages would hide what the file now holds
        if self._query_interruptibly("PRAGMA integrity_check(1)") != [("ok",)]:
            raise FileDamaged(self.name, "it fails SQLite's integrity check")

    def measure_space(self) -> Space:
        [(size, reusable)] = self.query(
            "SELECT page_count * page_size, freelist_count * page_size"
            " FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
        )
        try:
            disk = shutil.disk_usage(self.path.resolve().parent)
        except OSError as error:
            raise LedgerError(self.name, error.strerror) from None
        return Space(size - reusable, disk.free + reusable - min(RESERVE_BYTES, disk.total // 4))

    @contextmanager
    def limit_patience(self, seconds: float) -> Iterator[None]:
        """How long to wait for another connection's lock."""
        [(usual,)] = self.query("PRAGMA busy_timeout")
        self.query(f"PRAGMA busy_timeout = {seconds * 1000:.0f}")
        try:
            yield
        finally:
            self.query(f"PRAGMA busy_timeout = {usual}")

    def touch(self) -> None:
        """Makes the smallest possible write."""
        self.query(f"PRAGMA application_id = {APPLICATION_ID}")

    def _query_interruptibly(self, statement: str, parameters: Sequence[Any] = ()) -> list[Row]:
        """Runs a long statement. Python handles signals only in its own code, so SQLite calls back."""
        self._connection.set_progress_handler(lambda: False, STEPS_BETWEEN_SIGNALS)
        try:
            return self.query(statement, parameters)
        finally:
            self._connection.set_progress_handler(None)

    def _explain(self, error: apsw.Error) -> LedgerError:
        # A file that we could open, and that now is no database, has been overwritten.
        if isinstance(error, apsw.CorruptError) or (isinstance(error, apsw.NotADBError) and self._is_open):
            return FileDamaged(self.name, error)
        if isinstance(error, apsw.ConstraintError | apsw.MismatchError | apsw.TooBigError):
            return RowRefused(self.name, error)
        return (Busy if isinstance(error, apsw.BusyError) else LedgerError)(self.name, error)

    def _prepare(self, create: bool) -> None:
        statement = "SELECT application_id, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id"
        [(application_id, tables)] = self.query(statement)
        # SQLite takes a file of one byte for an empty one, and would overwrite it.
        is_blank = not tables and self.path.stat().st_size != 1
        if application_id != APPLICATION_ID and not is_blank:
            raise LedgerError(self.name, "this file is not a ledger of usage-gateway")
        if create and is_blank:
            with suppress(PermissionError):  # the file may have been made beforehand, by someone else
                self.path.chmod(0o600)  # SQLite gives its -wal and -shm files the same mode
        if create:
            self._use_write_ahead_log()
        self.query("PRAGMA synchronous = NORMAL")
        self.query(f"PRAGMA journal_size_limit = {LOG_KEPT_BYTES}")

    def _use_write_ahead_log(self) -> None:
        """SQLite does not wait for the lock that this change needs."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            try:
                self.query("PRAGMA journal_mode = WAL")
                return
            except Busy:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.01)


def _create_file(path: Path) -> None:
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise LedgerError(path, f"can't make its folder ({error.strerror}); choose another place") from None
    with suppress(FileExistsError):
        path.resolve().touch(mode=0o600, exist_ok=False)


def _connect(path: Path, *, must_write: bool) -> apsw.Connection:
    path = path.resolve(strict=True)
    if not path.is_file():
        raise LedgerError(path, f"this is not a file; name one, such as {path}/ledger.db")
    is_writable = os.access(path, os.W_OK) and os.access(path.parent, os.W_OK)
    if must_write and not is_writable:
        raise LedgerError(path, "the file or its folder is read-only for this user")
    # A reader normally makes a -wal file. Where it can't and there is none, no gateway has the ledger open.
    is_archived = not is_writable and not Path(f"{path}-wal").exists()
    uri = path.as_uri() + ("?immutable=1&mode=ro" if is_archived else "")
    connection = apsw.Connection(uri, apsw.SQLITE_OPEN_READWRITE | apsw.SQLITE_OPEN_URI)
    connection.set_busy_timeout(int(PATIENCE_SECONDS * 1000))
    return connection
