"""Reads amounts and dates as people and spreadsheets write them."""

import re
from collections.abc import Collection
from contextlib import suppress
from datetime import UTC, datetime, tzinfo
from decimal import Decimal
from itertools import product

_DECORATION = re.compile(r"us\$|usd|[$\s'\u2019]", re.IGNORECASE)
_COMMA_GROUPS = re.compile(r"[1-9]\d{0,2}(,\d{2,3})*,\d{3}(\.\d*)?")
_POINT_GROUPS = re.compile(r"[1-9]\d{0,2}(\.\d{3})+(,\d*)?")
_PLAIN = re.compile(r"\+?(\d{1,12}\.?|\d{0,12}\.\d{1,20})(e[+-]?0?\d)?", re.IGNORECASE)
_LOCAL_DAYS = (
    "%m/%d/",
    "%d/%m/",
    "%d.%m.",
    "%d-%m-",
    "%m-%d-",
    "%d-%b-",
    "%d %b ",
    "%d %B ",
    "%b %d, ",
    "%B %d, ",
)
_LOCAL_TIMES = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")


def parse_dollars(cell: str, subject: str) -> Decimal:
    """Read an amount such as $1,500 or 99,50. An error's message begins with `subject`."""
    text = _DECORATION.sub("", cell)
    if _COMMA_GROUPS.fullmatch(text):
        text = text.replace(",", "")
    elif _POINT_GROUPS.fullmatch(text):
        if text.count(".") == 1 and "," not in text:
            remedy = f"write {text.replace('.', '')} for thousands, or cents as 1.50"
            raise ValueError(f"{subject} can be read in two ways; {remedy}")
        text = text.replace(".", "")
    text = text.replace(",", ".")
    if not _PLAIN.fullmatch(text):
        raise ValueError(f"{subject} is not an amount of dollars, such as 1500 or 99.50")
    return round(Decimal(text), 6)  # a spreadsheet's formula can leave 17 digits


def parse_moment(text: str, zone: tzinfo = UTC) -> datetime | None:
    """Read a day or a time that starts with its year, as UTC. With no offset it is in `zone`."""
    if day := re.match(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)", text):
        time = re.sub(r"^ (\d:)", r" 0\1", text[day.end() :])
        text = "{}-{:0>2}-{:0>2}".format(*day.groups()) + time
    with suppress(ValueError, OverflowError):
        moment = datetime.fromisoformat(text.replace(" UTC", "Z"))
        if 1970 <= moment.year < 3000:
            return moment.replace(tzinfo=moment.tzinfo or zone).astimezone(UTC)
    return None


def read_local_days(cells: Collection[str], zone: tzinfo = UTC) -> dict[str, datetime]:
    """Read days as a spreadsheet writes them, all in one order, and with or without a time.

    Return none if that is ambiguous, as 01/02/2027 alone is.
    """
    readings = []
    for day, year in product(_LOCAL_DAYS, ("%Y", "%y")):
        with suppress(ValueError):
            readings.append({cell: _parse_local_day(cell, day + year, zone) for cell in cells})
    if readings and readings[0] == readings[-1]:
        return readings[0]
    return {}


def is_local_day(cell: str) -> bool:
    """Return whether a cell is a day in any spreadsheet's spelling, even one that is ambiguous."""
    return bool(read_local_days([cell]) or re.match(r"\d\d?[-/]\d\d?[-/]\d\d", cell))


def _parse_local_day(cell: str, day_format: str, zone: tzinfo) -> datetime:
    """Read a day in this format, with or without a time of day, in `zone`. Raise ValueError otherwise."""
    for time_format in _LOCAL_TIMES:
        with suppress(ValueError):
            return datetime.strptime(cell, day_format + time_format).replace(tzinfo=zone)
    raise ValueError(cell)
