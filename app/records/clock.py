"""Moments as whole microseconds since 1970, in which measuring keeps its times."""

import time
from datetime import UTC, datetime, timedelta

SECOND_US = 1_000_000
DAY_US = 86_400 * SECOND_US
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MICROSECOND = timedelta(microseconds=1)


def read_clock() -> int:
    """Return the current time in microseconds since 1970."""
    return time.time_ns() // 1000


def to_microseconds(moment: datetime) -> int:
    return (moment - EPOCH) // MICROSECOND


def from_microseconds(microseconds: int) -> datetime:
    return EPOCH + microseconds * MICROSECOND


def format_time(microseconds: int) -> str:
    return from_microseconds(microseconds).strftime("%Y-%m-%dT%H:%M:%SZ")
