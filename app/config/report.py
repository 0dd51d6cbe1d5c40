"""The settings of `report`, and those that `cache` and `reconcile` share with it."""

import re
from contextlib import suppress
from datetime import UTC, date, tzinfo
from difflib import get_close_matches
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo, available_timezones

from pydantic import AfterValidator, BeforeValidator, Field, model_validator
from pydantic_settings import NoDecode

from .fields import UserPath
from .ledger import LedgerSettings

GROUPINGS = (
    "tenant",
    "model",
    "seller",
    "deployment",
    "key",
    "session",
    "day",
    "upstream",
    "outcome",
    "certainty",
)
_YEARS = range(1971, 9999)


def _parse_day(text: object, form: str = "a day as YYYY-MM-DD, such as 2027-01-31") -> date:
    """The year must come first, since 01/02/2027 is two different days in two countries."""
    if parts := re.fullmatch(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)", str(text)) or re.fullmatch(
        r"(\d{4})(\d\d)(\d\d)", str(text)
    ):
        with suppress(ValueError):
            if (day := date(*map(int, parts.groups()))).year in _YEARS:
                return day
        raise ValueError(f"the calendar has no such date; expected {form}")
    raise ValueError(f"expected {form}")


def _parse_month(text: object) -> date | Literal["last"]:
    if str(text).lower() == "last":
        return "last"  # which month that is depends on --timezone
    month = re.sub(r"^(\d{4})(\d\d)$", r"\1-\2", re.sub(r"^(\d\d?)[-/.](\d{4})$", r"\2-\1", str(text)))
    return _parse_day(f"{month}-01", "a month as YYYY-MM, such as 2027-01, or last")


def _split_groupings(value: Any) -> list[str]:
    text = value if isinstance(value, str) else ",".join(value)
    names = ["key" if name == "key_hash" else name for name in re.findall(r"[^,\s]+", text.lower())]
    if unknown := [name for name in names if name not in GROUPINGS]:
        raise ValueError(f"{unknown[0]!a:.40} is not one of {', '.join(GROUPINGS)}")
    return list(dict.fromkeys(names))


def _check_zone(name: str) -> str:
    if name.upper() == "UTC":
        return "UTC"
    zones = {zone.lower(): zone for zone in available_timezones()}
    if name.lower() in zones:
        return zones[name.lower()]
    example = next(iter(get_close_matches(name.lower()[:80], zones, n=1, cutoff=0.8)), "europe/berlin")
    raise ValueError(f"expected the name of a time zone, such as {zones.get(example, 'UTC')}")


Day = Annotated[date, BeforeValidator(lambda text: _parse_day(text))]
Format = Annotated[Literal["table", "csv", "json", "html"], BeforeValidator(lambda text: str(text).lower())]


class InquirySettings(LedgerSettings):
    month: Annotated[date | Literal["last"], BeforeValidator(_parse_month)] | None = Field(
        None, title="YYYY-MM", description="the month to report on, or last"
    )
    since: Day | None = Field(None, title="YYYY-MM-DD", description="the first day, in place of --month")
    until: Day | None = Field(None, title="YYYY-MM-DD", description="the last day, which is included")
    prices: UserPath | None = Field(None, title="FILE", description="a TOML file of your own prices")
    update_prices: bool = Field(
        False, description="fetch the current price list, in place of the installed one"
    )
    shapes: UserPath | None = Field(
        None,
        title="FILE",
        description="a shapes file, whose shapes settle earlier records as the ledger's do",
    )
    format: Format = Field("table", title="table|csv|json|html", description="what to print")

    @model_validator(mode="after")
    def _check_period(self) -> Self:
        if self.month and (self.since or self.until):
            raise ValueError("give either --month, or --since and --until")
        if self.since and self.until and self.until < self.since:
            raise ValueError(f"--until {self.until} is before --since {self.since}")
        return self

    @property
    def zone(self) -> tzinfo:
        return UTC


class GroupedSettings(InquirySettings):
    timezone: Annotated[str, AfterValidator(_check_zone)] = Field(
        "UTC", title="NAME", description="where days begin and end, such as Europe/Berlin"
    )
    by: Annotated[list[str], NoDecode, BeforeValidator(_split_groupings)] = Field(
        [], title="NAMES", description=f"any of {', '.join(GROUPINGS)} (default: tenant,model)"
    )
    tenants: UserPath | None = Field(
        None, title="FILE", description="a CSV file with the columns key_hash and tenant"
    )

    @property
    def groupings(self) -> tuple[str, ...]:
        return tuple(self.by) or ("tenant", "model")

    @property
    def zone(self) -> tzinfo:
        return UTC if self.timezone == "UTC" else ZoneInfo(self.timezone)


class ReportSettings(GroupedSettings):
    """Price the ledger's requests, and print what they cost. The default period is this month."""
