"""Deletes old records, a page at a time, so that a gateway on the same file never waits long."""

import time
from collections.abc import Iterator
from datetime import datetime

from .database import Database
from .records import delete_records, read_pages, read_stored_responses

PAUSE_SECONDS = 0.002  # longer than a gateway waits between its attempts to get the write lock


def prune(database: Database, before: datetime) -> Iterator[int]:
    """Yields how many records of each page it has deleted.

    The requests about one stored response go together or not at all.
    """
    for page in read_pages(database, end=before):
        related = read_stored_responses(database, {key[1] for one in page if (key := one.stored_response)})
        kept = {one.stored_response for one in related if one.is_fetch and one.started_at >= before}
        doomed = [one for one in page if one.stored_response not in kept]
        delete_records(database, doomed)
        yield len(doomed)
        time.sleep(PAUSE_SECONDS)
