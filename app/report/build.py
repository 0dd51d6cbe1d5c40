"""Makes a report from a ledger."""

from collections.abc import Callable, Iterator
from datetime import date, datetime, tzinfo

from ..config.report import ReportSettings
from ..ledger.database import Database
from ..ledger.opening import open_database
from ..ledger.schema import from_microseconds, to_microseconds
from ..ledger.totals import Span, find_last_start, find_start, prepare_for_totals
from .fetches import Fetches
from .list_prices import SOURCE
from .model import Report
from .period import Period
from .price_file import read_prices
from .prices import PriceBook
from .reading import Reader, list_spans
from .tally import Tally
from .tenant_file import may_be_rounded, read_tenants
from .wording import make_printable

_COLUMNS = {"tenant": "tenant", "key": "key_hash", "session": "session", "outcome": "outcome"}


def build_report(settings: ReportSettings, show_progress: Callable[[float], None] = lambda _: None) -> Report:
    """`show_progress` is told what share of the period has been read."""
    book = PriceBook(read_prices(settings.prices) if settings.prices else {})
    tenants = read_tenants(settings.tenants) if settings.tenants else {}
    has_charts = settings.format == "html"
    names = {_COLUMNS[name] for name in settings.groupings if name in _COLUMNS} | (
        {"tenant"} if has_charts else set()
    )
    if tenants and "tenant" in names:
        names.add("key_hash")
    sources = [make_printable(settings.prices.name), SOURCE] if settings.prices else [SOURCE]

    location = settings.locate_ledger()
    with open_database(location) as database:
        prepare_for_totals(database)
        period = _choose_period(settings, database)
        report = Report(period, settings.groupings, sources)
        tally, fetches = Tally(report, book, tenants, has_charts), Fetches(database)
        whole = Span(to_microseconds(period.start), to_microseconds(period.end))
        first_us = find_start(database, whole.start_us) or 0
        last_us = find_last_start(database, whole.end_us) or 0
        spans = list_spans(
            database, period, by_day=has_charts or "day" in settings.groupings, by_session="session" in names
        )

        def name_day(started_us: int) -> str:
            return period.find_day(from_microseconds(started_us)).isoformat()

        with Reader(location, names, lambda group: tally.find_tariff(group).cuts) as reader:
            for span, groups, singles in reader.read(spans):
                day = name_day(span.start_us)
                for group in groups:
                    tally.add_group(group, day)
                for request in fetches.settle(singles):
                    tally.add_single(request, name_day(request.started_us))
                show_progress(min(1, (span.end_us - first_us) / max(1, last_us - first_us)))
        for request in fetches.finish(whole):
            tally.add_single(request, name_day(request.started_us))
        if not report.total.requests:
            report.notices.append(_explain_emptiness(database, period))

    report.priced_as = sorted(book.used)
    if "key_hash" in names and report.total.requests:
        report.notices += [
            f"No request had the hash {key_hash} of --tenants. A spreadsheet may have made a number of it."
            for key_hash in tenants
            if may_be_rounded(key_hash) and key_hash not in tally.keys_seen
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
    end = from_microseconds(0)
    while (started_us := find_start(database, to_microseconds(end))) is not None:
        yield (day := from_microseconds(started_us).astimezone(zone).date())
        end = Period.of_month(day, zone).end


def _explain_emptiness(database: Database, period: Period) -> str:
    months = [f"{day:%Y-%m}" for day in _list_first_days(database, period.zone)]
    held = f"It has requests in {', '.join(months)}; choose with --month." if months else "It is empty."
    return f"The ledger has no requests from {period}. {held}"
