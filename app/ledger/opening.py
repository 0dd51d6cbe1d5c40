"""Opens a ledger of either kind."""

from pathlib import Path

from ..config.ledger import Location
from .database import Database, LedgerError
from .inbox import file_inbox, show_inbox
from .sqlite import SqliteDatabase


def open_database(location: Location, *, create: bool = False) -> Database:
    if isinstance(location, Path):
        return SqliteDatabase(location, create=create)
    try:
        from .postgres import PostgresDatabase
    except ImportError:
        raise LedgerError(
            location,
            "PostgreSQL needs psycopg; install the gateway again with its postgres extra,"
            " as in `uv tool install '.[postgres]'` in a clone",
        ) from None
    return PostgresDatabase(location, create=create)


def open_records(location: Location, *, create: bool = False, only_reads: bool = False) -> Database:
    """With every record that was committed before in `records` and `requests`."""
    database = open_database(location, create=create)
    if isinstance(database, SqliteDatabase):
        with database.close_on_failure():
            (show_inbox if only_reads else file_inbox)(database)
    return database
