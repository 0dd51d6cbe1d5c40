"""Filters, groups and adds up line items. With `sql.py`, this is all the SQL of reports. It knows no rule."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from itertools import groupby, islice
from operator import add, itemgetter
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeAlias

from duckdb import DuckDBPyConnection

from ...config.fields import LONG_ID, SHORT_ID_LENGTH
from ...config.questions import RowKey
from ..period import Period
from . import sql
from .sql import Breakdown, Ranking

Figures: TypeAlias = tuple[Any, ...]

_FETCHED_ROWS = 2048
_NO_BREAKDOWN = Breakdown(None)
_BY_NAME = Ranking()


class Sums(NamedTuple):
    key: RowKey
    figures: Figures  # a count of requests, and then the sum of each column
    by_label: dict[str, Figures]


@dataclass(frozen=True)
class LineItems:
    """A selection of line items. A name is one that --by takes, or another column."""

    connection: DuckDBPyConnection
    files: Sequence[Path]
    conditions: tuple[str, ...] = ("true",)
    parameters: tuple[str, ...] = ()

    def during(self, period: Period) -> Self:
        return self._filter("day BETWEEN ? AND ?", str(period.first_day), str(period.last_day))

    def where(self, name: str, values: Collection[str]) -> Self:
        """Select the items in which a name has one of these values. A deployment's short id matches too."""
        column = sql.read_name(name)
        marks = ", ".join("?" * len(values))
        if name == "deployment":
            is_long = f"regexp_full_match({column}, {sql.quote_text(LONG_ID.pattern)})"
            has_short_id = f"left({column}, {SHORT_ID_LENGTH}) IN ({marks}) AND {is_long}"
            return self._filter(f"({column} IN ({marks}) OR ({has_short_id}))", *values, *values)
        return self._filter(f"{column} IN ({marks})", *values)

    def having(self, *columns: str) -> Self:
        """Select the items in which any of these columns was set."""
        return self._filter(f"coalesce({', '.join(map(sql.read_column, columns))}) IS NOT NULL")

    def add_up(
        self,
        by: Sequence[str],
        columns: Sequence[str] = (),
        breakdown: Breakdown = _NO_BREAKDOWN,
        ranking: Ranking = _BY_NAME,
    ) -> Iterator[Sums]:
        """Yield a row for each value of the names in `by`. A request counts once in each row that it adds to.

        The rows are not held in memory.
        """
        parts = self.query(sql.count_and_sum(by, columns, breakdown, ranking))
        rows = groupby(parts, itemgetter(slice(len(by))))
        return (
            _join_parts(key, own, len(columns)) for key, own in islice(rows, ranking.skipped, ranking.end)
        )

    def add_up_all(self, columns: Sequence[str] = (), breakdown: Breakdown = _NO_BREAKDOWN) -> Sums | None:
        """Return the total, or None if no item is selected."""
        return next(self.add_up((), columns, breakdown), None)

    def sum_columns(self, by: Sequence[str], columns: Sequence[str]) -> Iterator[tuple[RowKey, Figures]]:
        """Yield each row's key and sums, in order of the keys. It is quicker than counting requests too."""
        return ((row[: len(by)], row[len(by) :]) for row in self.query(sql.sum_columns(by, columns)))

    def sum_cost(self) -> Decimal:
        return sum((cost for _, (cost,) in self.sum_columns([], ["cost"])), Decimal(0))

    def has_any(self) -> bool:
        return any(self.query("SELECT true FROM items LIMIT 1"))

    def list_values(self, name: str) -> Iterator[str]:
        """Yield the values that a name has, in order."""
        return (value for (value,), _ in self.sum_columns([name], ()))

    def list_labels(self, column: str) -> list[str]:
        """Return every label that is in a column of labels."""
        return sorted({label for labels in self.list_values(column) for label in labels.split()})

    def list_tags(self) -> list[str]:
        """Return the name of every tag that is in use."""
        return [
            name for (name,) in self.query("SELECT DISTINCT unnest(map_keys(tags)) FROM items ORDER BY 1")
        ]

    def find_nearest(self, name: str, value: str) -> str | None:
        """Return the value of a name that is spelled most like this one."""
        statement = (
            f"SELECT value FROM (SELECT DISTINCT {sql.read_name(name)} AS value FROM items) WHERE value != ''"
            " ORDER BY jaro_winkler_similarity(lower(value), lower(?)) DESC, value LIMIT 1"
        )
        return next((nearest for (nearest,) in self.query(statement, value)), None)

    def count_rows(self, by: Sequence[str]) -> int:
        [(count,)] = self.query(f"SELECT count(*) FROM ({sql.list_keys(by)})")
        return int(count)

    def query(self, statement: str, *parameters: str) -> Iterator[tuple[Any, ...]]:
        """Yield the rows of a statement that reads the selection as the table `items`."""
        with self._execute(self._add_selection(statement), *parameters) as cursor:
            while rows := cursor.fetchmany(_FETCHED_ROWS):
                yield from rows

    def copy_to_parquet(self, statement: str, path: Path) -> None:
        options = "FORMAT parquet, COMPRESSION zstd, ROW_GROUP_SIZE 25000"
        target = sql.quote_text(str(path))
        self._execute(f"COPY ({self._add_selection(statement)}) TO {target} ({options})").close()

    def _add_selection(self, statement: str) -> str:
        selection = f"FROM read_parquet(?) WHERE {' AND '.join(self.conditions)}"
        return f"WITH items AS NOT MATERIALIZED ({selection}) {statement}"

    def _execute(self, statement: str, *parameters: str) -> DuckDBPyConnection:
        """Run a statement on a cursor of its own, so that several results can be read side by side."""
        files = [*map(str, self.files)]
        return self.connection.cursor().execute(statement, [files, *self.parameters, *parameters])

    def _filter(self, condition: str, *parameters: str) -> Self:
        return replace(
            self, conditions=(*self.conditions, condition), parameters=(*self.parameters, *parameters)
        )


def _join_parts(key: RowKey, parts: Iterable[tuple[Any, ...]], column_count: int) -> Sums:
    """Add up a row's parts, which `sql.count_and_sum` describes, in all and for each label."""
    figures: Figures = ()
    by_label: dict[str, Figures] = {}
    for part in parts:
        labels, requests, *sums = part[len(key) :]
        figures = _add(figures, (requests, *sums[:column_count]))
        for label in {*(labels or "").split()}:
            by_label[label] = _add(by_label.get(label), (requests, *sums[column_count:]))
    return Sums(key, figures, dict(sorted(by_label.items())))


def _add(figures: Figures | None, more: Figures) -> Figures:
    return tuple(map(add, figures, more)) if figures else more


@dataclass(frozen=True, kw_only=True)
class TenantItems(LineItems):
    """One tenant's line items, for when each tenant will be asked the same questions.

    A sum is made for all tenants at once and is kept, since 500 queries take 500 times as long as one.
    """

    tenant: str
    everyones: LineItems
    kept: dict[object, dict[str, list[Any]]] = field(default_factory=dict)  # by question, and then by tenant

    @classmethod
    def split(cls, items: LineItems, tenants: Iterable[str]) -> Iterator[Self]:
        """Yield each tenant's line items. They all share one store of results."""
        kept: dict[object, dict[str, list[Any]]] = {}
        for tenant in tenants:
            yield cls(**vars(items.where("tenant", [tenant])), tenant=tenant, everyones=items, kept=kept)

    def add_up(
        self,
        by: Sequence[str],
        columns: Sequence[str] = (),
        breakdown: Breakdown = _NO_BREAKDOWN,
        ranking: Ranking = _BY_NAME,
    ) -> Iterator[Sums]:
        """Yield this tenant's rows, out of one query for all tenants whose result is kept."""
        unlimited = ranking._replace(top=None)
        rows = self._get_rows(
            (tuple(by), tuple(columns), breakdown, unlimited),
            lambda: self.everyones.add_up(["tenant", *by], columns, breakdown, unlimited),
        )
        return islice(map(Sums._make, rows), ranking.top)

    def sum_columns(self, by: Sequence[str], columns: Sequence[str]) -> Iterator[tuple[RowKey, Figures]]:
        question = (tuple(by), tuple(columns))
        return iter(self._get_rows(question, lambda: self.everyones.sum_columns(["tenant", *by], columns)))

    def _get_rows(self, question: object, ask_everyone: Callable[[], Iterable[Figures]]) -> list[Any]:
        """Return this tenant's rows for a question.

        The first call runs `ask_everyone`, and keeps all rows.
        """
        question = (question, self.everyones.conditions, self.everyones.parameters)
        if question not in self.kept:
            by_tenant = self.kept[question] = defaultdict(list)
            for key, *figures in ask_everyone():
                by_tenant[key[0]].append((key[1:], *figures))
        return self.kept[question][self.tenant]

    def _filter(self, condition: str, *parameters: str) -> Self:
        narrowed = super()._filter(condition, *parameters)
        return replace(narrowed, everyones=self.everyones._filter(condition, *parameters))
