"""Connects to PostgreSQL, tells an outage from a refusal, and cuts off a connection that hangs."""

import os
import re
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg.pq import PGconn, Ping

from ..config.ledger import PostgresUrl
from .database import LedgerError, Row, Unreachable

CONNECT_SECONDS = 5

# The URL can override these.
_DEFAULTS = {
    "application_name": "usage-gateway",
    "connect_timeout": os.environ.get("PGCONNECT_TIMEOUT", str(CONNECT_SECONDS)),
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "tcp_user_timeout": "30000",
}
# Errors from a server that is up but can't take a connection now. They count as an outage.
_TEMPORARY_FAILURE = re.compile(
    "too many (clients|connections)|connection slots|the database system is"
    "|session is read-only"  # a standby
    "|cannot connect to server|server_login_retry|_timeout|max_client_conn|server conn crashed"  # pgbouncer
)


def connect(url: PostgresUrl, *, must_write: bool) -> psycopg.Connection[Row]:
    """Return a connection. Raise Unreachable for an outage, and LedgerError if the server refuses us."""
    conninfo = _make_conninfo(url, must_write)
    # A failure to connect has no error code. It is a refusal if it happens twice while the server is up.
    for _ in range(2):
        try:
            return psycopg.connect(conninfo, autocommit=True, prepare_threshold=None)
        except (psycopg.Error, UnicodeError) as error:
            for_each_host = re.findall(r"^- (.*)", str(error), re.MULTILINE)
            cause = "; ".join(for_each_host) or str(error).partition("\n")[0]
            is_silent = isinstance(error, psycopg.errors.ConnectionTimeout)
        if is_silent or _TEMPORARY_FAILURE.search(cause) or _is_down(conninfo):
            raise Unreachable(url, cause)
    raise LedgerError(url, cause)


@contextmanager
def cut_off_after(connection: psycopg.Connection[Row], seconds: float) -> Iterator[None]:
    """Shut the connection's socket and raise TimeoutError if the block takes longer than `seconds`.

    This is for a server that hangs, and so does not enforce its own `statement_timeout`.
    """
    expired = threading.Event()

    def cut_off() -> None:
        expired.set()
        with suppress(OSError):
            duplicate.shutdown(socket.SHUT_RDWR)

    with socket.socket(fileno=os.dup(connection.fileno())) as duplicate:
        timer = threading.Timer(seconds, cut_off)
        timer.daemon = True
        timer.start()
        try:
            yield
        except psycopg.Error:
            if expired.is_set():
                raise TimeoutError from None
            raise
        finally:
            timer.cancel()


def _make_conninfo(url: PostgresUrl, must_write: bool) -> str:
    """Return libpq's connection string for the URL, with our defaults added."""
    try:
        given = {name: str(value) for name, value in conninfo_to_dict(url.secret).items()}
        # A standby may be behind, so a reader uses one only if it is given no choice.
        if must_write or "," in given.get("host", "") + given.get("hostaddr", ""):
            given.setdefault("target_session_attrs", "read-write")
        return make_conninfo("", **_DEFAULTS | given | {"client_encoding": "UTF8"})
    except (psycopg.Error, ValueError):  # its message would quote the URL
        raise LedgerError(url, "the URL has an unknown parameter or a bad % escape") from None


def _is_down(conninfo: str) -> bool:
    """Ping the server, and return whether it is accepting no connections."""
    return PGconn.ping(conninfo.encode()) in (Ping.REJECT, Ping.NO_RESPONSE)
