"""A ledger in one file, which several processes may share.

APSW brings its own SQLite. A system's may be older than 3.51.3, and those can lose a commit that meets a
checkpoint on another connection (the "WAL-reset bug").
"""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import apsw

from .database import Busy, Database, LedgerError
from .schema import Row, define_tables

VERSION = 2  # version 1 lacks the tables of `inbox.py`
APPLICATION_ID = int.from_bytes(b"UGWL")
PATIENCE_SECONDS = 30
LOG_KEPT_BYTES = 64 * 2**20  # the write-ahead log grows during a long read, and is cut back to this

# SQLite counts its memory under one lock, for which a report's threads would keep waiting.
with suppress(apsw.MisuseError):  # the program that imports us has a connection open
    apsw.shutdown()
    apsw.config(apsw.SQLITE_CONFIG_MEMSTATUS, False)
    apsw.initialize()


class SqliteDatabase(Database):
    _begin = "BEGIN IMMEDIATE"

    def __init__(self, path: Path, *, create: bool = False) -> None:
        self.path, self.name = path, str(path)
        try:
            if create:
                _create_file(path)
            self._connection = _connect(path, must_write=create)
        except FileNotFoundError:
            raise LedgerError(path, "there is no such file; `serve` and `ledger import` make one") from None
        except OSError as error:
            raise LedgerError(path, error.strerror) from None
        except apsw.Error as error:
            raise self._explain(error) from None
        with self.close_on_failure():
            self._prepare(create)

    def query(self, statement: str, parameters: Sequence[object] = ()) -> list[Row]:
        try:
            return self._connection.execute(statement, parameters).fetchall()
        except apsw.Error as error:
            raise self._explain(error) from None
        except UnicodeDecodeError:
            raise LedgerError(self.name, "a row is damaged: its text is not UTF-8") from None

    def execute_many(self, statement: str, rows: Sequence[Row]) -> None:
        try:
            self._connection.executemany(statement, rows)
        except apsw.Error as error:
            raise self._explain(error) from None

    @property
    def has_inbox(self) -> bool:
        return self._read_version() >= 2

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

    def close(self) -> None:
        self._connection.close()

    def _explain(self, error: apsw.Error) -> LedgerError:
        return (Busy if isinstance(error, apsw.BusyError) else LedgerError)(self.name, error)

    def _prepare(self, create: bool) -> None:
        # SQLite takes a file of one byte for an empty one, and would overwrite it.
        if create and self.path.stat().st_size != 1 and self._is_blank():
            self._create_tables()
        if self.query("PRAGMA application_id") != [(APPLICATION_ID,)]:
            raise LedgerError(self.name, "this file is not a ledger of usage-gateway")
        self._check_version(self._read_version(), VERSION)
        if create:
            self._use_write_ahead_log()
            self._add_inbox()
        self.query("PRAGMA synchronous = NORMAL")
        self.query(f"PRAGMA journal_size_limit = {LOG_KEPT_BYTES}")

    def _read_version(self) -> int:
        return int(self.query("PRAGMA user_version")[0][0])

    def _add_inbox(self) -> None:
        if not self.has_inbox:
            with self.transaction():
                self.query(
                    "CREATE TABLE IF NOT EXISTS inbox (serial INTEGER PRIMARY KEY, lines BLOB NOT NULL)"
                )
                self.query("CREATE TABLE IF NOT EXISTS unreadable (line BLOB NOT NULL)")
                self.query("PRAGMA user_version = 2")

    def _is_blank(self) -> bool:
        return not self.query("SELECT 1 FROM sqlite_master LIMIT 1")

    def _create_tables(self) -> None:
        with suppress(PermissionError):  # the file may have been made beforehand, by someone else
            self.path.chmod(0o600)  # SQLite gives its -wal and -shm files the same mode
        with self.transaction():
            if self._is_blank():  # another process may have been quicker
                for statement in define_tables("WITHOUT ROWID"):
                    self.query(statement)
                self.query(f"PRAGMA application_id = {APPLICATION_ID}")
                self.query("PRAGMA user_version = 1")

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
