"""The days that a report covers."""

from calendar import monthrange
from collections.abc import Iterator
from datetime import date, datetime, time, timedelta, tzinfo
from typing import NamedTuple

from ..config.report import InquirySettings
from ..ledger.database import Database
from ..ledger.records import START_OF_TIME, find_first_start

DAY = timedelta(days=1)


class Period(NamedTuple):
    """Both days are included."""

    first_day: date
    last_day: date
    zone: tzinfo

    @classmethod
    def of_month(cls, day: date, zone: tzinfo) -> "Period":
        return cls(day.replace(day=1), day.replace(day=monthrange(day.year, day.month)[1]), zone)

    @property
    def start(self) -> datetime:
        return datetime.combine(self.first_day, time(), self.zone)

    @property
    def end(self) -> datetime:
        """The first moment after the period."""
        return datetime.combine(self.last_day + DAY, time(), self.zone)

    @property
    def title(self) -> str:
        if self == self.of_month(self.first_day, self.zone):
            return f"{self.first_day:%B %Y}"
        return " to ".join(f"{day.day} {day:%B %Y}" for day in sorted({self.first_day, self.last_day}))

    def __str__(self) -> str:
        return f"{self.first_day} 00:00 to {self.last_day} 24:00, {self.zone}"


def choose_period(settings: InquirySettings, database: Database) -> Period:
    zone = settings.zone
    today = datetime.now(zone).date()
    if not (settings.since or settings.until):
        month = today.replace(day=1) - DAY if settings.month == "last" else settings.month
        return Period.of_month(month or today, zone)
    if settings.since:
        return Period(settings.since, settings.until or max(today, settings.since), zone)
    last_day = settings.until or today
    return Period(min(next(_list_first_days(database, zone), last_day), last_day), last_day, zone)


def explain_emptiness(database: Database, period: Period) -> str:
    months = [f"{day:%Y-%m}" for day in _list_first_days(database, period.zone)]
    held = f"It has requests in {', '.join(months)}; choose with --month." if months else "It is empty."
    return f"The ledger has no requests from {period}. {held}"


def _list_first_days(database: Database, zone: tzinfo) -> Iterator[date]:
    """The first day with a request in each month that has one."""
    start = START_OF_TIME
    while first := find_first_start(database, start):
        yield (day := first.astimezone(zone).date())
        start = Period.of_month(day, zone).end
