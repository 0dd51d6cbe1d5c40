"""Writes line items to a file that users keep, as Parquet or CSV."""

import csv
import tempfile
from datetime import datetime
from decimal import Decimal
from pathlib import Path

import duckdb

from ...config.errors import SetupError
from ...config.printable import make_printable
from ...config.questions import GROUPINGS, TAG
from ..formats.data import defuse
from ..formats.text import format_decimal
from ..reasons import Reason
from .files import describe_io_error
from .sql import quote_text, read_column
from .sums import LineItems

_NAMES = (*(name for name in GROUPINGS if name != "request"), "priced_as")
_FIGURES = (
    "input_tokens",
    "cache_creation_input_tokens",
    "cache_read_input_tokens",
    "output_tokens",
    "cache_write_1h_tokens",
    "cache_write_12h_tokens",
    "web_search_requests",
    "cost",
    "exact_cost",
    "unreported_cost",
    "subscription_value",
    "cache_savings",
)


def export_line_items(items: LineItems, path: Path) -> None:
    """Write the file in the format that its suffix names. It appears only when it is whole."""
    try:
        with tempfile.TemporaryDirectory(prefix=f".{path.name}-", dir=path.absolute().parent) as folder:
            unfinished = Path(folder, path.name)
            write = _write_csv if path.suffix.lower() == ".csv" else _write_parquet
            write(items, unfinished)
            unfinished.replace(path)
    except (OSError, duckdb.IOException) as error:
        raise SetupError(make_printable(f"can't write {path}: {describe_io_error(error)}")) from None


def list_line_items(items: LineItems, most: int) -> list[dict[str, object]]:
    """Return the first line items, with the columns that a file of them has."""
    columns = _list_columns(items)
    return [
        dict(zip(columns, row, strict=True))
        for row in items.query(f"{_format_query(columns)} LIMIT {most:d}")
    ]


def _write_parquet(items: LineItems, path: Path) -> None:
    columns = _list_columns(items) | {"started_at": "started_at AT TIME ZONE 'UTC'"}
    items.copy_to_parquet(_format_query(columns), path)


def _write_csv(items: LineItems, path: Path) -> None:
    """Write the line items as CSV with a header, so that no spreadsheet takes a cell for a formula."""
    columns = _list_columns(items)
    with path.open("w", encoding="utf-8", newline="") as out:
        # DuckDB learns from a file's first lines whether it has quotes, and which columns have fractions.
        csv.writer(out, quoting=csv.QUOTE_ALL).writerow(map(defuse, columns))
        csv.writer(out).writerows(map(_format_cell, row) for row in items.query(_format_query(columns)))


def _list_columns(items: LineItems) -> dict[str, str]:
    """Return the SQL for each column of the file."""
    tags = [TAG + name for name in items.list_tags()]
    codes = items.list_labels("reasons")
    sentences = ", ".join(f"{quote_text(code)}: {quote_text(str(Reason.from_code(code)))}" for code in codes)
    reasons = "string_split(trim(reasons), ' ')"
    explained = f"list_transform({reasons}, lambda code: (MAP {{{sentences}}})[code]::VARCHAR)"
    return {
        **{name: read_column(name) for name in ("request", "started_at", *_NAMES, *tags)},
        **{name: f"coalesce({name}, 0)" for name in _FIGURES},
        "multiplier": "multiplier",
        "not_exact": f"array_to_string({reasons}, ' | ')",
        "why_not_exact": f"array_to_string({explained}, ' | ')",
    }


def _format_query(columns: dict[str, str]) -> str:
    named = ('{} AS "{}"'.format(sql, name.replace('"', '""')) for name, sql in columns.items())
    return f"SELECT {', '.join(named)} FROM items"


def _format_cell(value: object) -> object:
    """Return a value for a CSV: text that is no formula, every digit and a decimal point, or an ISO time."""
    if isinstance(value, str):
        return defuse(value)
    if isinstance(value, Decimal):
        digits = format_decimal(value)
        return digits if "." in digits else f"{digits}.0"
    return f"{value.isoformat(timespec='microseconds')}Z" if isinstance(value, datetime) else value
