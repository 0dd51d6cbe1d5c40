"""Makes the bill from the report's settings."""

from collections.abc import Callable, Iterator
from datetime import datetime
from itertools import chain

from ..config.printable import make_printable
from ..config.report import ReportSettings
from ..ledger.opening import open_database
from ..ledger.records import read_pages
from ..prices.book import PriceBook
from ..prices.price_file import read_prices
from ..prices.price_list import BUNDLED, fetch_price_list
from ..records.record import Record
from ..shapes.file import load_shapes
from .bill import BillReport, add_up
from .grouping import Grouping
from .period import Period, choose_period, explain_emptiness
from .scan import scan
from .tenants import may_be_rounded, read_tenants

CHART_GROUPINGS = ("day", "tenant", "model")
PROGRESS_RECORDS = 10_000


def build_report(
    settings: ReportSettings, show_progress: Callable[[float], None] | None = None
) -> BillReport:
    """`show_progress` is told what share of the period has been read."""
    price_list = fetch_price_list() if settings.update_prices else BUNDLED
    book = PriceBook(read_prices(settings.prices, price_list) if settings.prices else None, price_list)
    tenants = read_tenants(settings.tenants) if settings.tenants else {}
    on_file = load_shapes(settings.shapes) if settings.shapes else []
    sources = [*([make_printable(settings.prices.name)] if settings.prices else []), price_list.source]
    grouping = Grouping(settings.groupings, settings.zone, tenants)
    charts = Grouping(CHART_GROUPINGS, settings.zone, tenants) if settings.format == "html" else None

    with open_database(settings.locate_ledger(), "read") as database:
        period = choose_period(settings, database)
        report = BillReport(period, settings.groupings, sources, price_list.as_of)
        for record in chain.from_iterable(
            read_pages(database, period.start, period.end, "stated_cost IS NOT NULL")
        ):
            book.note_figure(record)
        records = scan(database, period.start, period.end, on_file)
        add_up(
            report,
            _follow(records, period, show_progress) if show_progress else records,
            book,
            grouping,
            charts,
        )
        if not report.total.requests:
            report.notices.append(explain_emptiness(database, period))
            return report
        report.notices += _describe_prices(book, period)
        if charts or "tenant" in report.by:
            report.notices += [
                f"No request had the hash {key_hash} of --tenants."
                " A spreadsheet may have made a number of it."
                for key_hash in tenants
                if may_be_rounded(key_hash) and key_hash not in (charts or grouping).keys_seen
            ]
    return report


def _describe_prices(book: PriceBook, period: Period) -> Iterator[str]:
    if (as_of := book.price_list.as_of) < min(period.last_day, datetime.now(period.zone).date()):
        yield f"The price list is from about {as_of}, before the period's end; --update-prices renews it."
    if unused := [make_printable(str(entry)) for entry in book.own.entries.values() if not entry.was_used]:
        yield f"No request matched these entries of --prices: {', '.join(unused)}."


def _follow(records: Iterator[Record], period: Period, show: Callable[[float], None]) -> Iterator[Record]:
    for count, record in enumerate(records):
        if not count % PROGRESS_RECORDS:
            show((record.started_at - period.start) / (period.end - period.start))
        yield record
