"""Stores records so that one which can't be stored holds up no other."""

import logging
from collections.abc import Collection

from ..records.record import Record
from .database import Database, LedgerError, RowRefused
from .records import store_records
from .rows import make_damaged_record

logger = logging.getLogger(__name__)


def store_what_fits(database: Database, records: Collection[Record]) -> list[str]:
    """Store the records, and return the ids of those that can't be stored. Raise only LedgerError.

    Each of those keeps its earlier row, or gets one that says `unknown`, so that reports show the gap.
    """
    if not _try_to_store(database, records):
        return []
    refused = []
    for record in records:
        if error := _try_to_store(database, [record]):
            if _try_to_store(database, [make_damaged_record(record.id, record.started_at)]):
                raise LedgerError(database.name, f"internal error: {error!r}") from error
            message = "record %s can't be stored, so it counts as `unknown`; please report this error"
            logger.error(message, record.id, exc_info=error)
            refused.append(record.id)
    return refused


def _try_to_store(database: Database, records: Collection[Record]) -> Exception | None:
    """Store the records. Return an error that a record may have caused, and raise the database's."""
    try:
        store_records(database, records)
    except Exception as error:
        if isinstance(error, LedgerError) and not isinstance(error, RowRefused):
            raise
        return error
    return None
