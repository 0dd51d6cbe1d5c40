"""Cheap questions about the records of whole UTC days, for a reader that must notice changes."""

from collections.abc import Iterator
from datetime import UTC, date, datetime, time, timedelta
from typing import NamedTuple

from .database import Database
from .records import START_OF_TIME, find_first_start
from .rows import format_moment

_IN_DAY = "FROM records WHERE started_at >= ? AND started_at < ?"
_LOW_BITS = "revision & 16777215"  # a sum of whole revisions could overflow


class Checksum(NamedTuple):
    """Sums that change when a day's request begins, ends, is imported or is pruned."""

    rows: int = 0
    revisions: int = 0
    fetches: int = 0  # the revisions of fetches, which can change the cost of an earlier day


def find_bounds(day: date) -> tuple[datetime, datetime]:
    """Return the midnights in UTC at which a day begins and ends."""
    start = datetime.combine(day, time(), UTC)
    return start, start + timedelta(days=1)


def list_days(database: Database, start: datetime = START_OF_TIME) -> Iterator[date]:
    """Yield each day that has a request, from `start` on."""
    while first := find_first_start(database, start):
        yield first.date()
        _, start = find_bounds(first.date())


def read_checksum(database: Database, day: date) -> Checksum:
    statement = f"SELECT count(*), sum({_LOW_BITS}), sum({_LOW_BITS}) FILTER (WHERE is_fetch) {_IN_DAY}"
    [sums] = database.query(statement, [*map(format_moment, find_bounds(day))])
    return Checksum(*(int(one or 0) for one in sums))


def count_confirmations(database: Database) -> int:
    """Return how often probes bore a shape out. Each time can settle the requests of a week."""
    [(count,)] = database.query("SELECT count(*) FROM confirmations")
    return int(count)


def read_key_hashes(database: Database, start: datetime = START_OF_TIME) -> set[str]:
    """Return the hash of each key that has made a request, from the day of `start` on."""
    hashes: set[str] = set()
    for day in list_days(database, start):
        rows = database.query(f"SELECT DISTINCT key_hash {_IN_DAY}", [*map(format_moment, find_bounds(day))])
        hashes.update(key_hash for (key_hash,) in rows if key_hash)
    return hashes
