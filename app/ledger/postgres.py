"""A ledger in PostgreSQL. Its tables stand in the schema `usage_gateway`, so the database can be shared.

A pooler may lend the connection to others between transactions. So each statement runs in one, and every
setting ends with it.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import psycopg
from psycopg.pq import TransactionStatus
from psycopg.types.numeric import IntLoader

from ..config.ledger import PostgresUrl
from .database import Database, LedgerError, Row, Unreachable, format_marks
from .postgres_connection import CONNECT_SECONDS, connect, cut_off_after
from .sqlite import SqliteDatabase

SCHEMA = "usage_gateway"
COPIED_ROWS = 5000
CALL_SECONDS = 15
UPGRADE_CALL_SECONDS = 900  # one statement may read a whole table, or wait for another replica's


class PostgresDatabase(Database):
    BYTES_TYPE = "BYTEA"
    SORTED_TEXT_TYPE = 'TEXT COLLATE "C"'
    AS_BYTES = "convert_to({}, 'UTF8')"
    NOW_US = "CAST(extract(epoch FROM clock_timestamp()) * 1000000 AS BIGINT)"
    QUICKEST_PAGE_ROWS = 500  # each page takes three round trips

    def __init__(self, url: PostgresUrl, *, must_write: bool) -> None:
        """Connect, without creating or upgrading tables. `opening.py` does that."""
        super().__init__(url, url.name)
        self._connection = connect(url, must_write=must_write)
        self.callback(self._connection.close)
        # PostgreSQL sums whole numbers into decimals, where SQLite keeps them whole.
        self._connection.adapters.register_loader("numeric", IntLoader)
        self._settings = {"search_path": SCHEMA}
        self._call_seconds: float = CALL_SECONDS
        # A pooler lets us in before it has a server, so the first call is a part of connecting.
        with self.close_on_failure(), self._limit_calls(CONNECT_SECONDS):
            self._prepare()

    def begin(self) -> None:
        with self._open_cursor(commit=False):
            pass

    def query(self, statement: str, parameters: Sequence[object] = ()) -> list[Row]:
        with self._open_cursor() as cursor:
            cursor.execute(_mark_parameters(statement), parameters)
            return cursor.fetchall() if cursor.description else []

    def execute_many(self, statement: str, rows: Sequence[Row]) -> None:
        with self._open_cursor() as cursor:
            cursor.executemany(_mark_parameters(statement), rows)

    def read_version(self) -> int:
        """Return the number of the last migration, or 0 if there is no ledger yet."""
        statement = "SELECT 1 FROM pg_tables WHERE schemaname = ? AND tablename = 'schema_version'"
        if not self.query(statement, [SCHEMA]):
            return 0
        return int(self.query("SELECT coalesce(max(version), 0) FROM schema_version")[0][0])

    def write_version(self, version: int) -> None:
        self.query("CREATE TABLE IF NOT EXISTS schema_version AS SELECT 0 AS version")
        self.query("UPDATE schema_version SET version = ?", [version])

    @contextmanager
    def lock_schema(self) -> Iterator[None]:
        """Run the block in a transaction that holds the migration lock. Create the schema if missing."""
        with self._limit_calls(UPGRADE_CALL_SECONDS), self.transaction():
            self.query("SELECT pg_advisory_xact_lock(hashtext(?))", [SCHEMA])  # replicas start together
            # An administrator may have made the schema for a user who has no right to.
            if not self.query("SELECT 1 FROM pg_namespace WHERE nspname = ?", [SCHEMA]):
                self.query(f"CREATE SCHEMA {SCHEMA}")
            yield

    def copy_tables(self, copy: SqliteDatabase) -> None:
        """Copy one snapshot of every table into an empty SQLite ledger of the same schema version."""
        with self._limit_calls(UPGRADE_CALL_SECONDS), self.transaction(), copy.transaction():
            self.query("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
            for (table,) in copy.query("SELECT name FROM sqlite_master WHERE type = 'table'"):
                self.query(f"DECLARE copied_{table} CURSOR FOR SELECT * FROM {table}")
                while rows := self.query(f"FETCH {COPIED_ROWS} FROM copied_{table}"):
                    copy.execute_many(f"INSERT INTO {table} VALUES ({format_marks(rows[0])})", rows)

    @contextmanager
    def _limit_calls(self, seconds: float) -> Iterator[None]:
        """Give each database call inside the block this timeout."""
        usual = self._call_seconds
        self._call_seconds = seconds
        try:
            yield
        finally:
            self._call_seconds = usual

    @contextmanager
    def _open_cursor(self, *, commit: bool = True) -> Iterator[psycopg.Cursor[Row]]:
        """Yield a cursor that has the call timeout, and turn its errors into LedgerError.

        If no transaction is open, begin one, and commit it afterwards unless `commit` is False.
        """
        connection = self._connection
        try:
            with cut_off_after(connection, self._call_seconds), connection.cursor() as cursor:
                if is_new := connection.info.transaction_status is TransactionStatus.IDLE:
                    cursor.execute(self._format_begin())
                try:
                    yield cursor
                finally:
                    if is_new and commit and not connection.closed:
                        connection.commit()  # after an error, PostgreSQL takes it as a rollback
        except TimeoutError:
            raise Unreachable(self.name, f"no answer in {self._call_seconds:g} seconds") from None
        except psycopg.Error as error:
            kind = Unreachable if connection.broken else LedgerError
            raise kind(self.name, error.diag.message_primary or error) from None

    def _format_begin(self) -> str:
        """Return the SQL that begins a transaction, and sets its schema and timeouts."""
        # The server gives up too, or a call that we have abandoned would keep its locks.
        limits = ("statement_timeout", "idle_in_transaction_session_timeout")
        settings = self._settings | dict.fromkeys(limits, f"{self._call_seconds * 1000:.0f}")
        return "BEGIN" + "".join(f"; SET LOCAL {name} = {value}" for name, value in settings.items())

    def _prepare(self) -> None:
        """Refuse a database that can't store all text, and make sure that commits are durable."""
        statement = "SELECT current_setting('server_encoding'), current_setting('synchronous_commit')"
        [(encoding, synchronous_commit)] = self.query(statement)
        if encoding not in ("UTF8", "SQL_ASCII"):
            raise LedgerError(self.name, "the database can't hold all text; create it with ENCODING 'UTF8'")
        if synchronous_commit == "off":
            self._settings["synchronous_commit"] = "on"  # or a crash could undo what we count as stored


def _mark_parameters(statement: str) -> str:
    """Rewrite a statement's `?` placeholders as psycopg's `%s`."""
    return statement.replace("%", "%%").replace("?", "%s")
