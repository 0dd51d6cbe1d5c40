"""Reads the parts of a question about the ledger: days, a time zone, and the names of --by and --where."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta, tzinfo
from difflib import get_close_matches
from functools import cache
from typing import Any, Literal, TypeAlias
from zoneinfo import ZoneInfo, available_timezones

from .fields import HEADER_NAME, KEY_HASH_LENGTH, split_list
from .printable import NO_NAME

GROUPINGS = (
    "tenant",
    "user",
    "model",
    "seller",
    "deployment",
    "key",
    "session",
    "request",
    "hour",
    "day",
    "week",
    "month",
    "upstream",
    "outcome",
    "certainty",
    "requested_model",
    "request_id",
)
TAG = "tag:"
REQUEST_DETAILS = ("started_at", "tenant", "requested_model", "request_id")  # enough to find a request
CHOICES = f"{', '.join(GROUPINGS)}, {TAG}NAME"
_YEARS = range(1971, 9999)
_DAYS_AGO = {"today": 0, "yesterday": 1}

RowKey: TypeAlias = tuple[str, ...]  # a value for each name of --by, and '' for none


def parse_day(text: object, zone: tzinfo) -> date:
    """Read a day, or the word today or yesterday."""
    days_ago = _DAYS_AGO.get(str(text).lower())
    if days_ago is not None:
        return datetime.now(zone).date() - timedelta(days=days_ago)
    return _parse_date(str(text), "a day as YYYY-MM-DD, such as 2027-01-31, or today or yesterday")


def parse_month(text: object) -> date | Literal["last"]:
    """Read a month, and return its first day. Which month "last" is depends on the time zone."""
    if str(text).lower() == "last":
        return "last"
    month = re.sub(r"^(\d\d?)[-/.](\d{4})$", r"\2-\1", str(text))
    month = re.sub(r"^(\d{4})(\d\d)$", r"\1-\2", month)
    return _parse_date(f"{month}-01", "a month as YYYY-MM, such as 2027-01, or last")


def split_groupings(value: Any) -> list[str]:
    """Split --by into its names, check each, and drop repeats."""
    return list(dict.fromkeys(map(_clean_grouping, split_list(value))))


def parse_condition(text: str, zone: tzinfo) -> tuple[str, str]:
    """Read NAME=VALUE, and spell the value as a row's key spells it."""
    text = text.encode(errors="replace").decode()  # as a record stores what is not UTF-8
    name, equals, value = (part.strip() for part in text.partition("="))
    if not equals:
        raise ValueError("expected KEY=VALUE, such as tenant=search")
    match name := _clean_grouping(name):
        case "hour":
            return name, _parse_hour(value, zone)
        case "day":
            return name, str(parse_day(value, zone))
        case "week":
            day = parse_day(value, zone)
            return name, str(day - timedelta(days=day.weekday()))
        case "month":
            if (month := parse_month(value)) == "last":
                raise ValueError("for last month, give --month last")
            return name, f"{month:%Y-%m}"
        case _ if value == NO_NAME:
            return name, ""
        case "key":
            return name, value.lower()[:KEY_HASH_LENGTH]
        case "request" | "outcome" | "certainty":
            return name, value.lower()
    return name, value


def check_zone(name: str) -> str:
    """Return a time zone's name as the database spells it."""
    if name.upper() == "UTC":
        return "UTC"
    zones = _list_zones()
    if name.lower() in zones:
        return zones[name.lower()]
    example = next(iter(get_close_matches(name.lower()[:80], zones, n=1, cutoff=0.8)), "europe/berlin")
    raise ValueError(f"expected the name of a time zone, such as {zones.get(example, 'UTC')}")


def load_zone(name: str) -> tzinfo:
    return UTC if name == "UTC" else ZoneInfo(name)


@cache
def _list_zones() -> dict[str, str]:
    return {zone.lower(): zone for zone in available_timezones()}


def _parse_date(text: str, form: str) -> date:
    """Read a date that starts with its year, since 01/02/2027 is two different days in two countries."""
    parts = re.fullmatch(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)", text) or re.fullmatch(
        r"(\d{4})(\d\d)(\d\d)", text
    )
    if not parts:
        raise ValueError(f"expected {form}")
    with suppress(ValueError):
        if (day := date(*map(int, parts.groups()))).year in _YEARS:
            return day
    raise ValueError(f"the calendar has no such date; expected {form}")


def _parse_hour(text: str, zone: tzinfo) -> str:
    """Read a day and an hour, and return them as "YYYY-MM-DD HH:00"."""
    parts = re.fullmatch(r"(.+)[ T]([01]?\d|2[0-3])(:00)?", text)
    if not parts:
        raise ValueError("expected a day and an hour, such as hour='2027-01-31 14:00'")
    return f"{parse_day(parts[1], zone)} {parts[2]:0>2}:00"


def _clean_grouping(text: str) -> str:
    """Return a name of --by in lower case, with key_hash as key. Raise ValueError if it is unknown."""
    name = "key" if text.lower() == "key_hash" else text.lower()
    if name in GROUPINGS or (name.startswith(TAG) and HEADER_NAME.fullmatch(name.removeprefix(TAG))):
        return name
    raise ValueError(f"{name!a:.40} is not one of {CHOICES}")
