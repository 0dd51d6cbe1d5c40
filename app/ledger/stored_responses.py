"""Finds the requests about one stored response or batch: its creation, and each fetch of it."""

from collections import defaultdict
from collections.abc import Collection
from functools import cached_property
from typing import TypeAlias

from ..records.record import Record
from .database import Database
from .records import find_records, read_stored_responses

ResponseKey: TypeAlias = tuple[str | None, str]  # the upstream, and the id of the response or the batch


class StoredResponses:
    def __init__(self, database: Database) -> None:
        self._database = database

    def find_key(self, record: Record) -> ResponseKey | None:
        """OpenAI's results are fetched as a file, and only a look at the batch says which file that is."""
        key = record.stored_response
        if key and record.path.endswith("/content"):
            return record.upstream, self._batches_by_file.get(key, key[1])
        return key

    def read_related(self, records: Collection[Record]) -> dict[ResponseKey | None, list[Record]]:
        """Every request, of any time and oldest first, that has the key of one of these."""
        ids = {key[1] for record in records if (key := self.find_key(record))}
        if any("/batches" in record.path or record.path.endswith("/content") for record in records):
            ids |= {file for (_, file), batch in self._batches_by_file.items() if batch in ids}
        related = defaultdict(list)
        for record in read_stored_responses(self._database, ids):
            related[self.find_key(record)].append(record)
        return related

    @cached_property
    def _batches_by_file(self) -> dict[ResponseKey, str]:
        records = find_records(self._database, "is_fetch AND details LIKE '%\"batch_files\"%'")
        return {
            (one.upstream, file): batch for one in records for file, batch in (one.batch_files or {}).items()
        }
