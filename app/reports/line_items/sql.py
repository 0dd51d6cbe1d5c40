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
# Grouping by these twice would gain nothing, and DuckDB then runs out of memory on a million rows.
_MANY_VALUED = frozenset({"session", "request", "request_id"})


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


def count_and_sum(
    by: Sequence[str], columns: Sequence[str], breakdown: Breakdown, labels: Sequence[str], ranking: Ranking
) -> str:
    """Return the SQL for each row's requests and sums, and then the same for each label."""
    keys = {name: f"key_{number}" for number, name in enumerate(by)}
    is_by_request = "request" in by  # then each line is a row already, and grouping a million would be slow

    def add(column: str, only: str = "") -> str:
        return f"coalesce({column}, 0)" if is_by_request else f"coalesce(sum({column}) {only}, 0)"

    sums = {name: add(name) for name in ("requests", *columns)}
    selected = [*(f"key_{number}" for number in range(len(by))), *sums.values()]
    order = selected[: len(by)]
    for label in labels:
        has_label = f"contains(labels, {quote_text(f' {label} ')})"
        selected.append(add(f"requests * {has_label}::INT"))
        selected += (add(name, f"FILTER ({has_label})") for name in breakdown.columns)
    if ranking.column:
        order.insert(0, f"{(keys | sums)[ranking.column]} {'DESC' if ranking.is_descending else 'ASC'}")
    statement = f"SELECT {', '.join(selected)} FROM ({_count_requests(by, columns, breakdown)})"
    if not is_by_request:
        statement += " GROUP BY ALL HAVING count(*) > 0"
    statement += f" ORDER BY {', '.join(order) or 1}"
    return f"{statement} LIMIT {ranking.top:d} OFFSET {ranking.skipped:d}" if ranking.top else statement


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


def _count_requests(by: Sequence[str], columns: Sequence[str], breakdown: Breakdown) -> str:
    """Return the SQL for lines with a key, labels, a count of requests and sums, to be added up by key.

    A request's several line items are joined into one line for each key, so that it counts once there.
    """
    keys = [f"{read_name(name)} AS key_{number}" for number, name in enumerate(by)]
    names = dict.fromkeys([*columns, *breakdown.columns])
    sums = [f"sum({read_column(name)}) AS {name}" for name in names]
    labels = read_column(breakdown.labels) if breakdown.labels else "''"
    if _MANY_VALUED.intersection(by):
        alone = ", ".join([*keys, f"{labels} AS labels", "1 AS requests", *names])
        grouping = ""
    else:
        alone = ", ".join([*keys, f"{labels} AS labels", "count(*) AS requests", *sums])
        grouping = "GROUP BY ALL HAVING count(*) > 0"
    joined = ", ".join(["request", *keys, f"string_agg({labels}, '')", "1", *sums])
    return (
        f"SELECT {alone} FROM items WHERE has_siblings IS NULL {grouping}"
        f" UNION ALL SELECT * EXCLUDE (request)"
        f" FROM (SELECT {joined} FROM items WHERE has_siblings GROUP BY ALL)"
    )
