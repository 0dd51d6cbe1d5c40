"""Holds the line items of each UTC day that has been priced, and knows which days are wanted.

Pages read it, and the two threads of `refreshing.py` fill it. They replace its dictionaries and never change
one, so a page needs no lock. A day's files are deleted when the last page that reads them is done.
"""

import threading
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from ..config.tenants import KeyOwners
from ..ledger.days import Checksum
from ..reports.period import DAY, Period
from ..reports.pricing import Pricer, widen_to_utc_days

WANTED_FOR = timedelta(days=1)  # after a page last asked for it


@dataclass
class PricedDay:
    files: list[Path]
    folder: TemporaryDirectory[str] | None  # it is deleted with the last day that refers to it
    checksum: Checksum  # of its rows, just before they were priced
    priced_at: datetime
    read_at: datetime  # when its rows were last seen to be the same
    shortest_memory: timedelta = timedelta.max  # of the search for cache misses


@dataclass
class Edition:
    """The days that were priced under one version of the operator's files."""

    pricer: Pricer
    owners: KeyOwners
    days: Mapping[date, PricedDay] = field(default_factory=dict)


class Snapshot(NamedTuple):
    """All the days that one answer needs."""

    edition: Edition
    days: list[PricedDay]
    read_at: datetime  # when the latest day was last checked for new requests

    @property
    def priced_at(self) -> datetime:
        """When the oldest figures were worked out. A later fetch or import may not be in them yet."""
        return min((day.priced_at for day in self.days), default=self.read_at)

    @property
    def shortest_memory(self) -> timedelta:
        return min((day.shortest_memory for day in self.days), default=timedelta.max)


class LedgerDays(NamedTuple):
    """The days on which the ledger has requests."""

    days: frozenset[date]
    first_days: list[date]  # of each month that has any, in the dashboard's time zone
    start: datetime | None  # of its first request
    read_at: datetime


class Store:
    """The priced days that pages read, and the days that they have asked for."""

    def __init__(self, edition: Edition) -> None:
        self.edition = edition
        self.earlier_edition: Edition | None = None  # it answers until the new one is whole
        self.ledger: LedgerDays | None = None  # until the ledger was first read
        self.problems: Mapping[str, str | None] = {}  # the last failure of each thread's job, until it works
        self.has_work = threading.Event()
        self._wanted: dict[date, datetime] = {}  # when each day was last asked for
        self._lock = threading.Lock()

    @property
    def problem(self) -> str | None:
        """Why the ledger could not be read or priced just now."""
        return next(filter(None, self.problems.values()), None)

    def note_problem(self, job: str, problem: str | None) -> None:
        with self._lock:
            self.problems = {**self.problems, job: problem}

    def begin_edition(self, edition: Edition) -> None:
        """Switch to a new edition and wake the pricing thread. The old one answers until the new is whole."""
        with self._lock:
            self.earlier_edition = self.earlier_edition or self.edition
            self.edition = edition
        self.has_work.set()

    def finish_edition(self, edition: Edition) -> None:
        """Drop the earlier edition now that this one is whole, unless a newer one has begun meanwhile."""
        with self._lock:
            if edition is self.edition:
                self.earlier_edition = None

    def take_snapshot(self, periods: Iterable[Period]) -> Snapshot | None:
        """Return these periods' days. If some are not priced yet, ask for them, and return None."""
        if not self.ledger:
            return None
        needed = self.want(periods)
        for edition in filter(None, (self.edition, self.earlier_edition)):
            held = edition.days
            if needed <= held.keys():
                days = [held[day] for day in sorted(needed)]
                read_at = days[-1].read_at if days else self.ledger.read_at
                return Snapshot(edition, days, read_at)
        self.has_work.set()
        return None

    def measure_progress(self, periods: Iterable[Period]) -> float:
        """Return the share of these periods' days that is priced, and note that they are wanted."""
        needed = self.want(periods)
        return len(needed & self.edition.days.keys()) / len(needed) if needed else 0

    def want(self, periods: Iterable[Period]) -> set[date]:
        """Note that these periods are in use. Return their days that may have requests."""
        _, today, yesterday = list_recent_days()  # at midnight, the new tomorrow is not priced yet
        possible = {*(self.ledger.days if self.ledger else ()), today, yesterday}
        needed: set[date] = set()
        for period in periods:
            start, end = widen_to_utc_days(period.start, period.end)
            needed.update(day for day in possible if start.date() <= day < end.date())
        with self._lock:
            self._wanted |= dict.fromkeys(needed, datetime.now(UTC))
        return needed

    def forget_unwanted(self) -> set[date]:
        """Drop the days that nobody has asked for lately, and return the others."""
        with self._lock:
            oldest = datetime.now(UTC) - WANTED_FOR
            self._wanted = {day: asked_at for day, asked_at in self._wanted.items() if asked_at > oldest}
            wanted = {*self._wanted, *list_recent_days()}
            self.edition.days = {day: one for day, one in self.edition.days.items() if day in wanted}
        return wanted

    def add(self, edition: Edition, days: Mapping[date, PricedDay]) -> None:
        """Add priced days. Where both threads have priced a day, the later reading stays."""
        with self._lock:
            held = edition.days
            newer = {
                day: one
                for day, one in days.items()
                if day not in held or held[day].priced_at <= one.priced_at
            }
            edition.days = {**held, **newer}


def list_recent_days() -> list[date]:
    """Return the UTC days whose rows may change at any moment. Tomorrow is ready for midnight."""
    today = datetime.now(UTC).date()
    return [today + DAY, today, today - DAY]
