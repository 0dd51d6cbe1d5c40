"""The days that a report covers."""

from calendar import monthrange
from collections.abc import Iterable, Iterator
from datetime import date, datetime, time, timedelta, tzinfo
from decimal import Decimal
from typing import NamedTuple

from ..config.report import InquirySettings
from ..ledger.database import Database
from ..ledger.records import START_OF_TIME, find_first_start

DAY = timedelta(days=1)


class Period(NamedTuple):
    """The days from the first to the last, with both included."""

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
    def day_count(self) -> int:
        return (self.last_day - self.first_day).days + 1

    @property
    def is_month(self) -> bool:
        return self == self.of_month(self.first_day, self.zone)

    @property
    def today(self) -> date:
        return datetime.now(self.zone).date()

    @property
    def is_running_month(self) -> bool:
        """Whether it starts on this month's 1st, and its last day is between today and the month's end."""
        month = self.of_month(today := self.today, self.zone)
        return self.first_day == month.first_day and today <= self.last_day <= month.last_day

    @property
    def previous(self) -> "Period":
        """The period to compare with: the month before, the same days of it, or else as many days."""
        day_before = self.first_day - DAY
        month_before = self.of_month(day_before, self.zone)
        if self.is_running_month:
            return month_before._replace(last_day=day_before.replace(day=min(self.today.day, day_before.day)))
        if self.is_month:
            return month_before
        length = min(self.day_count * DAY, self.first_day - START_OF_TIME.date())
        return Period(self.first_day - length, day_before, self.zone)

    @property
    def title(self) -> str:
        """The period in words, such as "January 2027", "4 January 2027" or "1 to 4 January 2027"."""
        first = self.first_day
        last = f"{self.last_day.day} {self.last_day:%B %Y}"
        if self.is_month:
            return f"{first:%B %Y}"
        if first == self.last_day:
            return last
        if first.replace(day=1) == self.last_day.replace(day=1):
            return f"{first.day} to {last}"
        return f"{first.day} {first:%B %Y} to {last}"

    def project(self, cost: Decimal) -> Decimal | None:
        """Return where this pace would end a running month. Its first day is too little to go by."""
        passed = datetime.now(self.zone) - self.start
        if not self.is_running_month or passed < DAY:
            return None
        month = self.of_month(self.first_day, self.zone)
        return round(cost * Decimal(month.day_count * DAY / passed), 2)

    def __str__(self) -> str:
        return f"{self.first_day} 00:00 to {self.last_day} 24:00, {self.zone}"


def choose_period(settings: InquirySettings, ledger_start: datetime | None) -> Period:
    """Return the period that the flags name. `ledger_start` is when the ledger's first request began."""
    zone = settings.zone
    today = datetime.now(zone).date()
    if settings.since:
        return Period(settings.since, settings.until or max(today, settings.since), zone)
    if settings.until:
        first_day = ledger_start.astimezone(zone).date() if ledger_start else settings.until
        return Period(min(first_day, settings.until), settings.until, zone)
    month = today.replace(day=1) - DAY if settings.month == "last" else settings.month
    return Period.of_month(month or today, zone)


def explain_emptiness(period: Period, first_days: Iterable[date]) -> str:
    """Return a notice that the period has no requests, with the months in which the ledger has some."""
    months = [f"{day:%Y-%m}" for day in first_days]
    held = f"It has requests in {', '.join(months)}; choose with --month." if months else "It is empty."
    return f"The ledger has no requests from {period}. {held}"


def list_first_days(database: Database, zone: tzinfo) -> Iterator[date]:
    """Yield the first day with a request in each month that has one."""
    start = START_OF_TIME
    while first := find_first_start(database, start):
        yield (day := first.astimezone(zone).date())
        start = Period.of_month(day, zone).end
