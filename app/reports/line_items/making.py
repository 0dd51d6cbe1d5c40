"""Makes a period's line items. A long period is cut into stretches of days, for several processes.

The evidence is gathered first, since a request is also judged by what happened after it.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import date, datetime, timedelta, tzinfo
from functools import partial
from itertools import groupby, pairwise
from pathlib import Path
from typing import NamedTuple

from ...config.ledger import Location
from ...config.tenants import KeyOwners
from ...ledger.database import Database
from ...ledger.opening import open_database
from ...ledger.records import find_first_start, step_back
from ...prices.timeline import REACH
from ..cache.misses import MissFinder
from ..cache.turns import LOOK_BACK
from ..evidence import Evidence
from ..period import DAY
from ..priced import PricedRequest
from ..pricing import Pricer, ShowProgress, widen_to_utc_days
from .files import ITEMS_FOR_A_FILE, write_files
from .item import LineItem, make_line_items
from .processes import Task, run_here, start_processes

FEW_REQUESTS = 50_000  # these are priced sooner than other processes would start
STRETCHES_FOR_A_PROCESS = 2  # so that one whose days are quiet takes over from the others


class DayRange(NamedTuple):
    """Whole days in UTC."""

    start: datetime
    end: datetime


class MadeItems(NamedTuple):
    files: dict[date, list[Path]]  # by their first day in UTC
    # The age of the youngest request that the search for cache misses had to forget.
    shortest_memory: timedelta


@dataclass(frozen=True)
class LineItemMaker:
    """All that a process needs to turn records into line items."""

    ledger: Location
    pricer: Pricer
    zone: tzinfo
    owners: KeyOwners
    folder: Path
    misses_since: datetime | None = None  # cache misses are looked for from this moment's day on, if at all
    splits_costs: bool = False  # by the kind of token, for comparing periods
    file_size: int = ITEMS_FOR_A_FILE  # larger files are quicker to query, and take more memory to write
    keeps_days_apart: bool = False  # in files of their own, so that one day can be replaced

    def make(
        self, database: Database, start: datetime, end: datetime, processes: int, show: ShowProgress | None
    ) -> MadeItems:
        """Make the items of every UTC day that has a part between `start` and `end`."""
        start, end = widen_to_utc_days(start, end)
        if step_back(database, end, FEW_REQUESTS) < start:
            processes = 1
        stretches = _cut_into_stretches(database, start, end, processes)
        if len(stretches) == 1:
            processes = 1
        if self.misses_since:
            stretches = [*_cut_at(widen_to_utc_days(self.misses_since, end)[0], stretches)]
        # A request's look-back for cache misses is priced too, and needs its own evidence.
        edges = [start - LOOK_BACK - REACH, *(one.start for one in stretches[1:]), end + REACH]
        with start_processes(processes) if processes > 1 else run_here() as run:
            gatherings = [partial(self._gather, DayRange(*pair)) for pair in pairwise(edges)]
            evidence, *later = run(gatherings, None)
            for one in later:
                evidence.extend(one)
            tasks: list[Task[MadeItems]] = [partial(self._make, one, evidence) for one in stretches]
            made = run(tasks, show)
        files = {day: paths for one in made for day, paths in one.files.items()}
        return MadeItems(files, min(one.shortest_memory for one in made))

    def _gather(self, stretch: DayRange, _: ShowProgress | None) -> Evidence:
        with open_database(self.ledger, "read") as database:
            return Evidence.gather(database, self.pricer.book, *stretch)

    def _make(self, stretch: DayRange, evidence: Evidence, show: ShowProgress | None) -> MadeItems:
        """Price these days and write their line items as Parquet files, with their cache misses if wanted."""
        finder = MissFinder() if self.misses_since and self.misses_since < stretch.end else None
        with open_database(self.ledger, "read") as database:
            requests = self.pricer.price_days(database, *stretch, evidence, show, finder)
            days: Iterable[tuple[date, Iterator[PricedRequest]]] = [(stretch.start.date(), requests)]
            if self.keeps_days_apart:
                days = groupby(requests, lambda request: request.record.started_at.date())
            files = {
                day: write_files(self._list_items(of_day), self.folder, str(day), self.file_size)
                for day, of_day in days
            }
        shortest_memory = finder.turns.shortest_memory if finder else timedelta.max
        return MadeItems(files, shortest_memory)

    def _list_items(self, requests: Iterable[PricedRequest]) -> Iterator[LineItem]:
        for request in requests:
            yield from make_line_items(request, self.zone, self.owners, splits_costs=self.splits_costs)


def _cut_into_stretches(database: Database, start: datetime, end: datetime, processes: int) -> list[DayRange]:
    """Share out the days from the first request to the last."""
    if processes == 1:
        return [DayRange(start, end)]
    first = find_first_start(database, start) or start
    last = step_back(database, end, 0)
    start, end = widen_to_utc_days(first, last + timedelta.resolution)
    days = (end - start).days
    count = min(days, processes * STRETCHES_FOR_A_PROCESS)
    edges = [start + DAY * (days * number // count) for number in range(count + 1)]
    return [DayRange(*pair) for pair in pairwise(edges)]


def _cut_at(midnight: datetime, stretches: list[DayRange]) -> Iterator[DayRange]:
    """Yield the stretches, with the one that spans this midnight split in two there."""
    for start, end in stretches:
        if start < midnight < end:
            yield from (DayRange(start, midnight), DayRange(midnight, end))
        else:
            yield DayRange(start, end)
