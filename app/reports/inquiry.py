"""What every question to the ledger starts from: a period, its records and the prices."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import date, datetime
from typing import TypeAlias

from ..config.printable import make_printable
from ..config.report import InquirySettings
from ..ledger.database import Database
from ..ledger.opening import open_database
from ..ledger.records import find_records
from ..prices.book import PriceBook
from ..prices.price_file import read_prices
from ..prices.price_list import BUNDLED, fetch_price_list
from ..records.record import Record
from ..shapes.file import load_shapes
from ..shapes.model import Shape
from .period import Period, choose_period, explain_emptiness
from .scan import scan

PROGRESS_RECORDS = 10_000

ShowProgress: TypeAlias = Callable[[float], None]  # it is told what share of the period has been read


@dataclass
class Basis:
    """What an answer rests on. Every format repeats it."""

    period: Period
    price_sources: list[str]
    prices_as_of: date
    notices: list[str] = field(default_factory=list)


@dataclass
class Inquiry:
    basis: Basis
    book: PriceBook
    database: Database
    shapes_on_file: list[Shape]
    show_progress: ShowProgress | None

    def scan(self, since: datetime | None = None) -> Iterator[Record]:
        """The period's records as they are billed, or those from an earlier moment on. Run it once."""
        period, count = self.basis.period, 0
        start, first_counted, end = since or period.start, period.start, period.end
        self.book.stated_costs = find_records(self.database, "stated_cost IS NOT NULL", start, end)
        for record in scan(self.database, start, end, self.shapes_on_file):
            if self.show_progress and not count % PROGRESS_RECORDS:
                self.show_progress((record.started_at - start) / (end - start))
            count += record.started_at >= first_counted
            yield record
        self.basis.notices += self._describe_prices() if count else [explain_emptiness(self.database, period)]

    def _describe_prices(self) -> Iterator[str]:
        period, entries = self.basis.period, self.book.own.entries.values()
        if (as_of := self.basis.prices_as_of) < min(period.last_day, datetime.now(period.zone).date()):
            yield f"The price list is from about {as_of}, before the period's end; --update-prices renews it."
        if not all(entry.was_used for entry in entries):
            self.book.read_stated_costs()  # one of those requests may match
        if unused := [make_printable(str(entry)) for entry in entries if not entry.was_used]:
            yield f"No request matched these entries of --prices: {', '.join(unused)}."


@contextmanager
def open_inquiry(settings: InquirySettings, show_progress: ShowProgress | None = None) -> Iterator[Inquiry]:
    price_list = fetch_price_list() if settings.update_prices else BUNDLED
    book = PriceBook(read_prices(settings.prices, price_list) if settings.prices else None, price_list)
    on_file = load_shapes(settings.shapes) if settings.shapes else []
    sources = [*([make_printable(settings.prices.name)] if settings.prices else []), price_list.source]
    with open_database(settings.locate_ledger(), "read") as database:
        basis = Basis(choose_period(settings, database), sources, price_list.as_of)
        yield Inquiry(basis, book, database, [*on_file], show_progress)
