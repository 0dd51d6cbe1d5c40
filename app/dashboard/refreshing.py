"""Keeps the store fresh, with two threads. Each has its pricing done by a process of low priority.

One follows today and yesterday, and prices a day again as soon as its rows have changed. The other prices the
days that pages ask for. It prices them all again after a change, because a request's cost can depend on later
ones, and then it rests for many times as long as that took.
"""

import logging
import os
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, date, datetime
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from ..config.dashboard import DashboardSettings
from ..config.errors import SetupError
from ..ledger.database import Database
from ..ledger.days import count_confirmations, find_bounds, list_days, read_checksum
from ..ledger.opening import open_database
from ..ledger.records import find_first_start
from ..reports.line_items.files import explain_failures
from ..reports.line_items.making import LineItemMaker, MadeItems
from ..reports.line_items.processes import Run, start_processes
from ..reports.period import Period, list_first_days
from ..reports.pricing import Pricer, ShowProgress
from .files import OperatorFiles
from .store import Edition, LedgerDays, PricedDay, Store, list_recent_days

SHORTEST_REST_SECONDS = 2
DAYS_AT_A_TIME = 16  # each stretch also reads the week on either side
FILE_SIZE = 50_000  # line items; a page opens every file of its period several times
PROCESS_LIFETIME_SECONDS = 600  # what a long-lived process has gathered is then given back
# How many times as long as a job took to rest after it.
REST_AFTER_RECENT_CHECK = 100
REST_AFTER_FULL_CHECK = 300
REST_AFTER_REPRICING = 5  # if a fetch, a measurement or an import is known to have changed earlier days
REST_AFTER_ROUTINE_REPRICING = 50  # if there were only new requests
LOW_PRIORITY = 10

logger = logging.getLogger(__name__)


class _Stopping(Exception):
    pass


class Refresher:
    """Prices the ledger's days into `store` in the background, and again when they change."""

    def __init__(self, settings: DashboardSettings, files: OperatorFiles, folder: Path) -> None:
        self._settings = settings
        self._ledger = settings.locate_ledger()
        self._files = files
        self._folder = folder
        self.store = Store(self._make_edition())
        self._stop = threading.Event()
        self._confirmations: int | None = None
        self._changed_at: datetime | None = None  # when a request last came or ended
        self._outdated_at: datetime | None = None  # when earlier days were last known to have changed
        self._rest_seconds = 0.0  # before the next look at the recent days
        self._next_check = 0.0
        self._repriced_at = datetime.now(UTC)  # when the last round over all days began
        self._repricing_seconds = 0.0

    @contextmanager
    def run(self) -> Iterator[None]:
        """Run the two refreshing threads until this block ends, and then wait for them to stop."""
        jobs = (self._follow_recent_days, self._price_other_days)
        threads = [threading.Thread(target=self._repeat, args=(job,)) for job in jobs]
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            self._stop.set()
            self.store.has_work.set()
            for thread in threads:
                thread.join()

    def _repeat(self, job: Callable[[Run], None]) -> None:
        """Do a job until the dashboard stops. A failure is shown on the pages, and the job is tried again."""
        while not self._stop.is_set():
            try:
                with explain_failures(memory_advice="check how much is free"), start_processes(1) as run:
                    end = time.monotonic() + PROCESS_LIFETIME_SECONDS
                    while time.monotonic() < end and not self._stop.is_set():
                        job(run)
                        self.store.note_problem(job.__name__, None)
            except Exception as error:
                if not self._stop.is_set() and str(error) not in self.store.problems.values():
                    logger.warning("%s", error, exc_info=not isinstance(error, SetupError))
                self.store.note_problem(job.__name__, str(error))
                self._stop.wait(SHORTEST_REST_SECONDS)

    def _follow_recent_days(self, run: Run) -> None:
        """Rest, take up any changed files, and price each recent day that is new or whose rows have changed.

        Then wake the thread that prices the other days.
        """
        store = self.store
        if self._stop.wait(self._rest_seconds):
            return
        if self._files.reload():
            store.begin_edition(self._make_edition())
        edition = store.edition
        began = time.thread_time()
        with open_database(self._ledger, "read") as database:
            if not store.ledger:
                self._read_ledger_days(database)
            confirmations = count_confirmations(database)
            if self._confirmations not in (None, confirmations):
                self._outdated_at = datetime.now(UTC)
            self._confirmations = confirmations
            changed = self._list_changed(database, edition, list_recent_days())
            rest = REST_AFTER_RECENT_CHECK * (time.thread_time() - began)
            for day in changed:
                self._price(run, database, edition, [day])
        store.has_work.set()
        self._rest_seconds = max(rest, SHORTEST_REST_SECONDS)

    def _price_other_days(self, run: Run) -> None:
        """Wait for work, and then price some of the wanted days that are missing.

        If none is missing, check the earlier days for changes, and price them all again when that is due.
        """
        store = self.store
        store.has_work.wait()
        store.has_work.clear()
        edition = store.edition
        recent = list_recent_days()
        if not store.ledger or not edition.days.keys() >= {*recent}:  # today's figures come first
            return
        zone = self._settings.zone
        this_month = Period.of_month(datetime.now(zone).date(), zone)
        store.want([this_month, Period.of_month(this_month.previous.first_day, zone)])
        wanted = store.forget_unwanted()
        if missing := wanted - edition.days.keys():
            self._price_latest(run, edition, missing)
            store.has_work.set()
            return
        store.finish_edition(edition)
        if time.monotonic() > self._next_check:
            began = time.monotonic()
            with open_database(self._ledger, "read") as database:
                self._read_ledger_days(database)
                if self._list_changed(database, edition, wanted - {*recent}):
                    self._outdated_at = datetime.now(UTC)
            self._next_check = began + REST_AFTER_FULL_CHECK * (time.monotonic() - began)
        if self._is_repricing_due():
            round_start = datetime.now(UTC)
            while wanted and edition is store.edition:
                wanted -= self._price_latest(run, edition, wanted)
            self._repriced_at = round_start  # a round that failed is still due
            self._repricing_seconds = (datetime.now(UTC) - round_start).total_seconds()

    def _is_repricing_due(self) -> bool:
        """Return whether the ledger changed since the last full repricing, and the pause is over."""
        rested = (datetime.now(UTC) - self._repriced_at).total_seconds()
        if self._outdated_at and self._outdated_at > self._repriced_at:
            return rested > REST_AFTER_REPRICING * self._repricing_seconds
        if self._changed_at and self._changed_at > self._repriced_at:
            return rested > REST_AFTER_ROUTINE_REPRICING * self._repricing_seconds
        return False

    def _list_changed(self, database: Database, edition: Edition, days: Collection[date]) -> list[date]:
        """Return the days that are not priced, or whose rows have changed since they were.

        Also note when each unchanged day was checked, and when a change was seen.
        """
        changed = []
        for day in days:
            now = datetime.now(UTC)
            if not (held := edition.days.get(day)):
                changed.append(day)
            elif (checksum := read_checksum(database, day)) == held.checksum:
                held.read_at = now
            else:
                changed.append(day)
                self._changed_at = now
                if checksum.fetches != held.checksum.fetches:
                    self._outdated_at = now
        return changed

    def _read_ledger_days(self, database: Database) -> None:
        """Tell the store which days the ledger has. If an earlier day came or went, call for a repricing."""
        now = datetime.now(UTC)
        days = frozenset(list_days(database))
        earlier = self.store.ledger
        if earlier and (days ^ earlier.days) - {*list_recent_days()}:  # a whole day was imported or pruned
            self._outdated_at = now
        first_days = [*list_first_days(database, self._settings.zone)]
        self.store.ledger = LedgerDays(days, first_days, find_first_start(database), now)

    def _price_latest(self, run: Run, edition: Edition, days: Collection[date]) -> set[date]:
        """Price the latest few of these days, all of one month, and return them."""
        last = max(days)
        stretch = {day for day in days if (last - day).days < min(DAYS_AT_A_TIME, last.day)}
        with open_database(self._ledger, "read") as database:
            self._price(run, database, edition, stretch)
        return stretch

    def _price(self, run: Run, database: Database, edition: Edition, days: Collection[date]) -> None:
        """Have the pricing process write these days' line items, and add the days to the edition."""
        now = datetime.now(UTC)
        priced = {day: PricedDay([], None, read_checksum(database, day), now, now) for day in days}
        if any(one.checksum.rows for one in priced.values()):
            folder = TemporaryDirectory(dir=self._folder, ignore_cleanup_errors=True)
            maker = LineItemMaker(
                database.location,
                edition.pricer,
                self._settings.zone,
                edition.owners,
                Path(folder.name),
                misses_since=find_bounds(min(days))[0],
                splits_costs=True,
                file_size=FILE_SIZE,
                keeps_days_apart=True,
            )
            [made] = run([partial(_make_line_items, maker, min(days), max(days))], self._end_if_stopping)
            for day, one in priced.items():
                one.files = made.files.get(day, [])
                one.folder = folder
                one.shortest_memory = made.shortest_memory
        self.store.add(edition, priced)

    def _end_if_stopping(self, _: float) -> None:
        if self._stop.is_set():
            raise _Stopping

    def _make_edition(self) -> Edition:
        files = self._files
        return Edition(Pricer(files.book.contents, files.shapes.contents), files.owners.contents)


def _make_line_items(
    maker: LineItemMaker, first_day: date, last_day: date, _: ShowProgress | None
) -> MadeItems:
    """Lower this process's priority, and write the line items from the first day to the last.

    This runs in the pricing process, which must give way to a gateway on the same machine.
    """
    with suppress(PermissionError):  # its priority is lower still
        os.setpriority(os.PRIO_PROCESS, 0, LOW_PRIORITY)
    with open_database(maker.ledger, "read") as database:
        return maker.make(database, find_bounds(first_day)[0], find_bounds(last_day)[1], 1, None)
