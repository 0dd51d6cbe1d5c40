"""Reads named columns from a CSV file, as people and spreadsheets save one."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from typing import TypeAlias

Rows: TypeAlias = Iterator[tuple[int, list[str]]]  # each row's line, and its cells


def read_columns(text: str, names: Sequence[str]) -> Rows:
    """The cells under these names, in this order. There is at least one row, and no cell is empty."""
    for delimiter in ",;\t|":
        rows = _list_rows(text, delimiter)
        for _, cells in rows:
            header = [*map(_clean_heading, cells)]
            if set(names) <= set(header):
                return _pick_columns(rows, header, names)
    raise ValueError(f"no line names the columns {' and '.join(names)}")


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


def _pick_columns(rows: Rows, header: list[str], names: Sequence[str]) -> Rows:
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
        if any(_clean_heading(named[name]) != name for name in names):  # joined files repeat their header
            is_empty = False
            yield line, [named[name] for name in names]
    if is_empty:
        raise ValueError("it has no rows below its header")
