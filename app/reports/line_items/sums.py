"""Filters, groups and adds up line items. This is all the SQL that reports have, and it knows no rule."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from duckdb import DuckDBPyConnection

from ...config.report import TAG, RowKey
from ..period import Period
from .files import COLUMN_TYPES

Figures: TypeAlias = tuple[Any, ...]  # a count of requests, and then the sum of each column

_FETCHED_ROWS = 2048


class Breakdown(NamedTuple):
    """Asks for a row's figures once more for each label in a column that lists labels."""

    labels: str | None
    columns: Sequence[str] = ()


_NO_BREAKDOWN = Breakdown(None)


class Sums(NamedTuple):
    key: RowKey
    figures: Figures
    by_label: dict[str, Figures]


@dataclass(frozen=True)
class LineItems:
    """A selection of line items. A name is one that --by takes, or another text column."""

    connection: DuckDBPyConnection
    files: Sequence[Path]
    conditions: tuple[str, ...] = ("true",)
    parameters: tuple[object, ...] = ()

    def during(self, period: Period) -> "LineItems":
        return self._filter("day BETWEEN ? AND ?", str(period.first_day), str(period.last_day))

    def where(self, name: str, values: Collection[str]) -> "LineItems":
        return self._filter(f"{_read_name(name)} IN (SELECT unnest(?::VARCHAR[]))", [*values])

    def having(self, column: str) -> "LineItems":
        """Selects the items in which a column was set."""
        return self._filter(f'"{column}" IS NOT NULL')

    def add_up(
        self,
        by: Sequence[str],
        columns: Sequence[str] = (),
        *,
        breakdown: Breakdown = _NO_BREAKDOWN,
        highest: str | None = None,
        top: int | None = None,
    ) -> Iterator[Sums]:
        """Yields a row for each value of the names in `by`, in their order or by the `highest` column.

        A request counts once in each row that it adds to. The rows are not held in memory.
        """
        sums = ["count(*)", *(f"coalesce(sum({name}), 0)" for name in columns)]
        parts = []  # each label, and where its figures are in a row
        for label in self.list_labels(breakdown.labels) if breakdown.labels else ():
            only = f"FILTER (list_contains(labels, {quote_text(label)}))"
            own = [f"count(*) {only}", *(f"coalesce(sum({name}) {only}, 0)" for name in breakdown.columns)]
            parts.append((label, slice(len(by) + len(sums), len(by) + len(sums) + len(own))))
            sums += own
        keys = [f"key_{number}" for number in range(len(by))]
        order = [f"coalesce(sum({highest}), 0) DESC"] if highest else []
        statement = (
            f"SELECT {', '.join([*keys, *sums])} FROM ({_join_siblings(by, columns, breakdown)})"
            f" GROUP BY ALL HAVING count(*) > 0 ORDER BY {', '.join([*order, *keys]) or 1}"
        )
        for row in self.query(f"{statement} LIMIT {top}" if top else statement):
            by_label = {label: row[part] for label, part in parts if row[part.start]}
            yield Sums(row[: len(by)], row[len(by) : len(by) + 1 + len(columns)], by_label)

    def add_up_all(self, columns: Sequence[str] = (), *, breakdown: Breakdown = _NO_BREAKDOWN) -> Sums | None:
        """Returns the total, or None if no item is selected."""
        return next(self.add_up((), columns, breakdown=breakdown), None)

    def list_values(self, name: str) -> Iterator[str]:
        """Yields the values that a name has, in order."""
        return (value for (value,) in self.query(f"SELECT DISTINCT {_read_name(name)} FROM items ORDER BY 1"))

    def list_labels(self, column: str) -> list[str]:
        """Returns every label that is in a column of lists."""
        return [label for (label,) in self.query(f"SELECT DISTINCT unnest({column}) FROM items ORDER BY 1")]

    def count_rows(self, by: Sequence[str]) -> int:
        [(count,)] = self.query(
            f"SELECT count(*) FROM (SELECT DISTINCT {', '.join(map(_read_name, by))} FROM items)"
        )
        return int(count)

    def query(self, statement: str) -> Iterator[tuple[Any, ...]]:
        """Yields the rows of a statement that reads the selection as the table `items`."""
        with self._execute(self._add_selection(statement)) as cursor:
            while rows := cursor.fetchmany(_FETCHED_ROWS):
                yield from rows

    def copy_to_parquet(self, statement: str, path: Path) -> None:
        options = "FORMAT parquet, COMPRESSION zstd, ROW_GROUP_SIZE 25000"
        self._execute(
            f"COPY ({self._add_selection(statement)}) TO {quote_text(str(path))} ({options})"
        ).close()

    def _add_selection(self, statement: str) -> str:
        selection = f"FROM read_parquet(?) WHERE {' AND '.join(self.conditions)}"
        return f"WITH items AS NOT MATERIALIZED ({selection}) FROM ({statement})"

    def _execute(self, statement: str) -> DuckDBPyConnection:
        """Runs a statement on a cursor of its own, so that several results can be read side by side."""
        return self.connection.cursor().execute(statement, [[*map(str, self.files)], *self.parameters])

    def _filter(self, condition: str, *parameters: object) -> "LineItems":
        return replace(
            self, conditions=(*self.conditions, condition), parameters=(*self.parameters, *parameters)
        )


def read_column(name: str) -> str:
    """Returns the SQL for a column, or for the value of one tag."""
    if name.startswith(TAG):
        return f"tags[{quote_text(name.removeprefix(TAG))}]"
    if name not in COLUMN_TYPES:
        raise KeyError(name)
    return f'"{name}"'


def quote_text(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _read_name(name: str) -> str:
    column = "local_time" if name == "started_at" else name
    return f"coalesce({read_column(column)}, '')"


def _join_siblings(by: Sequence[str], columns: Sequence[str], breakdown: Breakdown) -> str:
    """Returns the SQL for one line for each request in each row, so that requests can simply be counted."""
    keys = [f"{_read_name(name)} AS key_{number}" for number, name in enumerate(by)]
    summed = [*map(read_column, dict.fromkeys([*columns, *breakdown.columns]))]
    labels = read_column(breakdown.labels) if breakdown.labels else "[]"
    alone = ", ".join(["request", *keys, *summed, f"{labels} AS labels"])
    joined = ", ".join(["request", *keys, *(f"sum({name})" for name in summed), f"flatten(list({labels}))"])
    return (
        f"SELECT {alone} FROM items WHERE has_siblings IS NULL"
        f" UNION ALL SELECT {joined} FROM items WHERE has_siblings GROUP BY ALL"
    )
