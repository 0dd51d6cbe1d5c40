"""The days that a report covers."""

from calendar import monthrange
from datetime import date, datetime, time, timedelta, tzinfo
from typing import NamedTuple

from ..ledger.schema import from_microseconds, to_microseconds
from ..ledger.totals import Span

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
    def span(self) -> Span:
        return Span(to_microseconds(self.start), to_microseconds(self.end))

    @property
    def title(self) -> str:
        if self == self.of_month(self.first_day, self.zone):
            return f"{self.first_day:%B %Y}"
        return " to ".join(f"{day.day} {day:%B %Y}" for day in sorted({self.first_day, self.last_day}))

    def find_day(self, microseconds: int) -> date:
        return from_microseconds(microseconds).astimezone(self.zone).date()

    def find_end_of_day(self, microseconds: int) -> int:
        return to_microseconds(datetime.combine(self.find_day(microseconds) + DAY, time(), self.zone))

    def __str__(self) -> str:
        return f"{self.first_day} 00:00 to {self.last_day} 24:00, {self.zone}"
