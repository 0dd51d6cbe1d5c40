"""Opens a ledger of either kind."""

from pathlib import Path

from ..config.ledger import Location
from .database import Database, LedgerError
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
