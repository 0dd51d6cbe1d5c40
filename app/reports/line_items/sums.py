"""Filters, groups and adds up line items. This is all the SQL that reports have, and it knows no rule."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from duckdb import DuckDBPyConnection

from ...config.report import TAG, RowKey
from ..period import Period
from .files import COLUMN_TYPES

Figures: TypeAlias = tuple[Any, ...]  # a count of requests, and then the sum of each column

_FETCHED_ROWS = 2048
# Most requests have one item, and need not be told apart to be counted.
_COUNT_REQUESTS = "count(*) FILTER (has_siblings IS NULL) + count(DISTINCT request) FILTER (has_siblings)"


class Breakdown(NamedTuple):
    """Asks for a row's figures once more for each label in a column that lists labels."""

    labels: str
    columns: Sequence[str] = ()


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
        breakdown: Breakdown | None = None,
        highest: str | None = None,
        top: int | None = None,
    ) -> Iterator[Sums]:
        """Yields a row for each value of the names in `by`, in their order or by the `highest` column.

        A request counts once in each row that it adds to. The rows are not held in memory.
        """
        keys = ", ".join(f"key_{number}" for number in range(len(by) or 1))
        names = [f"{name} AS key_{number}" for number, name in enumerate([*map(_read_name, by)] or ["''"])]
        order = f"sums.sum_{columns.index(highest)} DESC, {keys}" if highest else keys
        statement = (
            f"WITH keyed AS NOT MATERIALIZED (SELECT {', '.join(names)}, * FROM items),"
            f" sums AS (SELECT {keys}, {_format_sums(columns)} FROM keyed GROUP BY {keys}),"
            f" kept AS (FROM sums {f'ORDER BY {order} LIMIT {top}' if top else ''})"
            " FROM kept AS sums"
        )
        if breakdown:
            statement += (
                f" LEFT JOIN (SELECT {keys}, label, {_format_sums(breakdown.columns)}"
                f" FROM (SELECT *, unnest({breakdown.labels}) AS label FROM keyed) GROUP BY {keys}, label)"
                f" USING ({keys})"
            )
        first_figure = len(names)
        label = first_figure + 1 + len(columns)
        lines = self.query(f"{statement} ORDER BY {order}")
        for row, own_lines in groupby(lines, itemgetter(slice(label))):
            by_label = {line[label]: line[label + 1 :] for line in own_lines if breakdown and line[label]}
            yield Sums(row[: len(by)], row[first_figure:], by_label)

    def add_up_all(self, columns: Sequence[str] = (), *, breakdown: Breakdown | None = None) -> Sums | None:
        """Returns the total, or None if no item is selected."""
        return next(self.add_up((), columns, breakdown=breakdown), None)

    def list_values(self, name: str) -> Iterator[str]:
        """Yields the values that a name has, in order."""
        return (value for (value,) in self.query(f"SELECT DISTINCT {_read_name(name)} FROM items ORDER BY 1"))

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


def _format_sums(columns: Sequence[str]) -> str:
    sums = (f"coalesce(sum({read_column(name)}), 0) AS sum_{number}" for number, name in enumerate(columns))
    return ", ".join([f"{_COUNT_REQUESTS} AS requests", *sums])
