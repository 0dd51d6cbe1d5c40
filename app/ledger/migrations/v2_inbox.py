"""The tables of release 0.3.0, which committed log lines to an inbox, and set damaged ones aside."""

from ..database import Database
from .progress import Progress


def apply(database: Database, _: Progress) -> bool:
    """Create the tables `inbox` and `unreadable`. Return True, since one call does it all."""
    database.query(f"CREATE TABLE inbox (serial INTEGER PRIMARY KEY, lines {database.BYTES_TYPE} NOT NULL)")
    database.query(f"CREATE TABLE unreadable (line {database.BYTES_TYPE} NOT NULL)")
    return True
