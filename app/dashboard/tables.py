"""One page of a long table, in the order that its viewer chose."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property

from fastapi import HTTPException

from ..reports.bill import BillReport, BillRow
from ..reports.cache.sheet import CacheSheet, ShownCacheRow
from ..reports.cache.sums import list_cache_rows
from ..reports.formats.bill import ShownBillRow, make_heading
from ..reports.formats.grid import Line
from ..reports.formats.sheet import Row, shorten_line
from ..reports.line_items.sql import Ranking
from ..usage.buckets import COUNTS
from .views import Choice, View

PAGE_ROWS = 50
LAST_PAGE = 2000  # the rows before a page must be sorted too
_TIMES = ("hour", "day", "week", "month")
# The column that each heading sorts by.
_BILL_COLUMNS = {"requests": "requests", "cost": "cost"} | dict(
    zip(("input", "cache write", "cache read", "output"), COUNTS, strict=True)
)
_CACHE_COLUMNS = {"requests": "requests", "cost": "cost", "lost": "lost_cost"}
_COMPARED: dict[str, Callable[[ShownBillRow], Decimal | int]] = {
    "requests": lambda row: row.sums.requests,
    "cost": lambda row: row.sums.cost,
    "before": lambda row: row.change.previous_cost if row.change else 0,
    "change": lambda row: row.change.amount if row.change else 0,
}


@dataclass
class PagedTable:
    """The page of a table's rows that an address asks for, with its links for sorting and paging."""

    view: View
    heading: Line
    total: Line
    columns: Mapping[str, str]  # for each heading of a figure that can be sorted by
    usual_order: str  # a heading, after a minus if the highest comes first
    list_rows: Callable[[Ranking], Iterable[Row]]

    @property
    def lines(self) -> list[tuple[Line, None]]:
        return [(shorten_line(self.heading, row.line), None) for row in self._rows[:PAGE_ROWS]]

    def find_sorting(self, heading: str) -> tuple[str, str | None] | None:
        """Return the address that sorts by a heading, and the direction if the table is sorted by it now."""
        if heading not in (*self.heading.names, *self.columns):
            return None
        current = {heading: "ascending", f"-{heading}": "descending"}.get(self._order)
        is_descending_next = current == "ascending" if current else heading in self.columns
        next_order = f"-{heading}" if is_descending_next else heading
        return str(self.view.set(sort=next_order)), current

    def list_pages(self) -> list[Choice]:
        """Return the links to the previous and the next page, where there is one."""
        pages = []
        if self._number > 1:
            pages.append(Choice("Previous", str(self.view.set(page=self._number - 1))))
        if len(self._rows) > PAGE_ROWS and self._number < LAST_PAGE:
            pages.append(Choice("Next", str(self.view.set(page=self._number + 1))))
        return pages

    def describe_rows(self) -> str:
        """Return the page's caption, such as "Rows 51 to 100" or "No rows"."""
        skipped = (self._number - 1) * PAGE_ROWS
        if not self._rows:
            return "No rows"
        return f"Rows {skipped + 1:,} to {skipped + min(len(self._rows), PAGE_ROWS):,}"

    @property
    def _order(self) -> str:
        return self.view.get("sort") or self.usual_order

    @property
    def _number(self) -> int:
        """The page number that the address asks for, from 1. A bad one raises a 400."""
        text = self.view.get("page", "1")
        if text not in map(str, range(1, LAST_PAGE + 1)):
            raise HTTPException(400, f"page: expected a number from 1 to {LAST_PAGE}")
        return int(text)

    @cached_property
    def _rows(self) -> Sequence[Row]:
        """The page's rows, and one more if there is a next page."""
        heading = self._order.removeprefix("-")
        column = heading if heading in self.heading.names else self.columns.get(heading)
        if not column:
            raise HTTPException(
                400, f"sort: expected one of {', '.join([*self.heading.names, *self.columns])}"
            )
        skipped = (self._number - 1) * PAGE_ROWS
        return [*self.list_rows(Ranking(column, self._order.startswith("-"), PAGE_ROWS + 1, skipped))]


def make_bill_table(view: View, report: BillReport) -> PagedTable:
    """Return the table of a report's costs, with the changes if it compares two periods."""
    by = report.question.by
    order = by[0] if by[0] in _TIMES else "-cost"
    if not report.previous_period:
        total = ShownBillRow(next(report.rank_rows((), Ranking()), BillRow())).line
        return PagedTable(
            view,
            make_heading(report),
            total,
            _BILL_COLUMNS,
            order,
            lambda ranking: map(ShownBillRow, report.rank_rows(by, ranking)),
        )

    def list_compared_rows(ranking: Ranking) -> list[ShownBillRow]:
        """Sort the rows here, since their changes are not worked out in SQL."""
        rows = [ShownBillRow(row, report.changes.get(row.key)) for row in report.list_rows()]
        column = ranking.column or ""
        if column in by:
            rows.sort(key=lambda row: row.key[by.index(column)], reverse=ranking.is_descending)
        else:
            rows.sort(key=_COMPARED[column], reverse=ranking.is_descending)
        return rows[ranking.skipped :][: ranking.top]

    total = ShownBillRow(report.total, report.total_change).line
    return PagedTable(
        view, make_heading(report), total, {name: name for name in _COMPARED}, order, list_compared_rows
    )


def make_cache_table(view: View, report: BillReport, sheet: CacheSheet) -> PagedTable:
    """Return the table of a report's cache misses, by default with the greatest loss first."""

    def list_rows(ranking: Ranking) -> Iterable[Row]:
        return map(ShownCacheRow, list_cache_rows(report.items, report.question.by, ranking))

    return PagedTable(view, sheet.heading, sheet.total.line, _CACHE_COLUMNS, "-lost", list_rows)
