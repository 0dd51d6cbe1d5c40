"""A ledger in PostgreSQL. Its tables stand in the schema `usage_gateway`, so the database can be shared."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg.pq import PGconn, Ping
from psycopg.types.numeric import IntLoader

from ..config.ledger import PostgresUrl
from .database import Database, LedgerError, Row, Unreachable, format_marks
from .sqlite import SqliteDatabase

SCHEMA = "usage_gateway"
COPIED_ROWS = 5000

# The URL can override these. Without them, a server that vanishes holds a connection for a quarter hour.
_DEFAULTS = {
    "application_name": "usage-gateway",
    "connect_timeout": os.environ.get("PGCONNECT_TIMEOUT", "5"),
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "tcp_user_timeout": "30000",
}
_NO_FREE_CONNECTION = re.compile("too many (clients|connections)|connection slots")


class PostgresDatabase(Database):
    BEGIN = "BEGIN"
    BYTES_TYPE, SORTED_TEXT_TYPE, AS_BYTES = "BYTEA", 'TEXT COLLATE "C"', "convert_to({}, 'UTF8')"
    NOW_US = "CAST(extract(epoch FROM clock_timestamp()) * 1000000 AS BIGINT)"

    def __init__(self, url: PostgresUrl) -> None:
        """It only connects. `opening.py` sees to the tables."""
        super().__init__(url.name)
        self._connection = _connect(url)
        self.callback(self._connection.close)
        # PostgreSQL sums whole numbers into decimals, where SQLite keeps them whole.
        self._connection.adapters.register_loader("numeric", IntLoader)
        with self.close_on_failure():
            self._prepare()

    def query(self, statement: str, parameters: Sequence[object] = ()) -> list[Row]:
        with self._open_cursor() as cursor:
            cursor.execute(_mark_parameters(statement), parameters)
            return cursor.fetchall() if cursor.description else []

    def execute_many(self, statement: str, rows: Sequence[Row]) -> None:
        with self._open_cursor() as cursor:
            cursor.executemany(_mark_parameters(statement), rows)

    def read_version(self) -> int:
        statement = "SELECT 1 FROM pg_tables WHERE schemaname = ? AND tablename = 'schema_version'"
        if not self.query(statement, [SCHEMA]):
            return 0
        return int(self.query("SELECT coalesce(max(version), 0) FROM schema_version")[0][0])

    def write_version(self, version: int) -> None:
        self.query("CREATE TABLE IF NOT EXISTS schema_version AS SELECT 0 AS version")
        self.query("UPDATE schema_version SET version = ?", [version])

    @contextmanager
    def lock_schema(self) -> Iterator[None]:
        with self.transaction():
            self.query("SELECT pg_advisory_xact_lock(hashtext(?))", [SCHEMA])  # replicas start together
            # An administrator may have made the schema for a user who has no right to.
            if not self.query("SELECT 1 FROM pg_namespace WHERE nspname = ?", [SCHEMA]):
                self.query(f"CREATE SCHEMA {SCHEMA}")
            yield

    def copy_tables(self, copy: SqliteDatabase) -> None:
        """Fills the empty tables of a file that has the same version, as they stand at one moment."""
        with self.transaction(), copy.transaction():
            self.query("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
            for (table,) in copy.query("SELECT name FROM sqlite_master WHERE type = 'table'"):
                self.query(f"DECLARE copied_{table} CURSOR FOR SELECT * FROM {table}")
                while rows := self.query(f"FETCH {COPIED_ROWS} FROM copied_{table}"):
                    copy.execute_many(f"INSERT INTO {table} VALUES ({format_marks(rows[0])})", rows)

    @contextmanager
    def _open_cursor(self) -> Iterator[psycopg.Cursor[Row]]:
        try:
            with self._connection.cursor() as cursor:
                yield cursor
        except psycopg.Error as error:
            kind = Unreachable if self._connection.broken else LedgerError
            raise kind(self.name, error.diag.message_primary or error) from None

    def _prepare(self) -> None:
        if self.query("SHOW server_encoding")[0][0] not in ("UTF8", "SQL_ASCII"):
            raise LedgerError(self.name, "the database can't hold all text; create it with ENCODING 'UTF8'")
        self.query(f"SET search_path = {SCHEMA}")
        if self.query("SHOW synchronous_commit") == [("off",)]:
            self.query("SET synchronous_commit = on")  # a committed row is deleted from the spool


def _connect(url: PostgresUrl) -> psycopg.Connection[Row]:
    try:
        given = {name: str(value) for name, value in conninfo_to_dict(url.secret).items()}
        conninfo = make_conninfo("", **_DEFAULTS | given | {"client_encoding": "UTF8"})
    except (psycopg.Error, ValueError):  # its message would quote the URL
        raise LedgerError(url, "the URL has an unknown parameter or a bad % escape") from None
    # A failure to connect has no error code. A server that is up before and after it has refused us.
    for _ in range(2):
        try:
            return psycopg.connect(conninfo, autocommit=True, prepare_threshold=None)
        except (psycopg.Error, UnicodeError) as error:
            cause = str(error).partition("\n")[0]
            is_silent = isinstance(error, psycopg.errors.ConnectionTimeout)
        if is_silent or _NO_FREE_CONNECTION.search(cause) or _is_down(conninfo):
            raise Unreachable(url, cause)
    raise LedgerError(url, cause)


def _is_down(conninfo: str) -> bool:
    return PGconn.ping(conninfo.encode()) in (Ping.REJECT, Ping.NO_RESPONSE)


def _mark_parameters(statement: str) -> str:
    return statement.replace("%", "%%").replace("?", "%s")
