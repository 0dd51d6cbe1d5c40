"""The settings of `report` and `close`, and those that `cache` and `reconcile` share with them."""

import os
from datetime import UTC, date, tzinfo
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, model_validator
from pydantic_settings import NoDecode

from .fields import UserPath, UserPaths
from .ledger import POSITIONAL, LedgerSettings
from .questions import (
    CHOICES,
    REQUEST_DETAILS,
    check_zone,
    load_zone,
    parse_condition,
    parse_day,
    parse_month,
    split_groupings,
)
from .user_cells import parse_dollars

LINE_ITEM_SUFFIXES = (".csv", ".parquet")


def _get_zone(info: ValidationInfo) -> tzinfo:
    return load_zone(info.data.get("timezone", "UTC"))


def _parse_day(text: object, info: ValidationInfo) -> date:
    return parse_day(text, _get_zone(info))


def _parse_conditions(value: Any, info: ValidationInfo) -> list[tuple[str, str]]:
    """Read --where. Its variable holds one condition, since a value may have any separator in it."""
    texts = [value] if isinstance(value, str) else value
    return [parse_condition(text, _get_zone(info)) for text in texts]


def _parse_invoices(value: Any) -> list[tuple[str, Decimal]]:
    """Read each SELLER=AMOUNT of --invoice. The seller is put in lower case, and the cents must be whole."""
    invoices = []
    for text in [value] if isinstance(value, str) else value:
        seller, equals, cell = text.partition("=")
        if not equals or not cell.strip():
            raise ValueError(
                "expected SELLER=AMOUNT, such as anthropic=1234.56; leave out the $, which a shell would eat"
            )
        amount = parse_dollars(cell, f"{cell!r:.40}")
        if amount != round(amount, 2):
            raise ValueError(f"{cell!r:.40} has a fraction of a cent; give the amount that was invoiced")
        invoices.append((seller.strip().lower(), amount))
    return invoices


def _check_line_items_file(path: Path) -> Path:
    """Return the path if it ends in .csv or .parquet and its folder exists, or else raise ValueError."""
    if path.suffix.lower() not in LINE_ITEM_SUFFIXES:
        raise ValueError("expected a file whose name ends in .csv or .parquet")
    if not path.absolute().parent.is_dir():
        raise ValueError("its folder does not exist; make it first")
    return path


def _check_is_one(folders: list[Path]) -> list[Path]:
    if len(folders) != 1:
        raise ValueError("expected one folder; the month goes after --month")
    return folders


Day = Annotated[date, BeforeValidator(_parse_day)]
Format = Annotated[Literal["table", "csv", "json", "html"], BeforeValidator(lambda text: str(text).lower())]


class PricingSettings(LedgerSettings):
    """The base of each command that prices the ledger."""

    prices: UserPath | None = Field(None, title="FILE", description="a TOML file of your own prices")
    update_prices: bool = Field(
        False, description="fetch the current price list, in place of the installed one"
    )
    shapes: UserPath | None = Field(
        None, title="FILE", description="the shapes file that `serve` was given, if any"
    )

    @property
    def zone(self) -> tzinfo:
        return UTC


class TeamSettings(PricingSettings):
    """The base of each command that shows whose the requests are, in local time."""

    timezone: Annotated[str, AfterValidator(check_zone)] = Field(
        "UTC", title="NAME", description="where days begin and end, such as Europe/Berlin"
    )
    tenants: UserPaths = Field(
        [],
        title="FILE",
        description="whose each key is: LiteLLM's list of keys, or a CSV file with key_hash and tenant, and"
        " optionally user and since; repeat for more files, and the later one wins",
    )

    @property
    def zone(self) -> tzinfo:
        return load_zone(self.timezone)


class InquirySettings(PricingSettings):
    """The base of each command that answers for one period."""

    month: Annotated[date | Literal["last"], BeforeValidator(parse_month)] | None = Field(
        None, title="YYYY-MM", description="the month to report on, or last"
    )
    since: Day | None = Field(
        None, title="YYYY-MM-DD", description="the first day, or today or yesterday, in place of --month"
    )
    until: Day | None = Field(None, title="YYYY-MM-DD", description="the last day, which is included")
    format: Format = Field("table", title="table|csv|json|html", description="what to print")

    @model_validator(mode="after")
    def _check_period(self) -> Self:
        """Refuse --month together with --since or --until, and an --until before --since."""
        if self.month and (self.since or self.until):
            raise ValueError("give either --month, or --since and --until")
        if self.since and self.until and self.until < self.since:
            raise ValueError(f"--until {self.until} is before --since {self.since}")
        return self


# The last base's fields are read first, and "today" needs the time zone.
class GroupedSettings(InquirySettings, TeamSettings):
    """The base of each command that answers with rows."""

    by: Annotated[list[str], NoDecode, BeforeValidator(split_groupings)] = Field(
        [], title="NAMES", description=f"what to make rows of: any of {CHOICES} (default: tenant,model)"
    )
    where: Annotated[list[tuple[str, str]], NoDecode, BeforeValidator(_parse_conditions)] = Field(
        [],
        title="KEY=VALUE",
        description="only the requests with this value, such as tenant=search; KEY is any name of --by;"
        " repeat for more",
    )
    top: int | None = Field(
        None, ge=1, lt=2**62, title="N", description="show only the N highest rows; the total still has all"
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
        """The names in a row's key."""
        details = REQUEST_DETAILS if "request" in self.by else ()
        return tuple(dict.fromkeys([*self.by, *details])) or ("tenant", "model")


BudgetsFile = Annotated[
    UserPath | None,
    Field(
        title="FILE",
        description="a CSV file with tenant and budget, in dollars for a month or for a report's period",
    ),
]


class ReportSettings(GroupedSettings):
    """Price the ledger's requests, and print what they cost. The default period is this month.
    Exit status: 0, or 1 if a tenant is over its budget, or 2 if there is no report."""

    compare: bool = Field(False, description="also show the change from the period before, and its causes")
    budgets: BudgetsFile = None
    line_items: Annotated[UserPath, AfterValidator(_check_line_items_file)] | None = Field(
        None, title="FILE", description="also write every priced call to a .csv or .parquet file"
    )

    @model_validator(mode="after")
    def _check_rows(self) -> Self:
        """Refuse a --by that does not go with --compare, or with --budgets in a CSV."""
        if self.budgets and self.format == "csv" and "tenant" not in self.groupings:
            raise ValueError("a CSV has the budgets beside each row's tenant, so add tenant to --by")
        if self.compare and "request_id" in self.groupings:
            raise ValueError("a request is in only one period, so leave out --compare or --by request")
        return self


class CloseSettings(ReportSettings):
    """Write a month's papers into FOLDER: a page for the company and one for each tenant, chargeback.csv and
    line-items.parquet. The default period is last month. Exit status: 0, or 2 if nothing was written."""

    folders: Annotated[list[UserPath], AfterValidator(_check_is_one), POSITIONAL] = Field(
        title="FOLDER", description="where to write; it is made if need be, and may hold no earlier papers"
    )
    compare: bool = Field(True, description="always on here")
    invoice: Annotated[list[tuple[str, Decimal]], NoDecode, BeforeValidator(_parse_invoices)] = Field(
        [],
        title="SELLER=AMOUNT",
        description="what a seller really billed, to be shared among the tenants; repeat for more",
    )
    yes: bool = Field(False, description="accept an invoice that is more than 5 percent off our figure")

    @model_validator(mode="after")
    def _choose_defaults(self) -> Self:
        """Default to last month and to rows by tenant, and always turn the comparison on."""
        if not (self.month or self.since or self.until):
            self.month = "last"
        self.by = self.by or ["tenant"]
        self.compare = True  # whatever UGW_COMPARE says for `report`
        return self
