"""Makes a report from a ledger."""

from collections.abc import Callable, Iterator
from datetime import date, datetime, tzinfo

from ..config.printable import make_printable
from ..config.report import ReportSettings
from ..ledger.database import Database
from ..ledger.opening import open_records
from ..ledger.schema import from_microseconds
from ..ledger.totals import ALL_TIME, find_last_start, find_start
from ..shapes.file import load_shapes
from .fetches import Fetches
from .list_prices import SOURCE
from .model import Report
from .period import Period
from .price_file import read_prices
from .prices import PriceBook
from .reading import Reader
from .settling import Settling
from .tally import Tally
from .tenant_file import may_be_rounded, read_tenants

_COLUMNS = {"tenant": "tenant", "key": "key_hash", "session": "session", "outcome": "outcome"}


def build_report(settings: ReportSettings, show_progress: Callable[[float], None] = lambda _: None) -> Report:
    """`show_progress` is told what share of the period has been read."""
    book = PriceBook(read_prices(settings.prices) if settings.prices else {})
    tenants = read_tenants(settings.tenants) if settings.tenants else {}
    on_file = load_shapes(settings.shapes) if settings.shapes else []
    sources = [make_printable(settings.prices.name), SOURCE] if settings.prices else [SOURCE]
    has_charts = settings.format == "html"
    needed = {*settings.groupings, *(("tenant", "day") if has_charts else ())}
    if tenants and "tenant" in needed:
        needed.add("key")

    location = settings.locate_ledger()
    with open_records(location, only_reads=True) as database:
        period = _choose_period(settings, database)
        report = Report(period, settings.groupings, sources)
        tally, fetches = Tally(report, book, tenants, has_charts), Fetches(database)
        first_us, last_us = find_start(database, period.span), find_last_start(database, period.span)
        if first_us is None or last_us is None:
            report.notices.append(_explain_emptiness(database, period))
            return report

        columns = [column for name, column in _COLUMNS.items() if name in needed]
        settling = Settling(database, period.span, on_file)
        with Reader(location, columns, lambda group: tally.find_tariff(group).cuts, settling) as reader:
            for span, groups, singles in reader.read(database, period, by_day="day" in needed):
                day = str(period.find_day(span.start_us))
                for group in groups:
                    tally.add_group(group, day)
                for request in fetches.settle(list(settling.settle_singles(singles))):
                    tally.add_single(request)
                show_progress(min(1, (span.end_us - first_us) / (last_us + 1 - first_us)))
        for request in fetches.finish(period.span):
            tally.add_single(request)

    report.priced_as = book.list_used()
    report.notices += [
        f"No request had the hash {key_hash} of --tenants. A spreadsheet may have made a number of it."
        for key_hash in tenants
        if "key" in needed and may_be_rounded(key_hash) and key_hash not in tally.keys_seen
    ]
    return report


def _choose_period(settings: ReportSettings, database: Database) -> Period:
    zone = settings.zone
    today = datetime.now(zone).date()
    if not (settings.since or settings.until):
        return Period.of_month(settings.month or today, zone)
    if settings.since:
        return Period(settings.since, settings.until or max(today, settings.since), zone)
    last_day = settings.until or today
    return Period(min(next(_list_first_days(database, zone), last_day), last_day), last_day, zone)


def _list_first_days(database: Database, zone: tzinfo) -> Iterator[date]:
    """The first day with a request in each month that has one."""
    rest = ALL_TIME
    while (started_us := find_start(database, rest)) is not None:
        yield (day := from_microseconds(started_us).astimezone(zone).date())
        rest = rest._replace(start_us=Period.of_month(day, zone).span.end_us)


def _explain_emptiness(database: Database, period: Period) -> str:
    months = [f"{day:%Y-%m}" for day in _list_first_days(database, period.zone)]
    held = f"It has requests in {', '.join(months)}; choose with --month." if months else "It is empty."
    return f"The ledger has no requests from {period}. {held}"
