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
BUSY_TIMEOUT_SECONDS = 30
LOG_KEPT_BYTES = 64 * 2**20  # the write-ahead log grows during a long read, and is cut back to this
# Deleting rows takes space too. A ledger that had filled its disk could be neither shipped nor pruned.
RESERVE_BYTES = 64 * 2**20
STEPS_BETWEEN_SIGNALS = 10_000  # of SQLite's virtual machine

IN_MEMORY = Path(":memory:")


class Space(NamedTuple):
    """The bytes that a ledger uses, and those that it may still use."""

    used: int
    left: int  # on the disk and within the file, less the reserve


class SqliteDatabase(Database):
    BYTES_TYPE = "BLOB"
    SORTED_TEXT_TYPE = "TEXT"
    AS_BYTES = "CAST({} AS BLOB)"
    NOW_US = f"CAST((julianday('now') - 2440587.5) * {DAY_US} AS INTEGER)"
    QUICKEST_PAGE_ROWS = 100  # so few that they stay in the processor's cache

    def __init__(self, path: Path, *, create: bool = False) -> None:
        """Connect, without creating or upgrading tables. `opening.py` does that."""
        super().__init__(path, str(path))
        self.path = path
        self._is_open = False
        try:
            if create:
                _create_file(path)
            if path is IN_MEMORY:
                self._connection = apsw.Connection(str(path))
            else:
                self._connection = _connect(path, must_write=create)
        except FileNotFoundError:
            raise LedgerError(
                path, "there is no such file; give the same --ledger as `serve`, which makes one"
            ) from None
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
        """Run any statement, and return all its rows. SQLite's errors are raised as LedgerError."""
        try:
            return self._connection.execute(statement, parameters).fetchall()
        except apsw.Error as error:
            raise self._explain(error) from None
        except UnicodeDecodeError:
            raise DamagedText(self.name, "a row is damaged: its text is not UTF-8") from None

    def execute_many(self, statement: str, rows: Sequence[Row]) -> None:
        """Run the statement once for each row of parameters. SQLite's errors are raised as LedgerError."""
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
        """Lock the file exclusively for the block. Raise Busy if another connection has it open."""
        self.query("PRAGMA locking_mode = EXCLUSIVE")
        with self.limit_lock_wait(0), self.transaction():
            pass
        yield
        self.query("PRAGMA locking_mode = NORMAL")
        self.touch()  # the lock is given up with the next use of the file

    def copy_to(self, path: Path) -> None:
        """Write a consistent, compacted copy of the database to `path`."""
        self._query_interruptibly("VACUUM INTO ?", [str(path)])

    def check_integrity(self) -> None:
        """Read the whole file, and raise FileDamaged if it fails SQLite's integrity check."""
        self.query("PRAGMA shrink_memory")  # cached pages would hide what the file now holds
        if self._query_interruptibly("PRAGMA integrity_check(1)") != [("ok",)]:
            raise FileDamaged(self.name, "it fails SQLite's integrity check")

    def measure_space(self) -> Space:
        """Return the bytes in use, and the bytes left before the disk's reserve is reached."""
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
    def limit_lock_wait(self, seconds: float) -> Iterator[None]:
        """Inside the block, wait at most `seconds` for another connection's lock."""
        [(usual,)] = self.query("PRAGMA busy_timeout")
        self.query(f"PRAGMA busy_timeout = {seconds * 1000:.0f}")
        try:
            yield
        finally:
            self.query(f"PRAGMA busy_timeout = {usual}")

    def touch(self) -> None:
        """Make the smallest possible write, which changes no data."""
        self.query(f"PRAGMA application_id = {APPLICATION_ID}")

    def _query_interruptibly(self, statement: str, parameters: Sequence[Any] = ()) -> list[Row]:
        """Run a long statement so that Ctrl-C can stop it.

        Python handles signals only in its own code, so SQLite is made to call back now and then.
        """
        self._connection.set_progress_handler(lambda: False, STEPS_BETWEEN_SIGNALS)
        try:
            return self.query(statement, parameters)
        finally:
            self._connection.set_progress_handler(None)

    def _explain(self, error: apsw.Error) -> LedgerError:
        """Return the LedgerError that stands for this error of SQLite's."""
        # A file that we could open, and that now is no database, has been overwritten.
        if isinstance(error, apsw.CorruptError) or (isinstance(error, apsw.NotADBError) and self._is_open):
            return FileDamaged(self.name, error)
        if isinstance(error, apsw.ConstraintError | apsw.MismatchError | apsw.TooBigError):
            return RowRefused(self.name, error)
        if isinstance(error, apsw.BusyError):
            return Busy(self.name, error)
        return LedgerError(self.name, error)

    def _prepare(self, create: bool) -> None:
        """Refuse a file that is no ledger, and set the connection up. `create` also turns WAL mode on."""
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
        """Switch the file to WAL mode. Retry while it is locked, since SQLite does not wait here."""
        deadline = time.monotonic() + BUSY_TIMEOUT_SECONDS
        while True:
            try:
                self.query("PRAGMA journal_mode = WAL")
                return
            except Busy:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.01)


def _create_file(path: Path) -> None:
    """Create the file and its folder, for their owner only, unless they exist."""
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise LedgerError(path, f"can't make its folder ({error.strerror}); choose another place") from None
    with suppress(FileExistsError):
        path.resolve().touch(mode=0o600, exist_ok=False)


def _connect(path: Path, *, must_write: bool) -> apsw.Connection:
    """Open an existing file: as immutable, if this user can't write it and no gateway has it open."""
    path = path.resolve(strict=True)
    if not path.is_file():
        raise LedgerError(path, f"this is not a file; name one, such as {path}/ledger.db")
    is_writable = os.access(path, os.W_OK) and os.access(path.parent, os.W_OK)
    if must_write and not is_writable:
        raise LedgerError(path, "the file or its folder is read-only for this user")
    # A reader normally makes a -wal file. Where it can't and there is none, no gateway has the ledger open.
    is_archived = not is_writable and not Path(f"{path}-wal").exists()
    uri = path.as_uri()
    if is_archived:
        uri += "?immutable=1&mode=ro"
    connection = apsw.Connection(uri, apsw.SQLITE_OPEN_READWRITE | apsw.SQLITE_OPEN_URI)
    connection.set_busy_timeout(int(BUSY_TIMEOUT_SECONDS * 1000))
    return connection
