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
from .database import Database, LedgerError, Unreachable
from .schema import Row, define_tables

SCHEMA, VERSION = "usage_gateway", 1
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
    def __init__(self, url: PostgresUrl, *, create: bool = False) -> None:
        self.name = url.name
        self._connection = _connect(url)
        # PostgreSQL sums whole numbers into decimals, where SQLite keeps them whole.
        self._connection.adapters.register_loader("numeric", IntLoader)
        with self.close_on_failure():
            self._prepare(create)

    def query(self, statement: str, parameters: Sequence[object] = ()) -> list[Row]:
        with self._open_cursor() as cursor:
            cursor.execute(_mark_parameters(statement), parameters)
            return cursor.fetchall() if cursor.description else []

    def execute_many(self, statement: str, rows: Sequence[Row]) -> None:
        with self._open_cursor() as cursor:
            cursor.executemany(_mark_parameters(statement), rows)

    def close(self) -> None:
        self._connection.close()

    @contextmanager
    def _open_cursor(self) -> Iterator[psycopg.Cursor[Row]]:
        try:
            with self._connection.cursor() as cursor:
                yield cursor
        except psycopg.Error as error:
            kind = Unreachable if self._connection.broken else LedgerError
            raise kind(self.name, error.diag.message_primary or error) from None

    def _prepare(self, create: bool) -> None:
        if self.query("SHOW server_encoding")[0][0] not in ("UTF8", "SQL_ASCII"):
            raise LedgerError(self.name, "the database can't hold all text; create it with ENCODING 'UTF8'")
        self.query(f"SET search_path = {SCHEMA}")
        self.query("SET jit = off")  # compiling a report's query would take longer than running it
        if self.query("SHOW synchronous_commit") == [("off",)]:
            self.query("SET synchronous_commit = on")  # a committed row is deleted from the spool
        if not self._has_tables():
            if not create:
                raise LedgerError(
                    self.name, "this database has no ledger; `serve` and `ledger import` make one"
                )
            self._create_tables()
        self._check_version(self.query("SELECT max(version) FROM schema_version")[0][0], VERSION)

    def _has_tables(self) -> bool:
        statement = "SELECT 1 FROM pg_tables WHERE schemaname = ? AND tablename = 'schema_version'"
        return bool(self.query(statement, [SCHEMA]))

    def _create_tables(self) -> None:
        with self.transaction():
            self.query("SELECT pg_advisory_xact_lock(hashtext(?))", [SCHEMA])  # replicas start together
            if self._has_tables():
                return
            # An administrator may have made the schema for a user who has no right to.
            if not self.query("SELECT 1 FROM pg_namespace WHERE nspname = ?", [SCHEMA]):
                self.query(f"CREATE SCHEMA {SCHEMA}")
            for statement in define_tables():
                self.query(statement)
            self.query(f"CREATE TABLE schema_version AS SELECT {VERSION} AS version")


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
