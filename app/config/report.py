"""The settings of `report`, and those that `cache` and `reconcile` share with it."""

import os
import re
from contextlib import suppress
from datetime import UTC, date, tzinfo
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeAlias
from zoneinfo import ZoneInfo, available_timezones

from pydantic import AfterValidator, BeforeValidator, Field, model_validator
from pydantic_settings import NoDecode

from .fields import HEADER_NAME, KEY_HASH_LENGTH, UserPath, split_list
from .ledger import LedgerSettings
from .printable import NO_NAME

GROUPINGS = (
    "tenant",
    "model",
    "seller",
    "deployment",
    "key",
    "session",
    "request",
    "day",
    "month",
    "upstream",
    "outcome",
    "certainty",
)
TAG = "tag:"
REQUEST_DETAILS = ("started_at", "tenant", "requested_model", "request_id")  # enough to find a request
_CHOICES = f"{', '.join(GROUPINGS)}, {TAG}NAME"
_YEARS = range(1971, 9999)
LINE_ITEM_SUFFIXES = (".csv", ".parquet")

RowKey: TypeAlias = tuple[str, ...]  # a value for each name of --by, and '' for none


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


def _clean_grouping(text: str) -> str:
    name = "key" if text.lower() == "key_hash" else text.lower()
    if name in GROUPINGS or (name.startswith(TAG) and HEADER_NAME.fullmatch(name.removeprefix(TAG))):
        return name
    raise ValueError(f"{name!a:.40} is not one of {_CHOICES}")


def _split_groupings(value: Any) -> list[str]:
    return list(dict.fromkeys(map(_clean_grouping, split_list(value))))


def _parse_condition(text: str) -> tuple[str, str]:
    """The value is spelled as a row's key spells it."""
    text = text.encode(errors="replace").decode()  # as a record stores what is not UTF-8
    name, equals, value = (part.strip() for part in text.partition("="))
    if not equals:
        raise ValueError("expected KEY=VALUE, such as tenant=search")
    name = _clean_grouping(name)
    if name == "day":
        return name, str(_parse_day(value))
    if name == "month":
        if (month := _parse_month(value)) == "last":
            raise ValueError("for last month, give --month last")
        return name, f"{month:%Y-%m}"
    if value == NO_NAME:
        return name, ""
    if name == "key":
        return name, value.lower()[:KEY_HASH_LENGTH]
    return name, value.lower() if name in ("request", "outcome", "certainty") else value


def _parse_conditions(value: Any) -> list[tuple[str, str]]:
    """A variable holds one condition, since a value may have any separator in it."""
    return [_parse_condition(text) for text in ([value] if isinstance(value, str) else value)]


def _check_zone(name: str) -> str:
    if name.upper() == "UTC":
        return "UTC"
    zones = {zone.lower(): zone for zone in available_timezones()}
    if name.lower() in zones:
        return zones[name.lower()]
    example = next(iter(get_close_matches(name.lower()[:80], zones, n=1, cutoff=0.8)), "europe/berlin")
    raise ValueError(f"expected the name of a time zone, such as {zones.get(example, 'UTC')}")


def _check_line_items_file(path: Path) -> Path:
    if path.suffix.lower() not in LINE_ITEM_SUFFIXES:
        raise ValueError("expected a file whose name ends in .csv or .parquet")
    if not path.absolute().parent.is_dir():
        raise ValueError("its folder does not exist; make it first")
    return path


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
        [], title="NAMES", description=f"any of {_CHOICES} (default: tenant,model)"
    )
    where: Annotated[list[tuple[str, str]], NoDecode, BeforeValidator(_parse_conditions)] = Field(
        [], title="KEY=VALUE", description="only what has this value for a name of --by; repeat for more"
    )
    top: int | None = Field(
        None, ge=1, lt=2**62, title="N", description="only the N dearest rows; the total has all"
    )
    tenants: UserPath | None = Field(
        None, title="FILE", description="a CSV file of key_hash and tenant, or LiteLLM's list of keys"
    )
    processes: int = Field(
        min(os.cpu_count() or 1, 2),
        ge=1,
        le=64,
        title="N",
        description="how many processes price a long period; each takes up to 250 MB",
    )

    @property
    def wanted(self) -> dict[str, list[str]]:
        """The values that --where allows for each of its names."""
        return {name: [value for other, value in self.where if other == name] for name, _ in self.where}

    @property
    def groupings(self) -> tuple[str, ...]:
        details = REQUEST_DETAILS if "request" in self.by else ()
        return tuple(dict.fromkeys([*self.by, *details])) or ("tenant", "model")

    @property
    def zone(self) -> tzinfo:
        return UTC if self.timezone == "UTC" else ZoneInfo(self.timezone)


class ReportSettings(GroupedSettings):
    """Price the ledger's requests, and print what they cost. The default period is this month.
    Exit status: 0, or 1 if a tenant is over its budget, or 2 if there is no report."""

    budgets: UserPath | None = Field(
        None, title="FILE", description="a CSV file of tenant and budget, in dollars for the period"
    )
    line_items: Annotated[UserPath, AfterValidator(_check_line_items_file)] | None = Field(
        None, title="FILE", description="also write every priced call to a .csv or .parquet file"
    )

    @model_validator(mode="after")
    def _check_budgets(self) -> Self:
        if self.budgets and self.format == "csv" and "tenant" not in self.groupings:
            raise ValueError("a CSV has the budgets beside each row's tenant, so add tenant to --by")
        return self
