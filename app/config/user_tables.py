"""Reads named columns from a CSV file, as people and spreadsheets save one."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import TypeAlias

HEADER_WITHIN_ROWS = 1000  # so that a large wrong file is refused quickly

Rows: TypeAlias = Iterator[tuple[int, list[str]]]  # each row's line, and its cells


def find_table(text: str, names: Sequence[str]) -> tuple[list[str], Rows] | None:
    """The first header that has these names, and the rows below it. Joined files repeat their header."""
    for delimiter in ",;\t|":
        rows = _list_rows(text, delimiter)
        for _, cells in islice(rows, HEADER_WITHIN_ROWS):
            if set(names) <= set(header := [*map(_clean_heading, cells)]):
                return header, (row for row in rows if not set(names) <= set(map(_clean_heading, row[1])))
    return None


def read_columns(text: str, names: Sequence[str]) -> Rows:
    """The cells under these names, in this order. There is at least one row, and no cell is empty."""
    if not (table := find_table(text, names)):
        raise ValueError(f"no line names the columns {' and '.join(names)}")
    return _pick_columns(*table, names)


def _clean_heading(cell: str) -> str:
    """So that "Key Hash" and "Budget (USD)" are found."""
    return re.sub(r"[\s-]+", "_", re.sub(r"\s*\((usd|us\$|\$)\)$", "", cell.lower().lstrip("\ufeff")))


def _list_rows(text: str, delimiter: str) -> Rows:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells) and not (cells[0].startswith("#") and not any(cells[1:])):
                yield reader.line_num, cells
    except csv.Error as error:
        raise ValueError(f"line {reader.line_num}: {error}") from None


def _pick_columns(header: list[str], rows: Rows, names: Sequence[str]) -> Rows:
    if any(header.count(name) > 1 for name in names):
        raise ValueError(f"the header names {' or '.join(names)} twice")
    is_empty = True
    for line, cells in rows:
        if any(cells[len(header) :]):
            raise ValueError(
                f"line {line} has more cells than the header; put quotes around a cell with a comma"
            )
        named = dict(zip(header, cells, strict=False))
        for name in names:
            if not named.get(name):
                raise ValueError(f"line {line}: the {name} is empty")
            if "\n" in named[name]:
                raise ValueError(
                    f"line {line}: the {name} runs over several lines; is a closing quote missing?"
                )
        is_empty = False
        yield line, [named[name] for name in names]
    if is_empty:
        raise ValueError("it has no rows below its header")
