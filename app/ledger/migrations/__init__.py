"""Numbered changes to the schema, the same for SQLite, the spool and PostgreSQL.

A ledger's version is the number of its last migration, and a new ledger goes through them all.
A released migration never changes. A long one commits as it goes, and carries on after a kill.
"""

from collections.abc import Callable

from ..database import Database
from . import v1_first_tables, v2_inbox, v3_one_row_for_a_record, v4_move_records, v5_shipments
from .progress import Progress

# Each runs in a transaction, and returns whether it is done. If not, it is called again in a new one.
MIGRATIONS: dict[int, Callable[[Database, Progress], bool]] = {
    1: v1_first_tables.apply,
    2: v2_inbox.apply,
    3: v3_one_row_for_a_record.apply,
    4: v4_move_records.apply,
    5: v5_shipments.apply,
}
VERSION = max(MIGRATIONS)


def migrate(database: Database, target: int = VERSION) -> None:
    """Apply each migration that the database lacks, up to the version `target`."""
    progress = Progress(database.name)
    while True:
        with database.lock_schema():
            version = database.read_version()  # another process may have been quicker
            while version < target and MIGRATIONS[version + 1](database, progress):
                version += 1
                database.write_version(version)
        if version >= target:
            return progress.finish()
