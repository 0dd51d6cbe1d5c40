"""Finds the requests about one stored response or batch: its creation, and each fetch of it."""

from collections import defaultdict
from collections.abc import Collection
from functools import cached_property
from operator import attrgetter
from typing import TypeAlias

from ..records.record import Record
from .database import Database
from .records import find_records, read_stored_responses

ResponseKey: TypeAlias = tuple[str | None, str]  # the upstream, and the id of the response or the batch


class StoredResponses:
    def __init__(self, database: Database) -> None:
        self._database = database

    def find_key(self, record: Record) -> ResponseKey | None:
        """Return the key that all requests about the record's response or batch share, or None."""
        key = record.stored_response
        if not key or not record.is_fetch:
            return key
        # OpenAI's results are fetched as a file, and only a look at the batch says which file that is.
        if record.path.endswith("/content"):
            return record.upstream, self._batches_by_file.get(key, key[1])
        if record.other_response_id:
            return record.upstream, self._first_ids.get(hash(key), key[1])
        return key

    def read_related(self, records: Collection[Record]) -> dict[ResponseKey | None, list[Record]]:
        """Return every request about these records' responses and batches, by key and oldest first."""
        ids = {key[1] for record in records if (key := self.find_key(record))}
        if any("/batches" in record.path or record.path.endswith("/content") for record in records):
            ids |= {file for (_, file), batch in self._batches_by_file.items() if batch in ids}
        found = read_stored_responses(self._database, ids)
        # A client that polls LiteLLM may ask each time for the id that the last answer gave.
        latest = found
        while others := {one.other_response_id for one in latest if one.other_response_id} - ids:
            ids |= others
            latest = read_stored_responses(self._database, others)
            found += latest
        related = defaultdict(list)
        for record in sorted(found, key=attrgetter("started_at", "id")):
            related[self.find_key(record)].append(record)
        return related

    @cached_property
    def _first_ids(self) -> dict[int, str]:
        """The id of each response's creation, by the hash of each other key. Hashes keep this small."""
        first_ids: dict[int, str] = {}
        for one in find_records(self._database, "details LIKE '%\"other_response_id\"%'"):
            key = one.stored_response
            if key and one.other_response_id:
                first_ids[hash((one.upstream, one.other_response_id))] = first_ids.get(hash(key), key[1])
        return first_ids

    @cached_property
    def _batches_by_file(self) -> dict[ResponseKey, str]:
        """The id of the batch that each result file belongs to, by upstream and file id."""
        records = find_records(self._database, "is_fetch AND details LIKE '%\"batch_files\"%'")
        return {
            (one.upstream, file): batch for one in records for file, batch in (one.batch_files or {}).items()
        }
