"""The tables that let a spool ship its rows again after a failover."""

from ..database import Database
from .progress import Progress

STATEMENTS = """
-- In PostgreSQL: how far it has each spool's batches.
CREATE TABLE shipments (spool_id TEXT PRIMARY KEY, last_batch BIGINT NOT NULL);

-- In a spool: the batches that it still keeps, and one row about itself.
CREATE TABLE shipped (batch INTEGER PRIMARY KEY, at_us BIGINT NOT NULL, compressed_rows {bytes} NOT NULL);
CREATE TABLE spool (id TEXT NOT NULL, last_dropped_batch BIGINT NOT NULL)
"""


def apply(database: Database, _: Progress) -> bool:
    """Create the tables for shipping. Return True, since one call does it all."""
    for statement in STATEMENTS.format(bytes=database.BYTES_TYPE).split(";"):
        database.query(statement)
    return True
