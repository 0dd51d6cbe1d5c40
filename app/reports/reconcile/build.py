"""Reads the seller's reports, adds up the ledger, and compares the two."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal

from ...config.errors import SetupError
from ...config.printable import make_printable
from ...config.reconcile import ReconcileSettings
from ...prices.rates import ZERO
from ..formats.text import format_money
from ..inquiry import Basis, open_inquiry
from ..period import DAY, Period
from ..pricing import ShowProgress
from .admin_api import fetch_pages
from .anthropic import ANTHROPIC
from .compare import Difference, compare
from .files import read_files
from .multipliers import Multiplier, find_multipliers
from .openai import OPENAI
from .recorded import Recorded, add_up
from .statement import Statement, find_last_whole_day, list_days, make_statement
from .vendor import Vendor

VENDORS = {vendor.id: vendor for vendor in (ANTHROPIC, OPENAI)}


@dataclass
class Reconciliation:
    basis: Basis
    vendor: Vendor
    rows: list[Difference]
    gaps: dict[date, Counter[str]]
    multipliers: list[Multiplier]
    days_left_out: list[date]
    tolerance: Decimal  # in percent of the bill

    @property
    def billed(self) -> Decimal:
        return sum((row.billed for row in self.rows), ZERO)

    @property
    def absolute_difference(self) -> Decimal:
        """Without signs, so that two mistakes can't hide each other."""
        return sum((abs(row.amount) for row in self.rows), ZERO)

    @property
    def allowed_difference(self) -> Decimal:
        return abs(self.billed) * self.tolerance / 100

    @property
    def agrees(self) -> bool:
        return self.absolute_difference <= self.allowed_difference


def reconcile(settings: ReconcileSettings, show_progress: ShowProgress | None = None) -> Reconciliation:
    vendor, now = VENDORS[settings.seller], datetime.now(UTC)
    with open_inquiry(settings, show_progress) as inquiry:
        basis, period = inquiry.basis, inquiry.basis.period
        statement = _read_statement(settings, vendor, period, find_last_whole_day(vendor, now))
        recorded = add_up(inquiry.price_requests(), vendor, statement)
    rows = list(compare(statement, recorded, inquiry.book))
    left_out = sorted(set(list_days(period.first_day, min(period.last_day, now.date()))) - statement.days)
    notices = (*_describe_days(statement, recorded, left_out), *statement.notices, *recorded.list_notices())
    basis.notices += map(make_printable, notices)
    multipliers = find_multipliers(rows, vendor.id)
    return Reconciliation(basis, vendor, rows, recorded.gaps, multipliers, left_out, settings.tolerance)


def _read_statement(
    settings: ReconcileSettings, vendor: Vendor, period: Period, last_whole_day: date
) -> Statement:
    if last_whole_day < period.first_day:
        raise SetupError(
            f"{vendor.name} has not finished reporting any day of {period.title}; try --month last"
        )
    if settings.files:
        statement = make_statement(read_files(settings.files, vendor, period), vendor, settings.narrowing)
    else:
        pages = fetch_pages(settings, vendor, period._replace(last_day=min(period.last_day, last_whole_day)))
        statement = make_statement(pages, vendor, {} if vendor.filters_by_itself else settings.narrowing)
    days = {day for day in statement.days if period.first_day <= day <= period.last_day}
    if not days and statement.days:
        raise SetupError(
            f"the costs are for {_format_days(statement.days)}, not {period.title}; choose with --month"
        )
    if not days:
        raise SetupError(f"the reports hold the costs of no day that {vendor.name} had finished reporting")
    statement.days = days
    statement.unfinished_days |= {last_whole_day + DAY, last_whole_day + 2 * DAY}  # today is one of these
    return statement


def _describe_days(statement: Statement, recorded: Recorded, left_out: list[date]) -> Iterator[str]:
    unfinished = statement.unfinished_days.intersection(left_out)
    for days, why in (
        (unfinished, f"{recorded.vendor.name} had not finished reporting"),
        (set(left_out) - unfinished, "the files have no costs there"),
    ):
        if days:
            dollars = format_money(sum((recorded.left_out[day] for day in days), ZERO))
            yield f"Left out, since {why}: {_format_days(days)}. The ledger has {dollars} in that time."
    if lumped := statement.days & statement.lumped_days:
        yield f"The costs of {_format_days(lumped)} name no models, so each day is compared as a whole."
    billed_days = {day for (day, _), line in statement.lines.items() if line.token_dollars}
    if uncounted := (statement.days & billed_days) - statement.counted_days:
        yield (
            f"The files have no token counts for {_format_days(uncounted)}, so those differences stand under"
            " `other`. Add the usage report to see their causes."
        )


def _format_days(days: Collection[date]) -> str:
    firsts = sorted(day for day in days if day - DAY not in days)
    lasts = sorted(day for day in days if day + DAY not in days)
    runs = (
        f"{first}" if first == last else f"{first} to {last}"
        for first, last in zip(firsts, lasts, strict=True)
    )
    return ", ".join(runs)
