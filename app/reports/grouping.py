"""What each name of --by and --where stands for."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from datetime import tzinfo
from typing import TypeAlias

from ..config.printable import NO_NAME, make_printable
from ..config.report import TAG, GroupedSettings
from ..config.tenants import may_be_rounded, read_tenants
from ..prices.book import Cost
from ..records.record import Record
from ..records.tenants import find_tenant

RowKey: TypeAlias = tuple[str, ...]  # a value for each name, and '' for none
_Reader: TypeAlias = Callable[[Record, Cost], str | None]


class Grouping:
    def __init__(
        self,
        names: Sequence[str],
        zone: tzinfo,
        tenants: Mapping[str, str],
        where: Sequence[tuple[str, str]] = (),
    ) -> None:
        """`tenants` are by key hash, and win over a record's own."""
        self._zone, self._tenants = zone, tenants
        self._keys_seen: set[str | None] = set()  # those of `tenants`, and None for any other
        self._readers = [*map(self._choose_reader, names)]
        self.wanted = {name: [value for other, value in where if other == name] for name, _ in where}
        self._conditions = [(self._choose_reader(name), values) for name, values in self.wanted.items()]

    def regroup(self, names: Sequence[str]) -> "Grouping":
        """By other names, with the same tenants and conditions."""
        other = copy(self)
        other._readers = [*map(self._choose_reader, names)]
        return other

    def make_key(self, record: Record, cost: Cost) -> RowKey:
        return tuple([read(record, cost) or "" for read in self._readers])

    def select(self, record: Record, costs: list[Cost]) -> list[Cost]:
        """Each name of --where must have one of its values. Ask after the scan, which needs every record."""
        for read, values in self._conditions:
            costs = [cost for cost in costs if (read(record, cost) or "") in values]
        return costs

    def split(self, record: Record, costs: list[Cost]) -> dict[RowKey, list[Cost]]:
        if len(costs) == 1:
            return {self.make_key(record, costs[0]): costs}
        by_row: dict[RowKey, list[Cost]] = {}
        for cost in costs:
            by_row.setdefault(self.make_key(record, cost), []).append(cost)
        return by_row

    def describe_scope(self) -> Iterator[str]:
        conditions = [
            f"{name} is {' or '.join(value or NO_NAME for value in values)}"
            for name, values in self.wanted.items()
        ]
        if conditions:
            yield make_printable(f"This covers only the requests whose {', and whose '.join(conditions)}.")

    def list_notices(self) -> Iterator[str]:
        """Ask once every record has been seen."""
        yield from self.describe_scope()
        # With --where, a key may be missing only because its requests were left out.
        for key_hash in self._tenants if self._keys_seen and not self.wanted else ():
            if may_be_rounded(key_hash) and key_hash not in self._keys_seen:
                yield (
                    f"No request had the hash {key_hash} of --tenants."
                    " A spreadsheet may have made a number of it."
                )

    def find_tenant(self, record: Record) -> str | None:
        self._keys_seen.add(record.key_hash if record.key_hash in self._tenants else None)
        return find_tenant(record, self._tenants)

    def _choose_reader(self, name: str) -> _Reader:
        if name.startswith(TAG):
            header = name.removeprefix(TAG)
            return lambda record, _: record.tags.get(header) if record.tags else None
        zone = self._zone
        readers: dict[str, _Reader] = {
            "tenant": lambda record, _: self.find_tenant(record),
            "model": lambda _, cost: cost.tariff.name,
            "seller": lambda _, cost: cost.tariff.seller,
            "deployment": lambda record, _: record.deployment,
            "key": lambda record, _: record.key_hash,
            "session": lambda record, _: record.session,
            "request": lambda record, _: record.id,
            "day": lambda record, _: record.started_at.astimezone(zone).date().isoformat(),
            "month": lambda record, _: record.started_at.astimezone(zone).date().isoformat()[:7],
            "upstream": lambda record, _: record.upstream,
            "outcome": lambda record, _: str(record.outcome),
            "certainty": lambda record, _: str(record.certainty),
            "started_at": lambda record, _: record.started_at.astimezone(zone).isoformat(" ")[:19],
            "requested_model": lambda record, _: record.model,
            "request_id": lambda record, _: record.request_id,
        }
        return readers[name]


def make_grouping(settings: GroupedSettings) -> Grouping:
    tenants = read_tenants(settings.tenants) if settings.tenants else {}
    return Grouping(settings.groupings, settings.zone, tenants, settings.where)
