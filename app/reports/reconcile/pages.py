"""Reads a page of an admin API, or a console's CSV, into items by their time."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

import msgspec

from ...config.user_cells import read_local_days
from ...config.user_tables import Rows, find_table
from ..period import DAY
from .rows import ReportRow
from .vendor import BilledItem, Report, Vendor

_is_summary = re.compile(r"#|(grand.|sub)?total", re.IGNORECASE).match


class _ApiPage(msgspec.Struct):
    data: list[dict[str, Any]]
    has_more: bool = False
    next_page: str | None = None


@dataclass
class Page:
    """One file, or one answer of an admin API."""

    source: str  # a file or a path, for messages
    made_at: datetime
    items: list[tuple[datetime, BilledItem]] = field(default_factory=list)
    spans: set[tuple[datetime, datetime]] = field(default_factory=set)  # the start and end of each bucket
    has_more: bool = False
    next_page: str | None = None
    has_usage_header: bool = False
    # How often each row that is not zero stands in each bucket.
    row_counts: dict[datetime, Counter[int]] = field(default_factory=lambda: defaultdict(Counter))

    @property
    def reports(self) -> set[Report]:
        """The reports that its items are from. With no items, those that its header allows."""
        possible = {Report.USAGE} if self.has_usage_header else set(Report)
        return {item.report for _, item in self.items} or possible

    def add(self, start: datetime, end: datetime, rows: list[ReportRow], vendor: Vendor) -> None:
        """Add a time bucket and the items of its rows. Raise ValueError if it is not within one UTC day."""
        if end > start.replace(hour=0, minute=0, second=0, microsecond=0) + DAY:
            raise ValueError(f"the time from {start:%F %H:%M} to {end:%F %H:%M} is not within one UTC day")
        self.spans.add((start, end))
        for row in rows:
            if item := vendor.read_item(row):
                self.items.append((start, item))
                if item.dollars or any(item.tokens.values()):
                    self.row_counts[start][hash(repr(row.cells))] += 1

    def find_repeated_bucket(self) -> datetime | None:
        """Return the first bucket whose rows all come twice. One small row may have a twin by chance."""
        repeated = {start: rows for start, rows in self.row_counts.items() if min(rows.values()) > 1}
        is_chance = sum(map(len, repeated.values())) == 1 and len(self.row_counts) > 1
        return None if is_chance else min(repeated, default=None)


def fill_from_json(page: Page, document: Any, vendor: Vendor) -> Page:
    """Add an API answer's buckets and cursor to the page, and return it. Raise ValueError for other JSON."""
    try:
        envelope = msgspec.convert(document, _ApiPage)
        page.has_more = envelope.has_more
        page.next_page = envelope.next_page
        for bucket in envelope.data:
            if missing := [name for name in (*vendor.bucket_times, "results") if name not in bucket]:
                raise msgspec.ValidationError(f"a bucket has no {missing[0]}")
            results = msgspec.convert(bucket["results"], list[dict[str, Any]])
            start, end = map(ReportRow(bucket).moment, vendor.bucket_times)
            page.add(start, end, [ReportRow(_flatten(result)) for result in results], vendor)
    except msgspec.ValidationError as error:
        raise ValueError(f"it is not a page of {vendor.name}'s usage or cost report ({error})") from None
    return page


def fill_from_csv(page: Page, text: str, vendor: Vendor) -> Page:
    """Add a console export's rows to the page, and return it. A bad row raises ValueError with its line."""
    end_column = vendor.bucket_times[1]
    if not (table := find_table(text, [vendor.day_column])):
        raise ValueError(
            f"it is neither JSON nor a CSV of {vendor.name}'s, with the column {vendor.day_column}"
        )
    header, lines = table
    page.has_usage_header = vendor.usage_column in header
    rows = list(_list_rows(header, lines, vendor))
    local_days = read_local_days({row.text(vendor.day_column) for _, row in rows})
    for line, row in rows:
        try:
            start = local_days.get(row.text(vendor.day_column)) or row.moment(vendor.day_column)
            end = row.moment(end_column) if row.text(end_column) else start
            page.add(start, end, [row], vendor)
        except ValueError as error:
            raise ValueError(f"line {line}: {error}") from None
    return page


def _list_rows(header: list[str], rows: Rows, vendor: Vendor) -> Iterator[tuple[int, ReportRow]]:
    """Yield each row with its line number, but no comments or totals."""
    for line, cells in rows:
        row = ReportRow(dict(zip(header, cells, strict=False)))
        # A workspace may be called "Total Rewards", but then its row has a day.
        if row.text(vendor.day_column)[:1].isdigit() or not _is_summary(next(filter(None, cells))):
            if any(cells[len(header) :]) or any(header[len(cells) :]):
                raise ValueError(
                    f"line {line}: the header has {len(header)} cells, and this line {len(cells)}"
                )
            yield line, row


def _flatten(result: dict[str, Any]) -> dict[str, Any]:
    """Add each nested member under its dotted path, such as `amount.value`."""
    nested = ((outer, value) for outer, value in result.items() if isinstance(value, dict))
    return result | {f"{outer}.{inner}": cell for outer, value in nested for inner, cell in value.items()}
