"""Reads named columns from a CSV file, as people and spreadsheets save one."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TypeAlias

from .printable import make_printable

HEADER_WITHIN_ROWS = 1000  # so that a large wrong file is refused quickly
_NAMED_COLUMNS = 10

Rows: TypeAlias = Iterator[tuple[int, list[str]]]  # each row's line, and its cells


class CsvColumns(NamedTuple):
    rows: Rows  # there is at least one
    unknown_columns: list[str]


def find_table(text: str, names: Sequence[str]) -> tuple[list[str], Rows] | None:
    """Return the first header that has these names, and the rows below it, without repeats of the header."""
    for delimiter in ",;\t|":
        rows = _list_rows(text, delimiter)
        for _, cells in islice(rows, HEADER_WITHIN_ROWS):
            if set(names) <= set(header := [*map(_clean_heading, cells)]):
                return header, (row for row in rows if not set(names) <= set(map(_clean_heading, row[1])))
    return None


def read_columns(text: str, names: Sequence[str], optional: Sequence[str] = ()) -> CsvColumns:
    """Return the cells under `names`, which may not be empty, and then those under `optional`."""
    found = find_table(text, names)
    if not found:
        raise ValueError(f"no line names the columns {' and '.join(names)}")
    header, rows = found
    for name in (*names, *optional):
        if header.count(name) > 1:
            raise ValueError(f"the header names {name} twice")
    unknown = [name for name in header if name and name not in (*names, *optional)]
    return CsvColumns(_pick_columns(header, rows, names, optional), unknown)


def describe_unknown_columns(flag: str, path: Path, columns: Sequence[str]) -> Iterator[str]:
    """Yield a notice if a file has columns that are not read, since one of them may be misspelled."""
    if columns:
        names = ", ".join(f"{name:.40}" for name in columns[:_NAMED_COLUMNS])
        yield make_printable(
            f"{flag} {path.name} has columns that are ignored: {names}. `--help` lists those that are read."
        )


def _clean_heading(cell: str) -> str:
    """Spell a heading as our names are spelled, so that "Key Hash" and "Budget (USD)" are found."""
    return re.sub(r"[\s-]+", "_", re.sub(r"\s*\((usd|us\$|\$)\)$", "", cell.lower().lstrip("\ufeff")))


def _list_rows(text: str, delimiter: str) -> Rows:
    """Yield each CSV row's line number and trimmed cells, skipping blank rows and # comments."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells) and not (cells[0].startswith("#") and not any(cells[1:])):
                yield reader.line_num, cells
    except csv.Error as error:
        raise ValueError(f"line {reader.line_num}: {error}") from None


def _pick_columns(header: list[str], rows: Rows, names: Sequence[str], optional: Sequence[str]) -> Rows:
    """Yield each row's line number, with its cells under `names` and then under `optional`.

    Raise ValueError for an extra cell, an empty required one, one of several lines, or no rows at all.
    """
    is_empty = True
    for line, cells in rows:
        if any(cells[len(header) :]):
            raise ValueError(
                f"line {line} has more cells than the header; put quotes around a cell with a comma"
            )
        named = dict(zip(header, cells, strict=False))
        picked = {name: named.get(name, "") for name in (*names, *optional)}
        for name, cell in picked.items():
            if not cell and name in names:
                raise ValueError(f"line {line}: the {name} is empty")
            if "\n" in cell:
                raise ValueError(
                    f"line {line}: the {name} runs over several lines; is a closing quote missing?"
                )
        is_empty = False
        yield line, [*picked.values()]
    if is_empty:
        raise ValueError("it has no rows below its header")
