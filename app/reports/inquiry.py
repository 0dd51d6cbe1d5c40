"""What every question to the ledger starts from: a period, the ledger and the prices."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta

from ..config.printable import make_printable
from ..config.report import InquirySettings, PricingSettings
from ..ledger.database import Database
from ..ledger.opening import open_database
from ..ledger.records import find_first_start
from ..prices.book import PriceBook
from ..prices.own_prices import Heading
from ..prices.price_file import read_prices
from ..prices.price_list import BUNDLED, PriceList, fetch_price_list
from ..prices.timeline import REACH
from ..shapes.file import load_shapes
from .evidence import Evidence
from .period import Period, choose_period, explain_emptiness, list_first_days
from .priced import PricedRequest
from .pricing import Pricer, ShowProgress, widen_to_utc_days

PRICE_LIST_LIFETIME = timedelta(days=30)  # after this, the report asks for a newer list


@dataclass
class Basis:
    """What an answer rests on. Every format repeats it."""

    period: Period
    price_sources: list[str]
    prices_as_of: date
    ledger_start: datetime | None = None  # when its first request began
    notices: list[str] = field(default_factory=list)


@dataclass
class Inquiry:
    basis: Basis
    pricer: Pricer
    database: Database
    show_progress: ShowProgress | None

    @property
    def book(self) -> PriceBook:
        return self.pricer.book

    def price_requests(self) -> Iterator[PricedRequest]:
        """Yield the period's requests, day by day, and then add the notices about their prices."""
        period = self.basis.period
        first = period.start
        last = period.end
        start, end = widen_to_utc_days(first, last)
        evidence = Evidence.gather(self.database, self.book, start - REACH, end + REACH)
        matched: set[Heading] = set()
        is_empty = True
        for request in self.pricer.price_days(self.database, start, end, evidence, self.show_progress):
            if first <= request.record.started_at < last:
                is_empty = False
                for cost in request.costs:
                    matched |= cost.tariff.matched_headings
                yield request
        if is_empty:
            self.basis.notices.append(explain_emptiness(period, list_first_days(self.database, period.zone)))
        else:
            self.basis.notices += describe_price_problems(self.basis, self.book, matched)


def describe_price_problems(basis: Basis, book: PriceBook, matched: set[Heading]) -> Iterator[str]:
    """Yield notices about an old price list, and entries of --prices that are empty or not in `matched`."""
    yield from describe_old_price_list(basis)
    empty = []
    unused = []
    for heading, entries in book.own_prices.entries.items():
        if all(entry.is_empty for entry in entries):
            empty.append(make_printable(str(entries[0])))
        elif heading not in matched:
            unused.append(make_printable(str(entries[0])))
    if empty:
        yield f"These entries of --prices say nothing yet; uncomment a setting: {', '.join(empty)}."
    if unused:
        yield f"No request matched these entries of --prices: {', '.join(unused)}."


def describe_old_price_list(basis: Basis) -> Iterator[str]:
    """Yield a notice if the price list is much older than the period."""
    as_of = basis.prices_as_of
    if as_of + PRICE_LIST_LIFETIME < min(basis.period.last_day, basis.period.today):
        yield f"The price list is from about {as_of}, so it may lack newer prices. Add --update-prices."


def choose_price_list(settings: PricingSettings) -> PriceList:
    return fetch_price_list() if settings.update_prices else BUNDLED


def make_basis(
    period: Period, settings: PricingSettings, price_list: PriceList, ledger_start: datetime | None
) -> Basis:
    prices_file = [make_printable(settings.prices.name)] if settings.prices else []
    return Basis(period, [*prices_file, price_list.source], price_list.as_of, ledger_start)


@contextmanager
def open_inquiry(settings: InquirySettings, show_progress: ShowProgress | None = None) -> Iterator[Inquiry]:
    """Load the prices and the shapes, choose the period, and keep the ledger open during this block."""
    price_list = choose_price_list(settings)
    own_prices = read_prices(settings.prices, price_list) if settings.prices else None
    shapes = load_shapes(settings.shapes) if settings.shapes else []
    pricer = Pricer(PriceBook(own_prices, price_list), shapes)
    with open_database(settings.locate_ledger(), "read") as database:
        ledger_start = find_first_start(database)
        basis = make_basis(choose_period(settings, ledger_start), settings, price_list, ledger_start)
        yield Inquiry(basis, pricer, database, show_progress)
