"""What each name of --by stands for."""

from collections.abc import Callable, Mapping, Sequence
from datetime import tzinfo
from typing import TypeAlias

from ..prices.book import Cost
from ..records.record import Record

RowKey: TypeAlias = tuple[str, ...]  # a value for each name, and '' for none


class Grouping:
    def __init__(self, names: Sequence[str], zone: tzinfo, tenants: Mapping[str, str]) -> None:
        """`tenants` are by key hash, and win over a record's own."""
        self._tenants = tenants
        self.keys_seen: set[str] = set()  # those of `tenants` only
        readers: dict[str, Callable[[Record, Cost], str | None]] = {
            "tenant": self._find_tenant,
            "model": lambda _, cost: cost.tariff.name,
            "seller": lambda _, cost: cost.tariff.seller,
            "deployment": lambda record, _: record.deployment,
            "key": lambda record, _: record.key_hash,
            "session": lambda record, _: record.session,
            "day": lambda record, _: record.started_at.astimezone(zone).date().isoformat(),
            "upstream": lambda record, _: record.upstream,
            "outcome": lambda record, _: str(record.outcome),
            "certainty": lambda record, _: str(record.certainty),
        }
        self._readers = [readers[name] for name in names]

    def make_key(self, record: Record, cost: Cost) -> RowKey:
        return tuple([read(record, cost) or "" for read in self._readers])

    def _find_tenant(self, record: Record, _: Cost) -> str | None:
        if not record.key_hash or record.key_hash not in self._tenants:
            return record.tenant
        self.keys_seen.add(record.key_hash)
        return self._tenants[record.key_hash]
