"""Writes the statements that group and add up the table `items`. Keys come first in each row."""

from collections.abc import Sequence
from typing import NamedTuple

from ...config.questions import TAG
from .files import COLUMN_TYPES

# The names that are another spelling of a column.
_RESPELLED = {
    "hour": "left(local_time, 13) || ':00'",
    "week": "strftime(date_trunc('week', day::DATE), '%Y-%m-%d')",
}
# Names that can have millions of values. Each grouping by them is slow, and takes most of DuckDB's memory.
MANY_VALUED = frozenset({"session", "request", "request_id"})
_FEW_ROWS = 10_000  # it pays to choose so few of these rows first, and then to add up only their items


class Breakdown(NamedTuple):
    """Asks for a row's figures once more for each label in a column of labels."""

    labels: str | None
    columns: tuple[str, ...] = ()


class Ranking(NamedTuple):
    """The order of the rows, and which of them are wanted. Rows that tie are in order of their keys."""

    column: str | None = None  # one that is summed, a name of the key, or "requests"
    is_descending: bool = True
    top: int | None = None
    skipped: int = 0

    @property
    def end(self) -> int | None:
        """How many rows there are up to the last that is wanted, or None if all are."""
        return self.skipped + self.top if self.top else None


def count_and_sum(by: Sequence[str], columns: Sequence[str], breakdown: Breakdown, ranking: Ranking) -> str:
    """Return the SQL for the parts of each row, one for each set of labels that the row's requests have.

    A part has its key, its labels, its requests, the sums of `columns` and those of the breakdown. The parts
    of a row follow each other, and the rows are in the ranking's order. Rows past its last may be left out.
    """
    keys = _name_keys(by)
    names = ("requests", *columns, *breakdown.columns)
    if "request" in by:  # each line is a whole row already, and grouping a million would be slow
        selected = ", ".join([*keys, "labels", *(f"coalesce({name}, 0)" for name in names)])
        lines = _count_requests(by, columns, breakdown)
        return f"SELECT {selected} FROM ({lines}) {_order(by, ranking, 'coalesce({}, 0)')} {_limit(ranking)}"
    only = None
    if MANY_VALUED.intersection(by) and ranking.end and ranking.end <= _FEW_ROWS:
        only = _is_in_first_rows(by, ranking)
    selected = ", ".join([*keys, "labels", *(f"coalesce(sum({name}), 0)" for name in names)])
    lines = _count_requests(by, columns, breakdown, only)
    rows_sum = f"coalesce(sum(sum({{}})) OVER (PARTITION BY {', '.join(keys) or 'true'}), 0)"
    return (
        f"SELECT {selected} FROM ({lines}) GROUP BY {', '.join([*keys, 'labels'])}"
        f" {_order(by, ranking, rows_sum)}"
    )


def sum_columns(by: Sequence[str], columns: Sequence[str]) -> str:
    selected = [*map(read_name, by), *(f"coalesce(sum({read_column(name)}), 0)" for name in columns)]
    return f"SELECT {', '.join(selected)} FROM items GROUP BY ALL HAVING count(*) > 0 ORDER BY ALL"


def list_keys(by: Sequence[str]) -> str:
    """Return SQL that gives as many lines as a report by these names has rows, for counting them."""
    if "request" in by:
        return _count_requests(by, (), Breakdown(None))
    return f"SELECT DISTINCT {', '.join(map(read_name, by))} FROM items"


def read_name(name: str) -> str:
    """Return the SQL for a name's value in a row's key: always text, in local time, and '' for none."""
    column = read_column("local_time" if name == "started_at" else name)
    return f"coalesce({column}::VARCHAR, '')"


def read_column(name: str) -> str:
    """Return the SQL for a column, or for the value of one tag."""
    if name.startswith(TAG):
        return f"tags[{quote_text(name.removeprefix(TAG))}]"
    if name in COLUMN_TYPES:
        return f'"{name}"'
    return f"({_RESPELLED[name]})"


def quote_text(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _name_keys(by: Sequence[str]) -> list[str]:
    return [f"key_{number}" for number in range(len(by))]


def _order(by: Sequence[str], ranking: Ranking, rows_figure: str) -> str:
    """Return the ORDER BY for a ranking. `rows_figure` is the SQL for a row's figure in the column `{}`."""
    order = _name_keys(by)
    if by and ranking.column:
        first = rows_figure.format(ranking.column)
        if ranking.column in by:
            first = order[by.index(ranking.column)]
        order.insert(0, f"{first} {'DESC' if ranking.is_descending else 'ASC'}")
    return f"ORDER BY {', '.join(order) or 1}"


def _limit(ranking: Ranking) -> str:
    return f"LIMIT {ranking.end:d}" if ranking.end else ""


def _is_in_first_rows(by: Sequence[str], ranking: Ranking) -> str:
    """Return the condition that an item adds to a row up to the ranking's last. Only one column is summed."""
    ranked = [] if ranking.column in (None, "requests", *by) else [str(ranking.column)]
    keys = ", ".join(_name_keys(by))
    first_rows = (
        f"SELECT {keys} FROM ({_count_requests(by, ranked, Breakdown(None))}) GROUP BY ALL"
        f" {_order(by, ranking, 'coalesce(sum({}), 0)')} {_limit(ranking)}"
    )
    return f"({', '.join(map(read_name, by))}) IN ({first_rows})"


def _count_requests(
    by: Sequence[str], columns: Sequence[str], breakdown: Breakdown, only: str | None = None
) -> str:
    """Return the SQL for lines with a key, labels, a count of requests and sums, to be added up by key.

    A request's several line items are joined into one line for each key, so that it counts once there.
    `only` is a condition that leaves the items of a few keys.
    """
    names = dict.fromkeys([*columns, *breakdown.columns])
    sums = [f"sum({read_column(name)}) AS {name}" for name in names]
    common = [
        *(f"{read_name(name)} AS {key}" for name, key in zip(by, _name_keys(by), strict=True)),
        f"{read_column(breakdown.labels) if breakdown.labels else 'NULL::VARCHAR'} AS labels",
        "shared_request",
    ]
    if MANY_VALUED.intersection(by) and not only:
        lines = f"NOT MATERIALIZED (SELECT {', '.join([*common, '1 AS requests', *names])} FROM items)"
    else:
        selected = ", ".join([*common, "count(*) AS requests", *sums])
        lines = f"MATERIALIZED (SELECT {selected} FROM items WHERE {only or 'true'} GROUP BY ALL)"
    joined = ", ".join([*_name_keys(by), "string_agg(labels, '')", "shared_request", "1", *sums])
    return (
        f"WITH lines AS {lines} FROM lines WHERE shared_request IS NULL"
        f" UNION ALL SELECT {joined} FROM lines WHERE shared_request IS NOT NULL GROUP BY ALL"
    )
