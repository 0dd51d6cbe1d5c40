"""A question about a period's line items: whose they are, and how they are grouped."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import date, timedelta
from functools import cached_property
from itertools import chain

from msgspec import json

from ..config.printable import NO_NAME, make_printable
from ..config.questions import TAG
from ..config.report import GroupedSettings
from ..config.tenants import KeyOwners, may_be_rounded, read_tenants
from ..prices.book import PriceBook
from ..prices.sources import Source
from ..prices.tariffs import Tariff
from .cache.turns import LOOK_BACK
from .formats.text import count_things
from .inquiry import Basis, describe_price_problems, open_inquiry
from .line_items.files import connect, make_folder
from .line_items.making import LineItemMaker
from .line_items.sql import MANY_VALUED
from .line_items.sums import LineItems
from .period import Period, explain_emptiness, list_first_days
from .pricing import ShowProgress

QUERY_MEMORY_MB = 300


@dataclass
class Question:
    basis: Basis
    book: PriceBook
    priced: LineItems  # of any day that was priced, whatever `where` leaves out
    by: tuple[str, ...]
    where: Mapping[str, list[str]] = field(default_factory=dict)  # each name must have one of its values
    top: int | None = None

    @cached_property
    def all_items(self) -> LineItems:
        """The period's line items, whatever `where` leaves out."""
        return self.priced.during(self.basis.period)

    @cached_property
    def items(self) -> LineItems:
        """The line items that the question is about."""
        return self.select(self.basis.period)

    def select(self, period: Period) -> LineItems:
        """Return the line items of any period that `where` allows."""
        items = self.priced.during(period)
        for name, values in self.where.items():
            items = items.where(name, values)
        return items

    def list_tariffs(self, items: LineItems) -> Iterator[Tariff]:
        for source in items.list_values("source"):
            yield self.book.find_tariff(*json.decode(source, type=Source))

    def describe_scope(self) -> Iterator[str]:
        """Yield a sentence on what `where` selects, if it leaves anything out."""
        conditions = [
            f"{name} is {' or '.join(value or NO_NAME for value in values)}"
            for name, values in self.where.items()
        ]
        if conditions:
            yield make_printable(f"This covers only the requests whose {', and whose '.join(conditions)}.")

    def describe_unmatched(self) -> Iterator[str]:
        """Yield a sentence for each value of `where` that no request has, with the nearest that one has."""
        for name, values in self.where.items():
            for value in values:
                if self.all_items.where(name, [value]).has_any():
                    continue
                sentence = f'No request in {self.basis.period.title} has the {name} "{value or NO_NAME}".'
                if nearest := self.all_items.find_nearest(name, value):
                    sentence += f' Did you mean "{nearest}"?'
                yield make_printable(sentence)

    def list_notices(self, owners: KeyOwners, first_days: Iterable[date]) -> Iterator[str]:
        """Yield the notices about an empty period, the prices, --tenants and `where`.

        `first_days` has a day of each month in which the ledger has requests.
        """
        items = self.all_items
        if not items.has_any():
            yield explain_emptiness(self.basis.period, first_days)
            yield from owners.notices
            return
        tariffs = self.list_tariffs(items) if self.book.own_prices.entries else ()
        matched = {heading for tariff in tariffs for heading in tariff.matched_headings}
        yield from describe_price_problems(self.basis, self.book, matched)
        yield from owners.notices
        yield from self.describe_unmatched() if self.where else _describe_rounded_keys(items, owners)


@contextmanager
def ask(
    settings: GroupedSettings,
    show_progress: ShowProgress | None = None,
    *,
    also_price: Callable[[Period], Sequence[Period]] = lambda _: (),
    finds_misses: bool = False,
    splits_costs: bool = False,
) -> Iterator[Question]:
    """Price the period afresh into temporary files, which last as long as this block.

    `also_price` returns the earlier periods that a question about this one needs too.
    """
    owners = read_tenants(settings.tenants, settings.zone)
    with open_inquiry(settings, show_progress) as inquiry, make_folder() as folder:
        database = inquiry.database
        basis = inquiry.basis
        period = basis.period
        # The days before the period are only compared with, so they need no search for misses.
        misses_since = period.start if finds_misses else None
        maker = LineItemMaker(
            database.location, inquiry.pricer, settings.zone, owners, folder, misses_since, splits_costs
        )
        start = min(one.start for one in (period, *also_price(period)))
        made = maker.make(database, start, period.end, settings.processes, show_progress)
        if show_progress:
            show_progress(1)
        with connect(folder, _choose_query_threads(settings), QUERY_MEMORY_MB) as connection:
            priced = LineItems(connection, [*chain.from_iterable(made.files.values())])
            question = Question(
                basis, inquiry.book, priced, settings.groupings, settings.wanted, settings.top
            )
            basis.notices += question.list_notices(owners, list_first_days(database, period.zone))
            basis.notices += describe_short_memory(made.shortest_memory)
            yield question


def _choose_query_threads(settings: GroupedSettings) -> int:
    """Return how many threads add up the line items. More than two would not fit in DuckDB's memory.

    Even two run out of it now and then while they sort a million rows, so such a question gets one.
    """
    if any(name in MANY_VALUED or name.startswith(TAG) for name in settings.groupings):
        return 1
    return min(settings.processes, 2)


def describe_short_memory(shortest_memory: timedelta) -> Iterator[str]:
    """Yield a notice if the search for cache misses had to forget requests too soon."""
    if shortest_memory < LOOK_BACK:
        yield (
            "There were too many requests to compare them all. A cache miss after a pause of over"
            f" {count_things(shortest_memory // timedelta(minutes=1), 'minute')} may be missing."
        )


def _describe_rounded_keys(items: LineItems, owners: KeyOwners) -> Iterator[str]:
    """Yield a notice for each hash of --tenants that no request has and a spreadsheet may have rounded."""
    suspects = [*filter(may_be_rounded, owners.by_key)]
    seen = {*items.where("key", suspects).list_values("key")} if suspects else set()
    for key_hash in suspects:
        if key_hash not in seen:
            yield (
                f"No request had the hash {key_hash} of --tenants. A spreadsheet may have turned it into a"
                " number; format the column as text, and enter the hash again."
            )
