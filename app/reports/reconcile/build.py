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
from .compare import Difference, compare, price_billed_tokens
from .files import read_files
from .openai import OPENAI
from .ratios import Ratio, find_ratios
from .recorded import Recorded, add_up
from .statement import Statement, find_last_whole_day, list_days, make_statement
from .vendor import BilledItem, Vendor

VENDORS = {vendor.id: vendor for vendor in (ANTHROPIC, OPENAI)}


@dataclass
class Reconciliation:
    """How a seller's bill and the ledger differ, by UTC day and model."""

    basis: Basis
    vendor: Vendor
    days: set[date]  # those that were compared
    rows: list[Difference]
    gaps: dict[date, Counter[str]]  # as in `Recorded`
    ratios: list[Ratio]
    billed_items: list[tuple[date, BilledItem]]
    days_left_out: list[date]
    # The dollars of finished days that the costs lack: the ledger's or the usage report's, if more.
    unchecked: dict[date, Decimal]
    unchecked_without_price: set[date]  # such days that have usage with no price, which may cost any amount
    tolerance: Decimal  # in percent of the bill

    @property
    def billed(self) -> Decimal:
        return sum((row.billed for row in self.rows), ZERO)

    @property
    def recorded(self) -> Decimal:
        return sum((row.recorded for row in self.rows), ZERO)

    @property
    def absolute_difference(self) -> Decimal:
        """The sum of the rows' differences, all taken as positive, so that two mistakes can't cancel out."""
        return sum((abs(row.amount) for row in self.rows), ZERO)

    @property
    def unexplained_difference(self) -> Decimal:
        """The absolute difference, less what cancelled streams are estimated to have cost."""
        return sum((abs(row.amount - row.cut_estimate) for row in self.rows), ZERO)

    @property
    def unchecked_cost(self) -> Decimal:
        return sum(self.unchecked.values(), ZERO)

    @property
    def discounts(self) -> list[Ratio]:
        """The ratios that are below the operator's prices."""
        return [ratio for ratio in self.ratios if ratio.add_to_prices]

    @property
    def allowed_difference(self) -> Decimal:
        return abs(self.billed) * self.tolerance / 100

    @property
    def agrees(self) -> bool:
        if self.unchecked_without_price:
            return False
        return self.unexplained_difference + self.unchecked_cost <= self.allowed_difference


def reconcile(settings: ReconcileSettings, show_progress: ShowProgress | None = None) -> Reconciliation:
    """Compare the ledger with the seller's reports for the period."""
    vendor = VENDORS[settings.seller]
    now = datetime.now(UTC)
    last_whole_day = find_last_whole_day(vendor, now)
    with open_inquiry(settings, show_progress) as inquiry:
        basis = inquiry.basis
        period = basis.period
        statement = _read_statement(settings, vendor, period, last_whole_day)
        recorded = add_up(inquiry.price_requests(), vendor, statement)
    rows = list(compare(statement, recorded, inquiry.book))
    left_out = sorted(set(list_days(period.first_day, min(period.last_day, now.date()))) - statement.days)
    notices = (*_describe_days(statement, recorded, left_out), *statement.notices, *recorded.list_notices())
    basis.notices += map(make_printable, notices)
    used, unpriced_days = price_billed_tokens(statement, vendor.url, inquiry.book)
    unchecked = {day: max(recorded.left_out[day], used[day]) for day in left_out if day <= last_whole_day}
    return Reconciliation(
        basis=basis,
        vendor=vendor,
        days=statement.days,
        rows=rows,
        gaps=recorded.gaps,
        ratios=find_ratios(rows, vendor.id, inquiry.book.own_prices),
        billed_items=statement.items,
        days_left_out=left_out,
        unchecked=unchecked,
        unchecked_without_price=unchecked.keys() & (recorded.unpriced_left_out | unpriced_days),
        tolerance=settings.tolerance,
    )


def _read_statement(
    settings: ReconcileSettings, vendor: Vendor, period: Period, last_whole_day: date
) -> Statement:
    """Read the seller's reports from the files or its API, and keep the period's finished days.

    Raise SetupError if the reports are for other days, or none of the days was finished.
    """
    if last_whole_day < period.first_day:
        raise SetupError(
            f"{vendor.name} has not finished reporting any day of {period.title}; try --month last"
        )
    if settings.files:
        statement = make_statement(read_files(settings.files, vendor, period), vendor, settings.narrowing)
    else:
        pages = fetch_pages(settings, vendor, period._replace(last_day=min(period.last_day, last_whole_day)))
        narrowing = {} if vendor.filters_by_itself else settings.narrowing
        statement = make_statement(pages, vendor, narrowing)
    days = {day for day in statement.days if period.first_day <= day <= period.last_day}
    if not days and statement.days:
        raise SetupError(f"the costs are for {format_days(statement.days)}, not {period.title}; set --month")
    if not days and statement.unfinished_days:
        raise SetupError(
            f"{vendor.name} had not finished reporting any of these days' costs; export them again later"
        )
    statement.days = days
    statement.unfinished_days |= {last_whole_day + DAY, last_whole_day + 2 * DAY}  # today is one of these
    return statement


def _describe_days(statement: Statement, recorded: Recorded, left_out: list[date]) -> Iterator[str]:
    """Yield notices about the days that were left out, and those whose costs name no models."""
    unfinished = statement.unfinished_days.intersection(left_out)
    for days, why in (
        (unfinished, f"{recorded.vendor.name} had not finished reporting"),
        (set(left_out) - unfinished, "the files have no costs"),
    ):
        if days:
            dollars = format_money(sum((recorded.left_out[day] for day in days), ZERO))
            yield f"Left out, because {why}: {format_days(days)}. The ledger has {dollars} for that time."
    if lumped := statement.days & statement.lumped_days:
        yield f"The costs of {format_days(lumped)} name no models, so each day is compared as a whole."


def format_days(days: Collection[date]) -> str:
    """Write days as ranges, such as "2026-12-01 to 2026-12-03, 2026-12-09"."""
    firsts = sorted(day for day in days if day - DAY not in days)
    lasts = sorted(day for day in days if day + DAY not in days)
    ranges = []
    for first, last in zip(firsts, lasts, strict=True):
        text = f"{first}" if first == last else f"{first} to {last}"
        ranges.append(text)
    return ", ".join(ranges)
