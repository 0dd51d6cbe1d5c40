"""A question about a period's line items: whose they are, and how they are grouped."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cached_property

from msgspec import json

from ..config.printable import NO_NAME, make_printable
from ..config.report import GroupedSettings
from ..config.tenants import may_be_rounded, read_tenants
from ..ledger.sqlite import SqliteDatabase
from ..prices.book import PriceBook
from ..prices.sources import Source
from ..prices.tariffs import Tariff
from .cache.turns import LOOK_BACK
from .formats.text import count_things
from .inquiry import Basis, open_inquiry
from .line_items.files import connect, make_folder
from .line_items.making import LineItemMaker
from .line_items.sums import LineItems
from .pricing import ShowProgress

QUERY_MEMORY_MB = 200


@dataclass
class Question:
    basis: Basis
    book: PriceBook
    all_items: LineItems  # of the period, whatever `where` leaves out
    by: tuple[str, ...]
    where: Mapping[str, list[str]] = field(default_factory=dict)  # each name must have one of its values
    top: int | None = None

    @cached_property
    def items(self) -> LineItems:
        items = self.all_items
        for name, values in self.where.items():
            items = items.where(name, values)
        return items

    def list_tariffs(self, items: LineItems) -> Iterator[Tariff]:
        for source in items.list_values("source"):
            yield self.book.find_tariff(*json.decode(source, type=Source))

    def describe_scope(self) -> Iterator[str]:
        conditions = [
            f"{name} is {' or '.join(value or NO_NAME for value in values)}"
            for name, values in self.where.items()
        ]
        if conditions:
            yield make_printable(f"This covers only the requests whose {', and whose '.join(conditions)}.")


@contextmanager
def ask(
    settings: GroupedSettings, show_progress: ShowProgress | None = None, *, finds_misses: bool = False
) -> Iterator[Question]:
    """Prices the period afresh into temporary files, which last as long as this block."""
    tenants = read_tenants(settings.tenants) if settings.tenants else {}
    with open_inquiry(settings, show_progress) as inquiry, make_folder() as folder:
        database, basis, period = inquiry.database, inquiry.basis, inquiry.basis.period
        # The ledger of an earlier release has been copied and upgraded, and that is done only once.
        ledger = database.path if isinstance(database, SqliteDatabase) else settings.locate_ledger()
        maker = LineItemMaker(ledger, inquiry.pricer, settings.zone, tenants, folder, finds_misses)
        made = maker.make(database, period.start, period.end, settings.processes, show_progress)
        if show_progress:
            show_progress(1)
        with connect(folder, settings.processes, QUERY_MEMORY_MB) as connection:
            items = LineItems(connection, made.files).during(period)
            question = Question(basis, inquiry.book, items, settings.groupings, settings.wanted, settings.top)
            is_empty = not items.add_up_all()
            tariffs = question.list_tariffs(items) if inquiry.book.own.entries else ()
            inquiry.add_notices(is_empty, (one for tariff in tariffs for one in tariff.matched_headings))
            if not is_empty and not settings.where:
                basis.notices += _describe_rounded_keys(items, tenants)
            if made.shortest_memory < LOOK_BACK:
                basis.notices.append(
                    "There were too many requests to remember: a miss after a pause of over"
                    f" {count_things(made.shortest_memory // timedelta(minutes=1), 'minute')} may be missing."
                )
            yield question


def _describe_rounded_keys(items: LineItems, tenants: Mapping[str, str]) -> Iterator[str]:
    suspects = [*filter(may_be_rounded, tenants)]
    seen = {*items.where("key", suspects).list_values("key")} if suspects else set()
    for key_hash in suspects:
        if key_hash not in seen:
            yield (
                f"No request had the hash {key_hash} of --tenants."
                " A spreadsheet may have made a number of it."
            )
