"""CSV and JSON, as every command writes them."""

import csv
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TextIO, TypeAlias

from ...config.printable import make_printable
from ...config.questions import RowKey
from ..inquiry import Basis
from ..period import Period

Fields: TypeAlias = Mapping[str, Any]  # money is a string with every digit, so that rows add up to the total

# Where a spreadsheet could take text for a formula. In many countries it splits cells at a semicolon.
_FORMULA = re.compile(r"(^|;)(?=[\s\"]*[-=+@\uff0d\uff1d\uff0b\uff20])")
_is_number = re.compile(r"-?[\d.]+").fullmatch


def write_json_rows(
    basis: Basis, by: Sequence[str], head: Fields, rows: Iterable[tuple[RowKey, Fields]], out: TextIO
) -> None:
    """Write one JSON object: the period, the prices and the notices, then `head`, and then the rows."""
    common = {
        "period": list_period_fields(basis.period),
        "by": by,
        "currency": "USD",
        "prices": basis.price_sources,
        "notices": basis.notices,
        "prices_as_of": str(basis.prices_as_of),
    }
    # The rows are written one by one, since there may be millions.
    out.write(json.dumps({**common, **head}, indent=2).removesuffix("\n}") + ',\n  "rows": [')
    separator = "\n    "
    for key, figures in rows:
        names = {name: value or None for name, value in zip(by, key, strict=True)}
        out.write(separator + json.dumps({**names, **figures}))
        separator = ",\n    "
    out.write("\n  ]\n}\n")


def list_period_fields(period: Period) -> Fields:
    """Return a period's days, time zone, start and end as JSON fields."""
    return {
        "since": str(period.first_day),
        "until": str(period.last_day),
        "timezone": str(period.zone),
        "start": period.start.isoformat(),
        "end": period.end.isoformat(),
    }


def write_csv_rows(
    by: Sequence[str], columns: Iterable[str], rows: Iterable[tuple[RowKey, Iterable[object]]], out: TextIO
) -> None:
    """Write one plain table with no total. Only the names are defused here."""
    writer = csv.writer(out)
    writer.writerow((*map(defuse, by), *columns))
    writer.writerows((*map(defuse, key), *cells) for key, cells in rows)


def list_common_cells(basis: Basis) -> dict[str, str]:
    """Return the cells that each CSV row repeats: the period's days, the time zone and the price sources."""
    period = basis.period
    prices = defuse(", ".join(basis.price_sources))
    days = {"since": str(period.first_day), "until": str(period.last_day)}
    return days | {"timezone": str(period.zone), "prices": prices}


def flatten(figures: Fields, prefix: str = "") -> Iterator[tuple[str, object]]:
    """Yield each column's name and its cell, in which no text is a formula. "_" joins nested names."""
    for name, value in figures.items():
        if isinstance(value, dict):
            yield from flatten(value, f"{prefix}{name}_")
        elif isinstance(value, str) and not _is_number(value):
            yield prefix + name, defuse(value)
        else:
            yield prefix + name, value


def defuse(text: str) -> str:
    """Return text that no spreadsheet takes for a formula."""
    text = make_printable(text)
    return _FORMULA.sub(r"\1'", text) if ";" in text or not text[:1].isalnum() else text
