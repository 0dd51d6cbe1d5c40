"""Starts each new series of a counter at zero, for scrapers.

Prometheus's `increase()` counts from a series' first sample, so it would miss what that sample holds.
Scrapers can't be told apart, and one that saw a total and then zero would count the total twice. So all of
them get zero for the same stretch of time, in which each comes at least once.
"""

from collections.abc import Iterable, Iterator
from time import monotonic

from prometheus_client.core import Metric

ZERO_SECONDS = 65  # Prometheus's default interval is a minute
FIRST_SCRAPE_SECONDS = 300  # a first scrape after this finds old totals, which are no increase


class NewSeries:
    def __init__(self) -> None:
        self._started_at = monotonic()
        self._has_been_scraped = False
        self._zero_until: dict[tuple[str, ...], float] = {}  # by the family's name and the labels' values

    def hold_at_zero(self, families: Iterable[Metric]) -> Iterator[Metric]:
        """Yield one scrape's families, with zero for each series that is newer than ZERO_SECONDS."""
        now = monotonic()
        are_old = not self._has_been_scraped and now > self._started_at + FIRST_SCRAPE_SECONDS
        deadline = now if are_old else now + ZERO_SECONDS
        for family in families:
            for place, sample in enumerate(family.samples):
                if now < self._zero_until.setdefault((family.name, *sample.labels.values()), deadline):
                    family.samples[place] = sample._replace(value=0)
            yield family
        self._has_been_scraped = True
