"""The figures of a run: one for each quantity, contender and round."""

import statistics
from collections import defaultdict
from typing import NamedTuple


class Quantity(NamedTuple):
    title: str
    unit: str = ""

    def __str__(self):
        return f"{self.title} ({self.unit})" if self.unit else self.title


RATE = {count: Quantity(f"Requests a second, {count} connections") for count in (64, 256)}
LATENCY = Quantity("Median latency, 1 connection", "ms")
ADDED_LATENCY = Quantity("Added median latency, 1 connection", "ms")
MEMORY = Quantity("Memory after load", "MB")
EVENT_CPU = Quantity("CPU for each streamed event", "µs")
EVENT_RATE = Quantity("Events delivered a second, of 10,000")
EVENT_CORE = Quantity("Core in use while streaming", "%")
STREAM_MEMORY = Quantity("Memory for each of 5,000 open streams", "KB")
SIZES = {200_000: "200 KB", 2_000_000: "2 MB", 20_000_000: "20 MB"}
LARGE_TIME = {size: Quantity(f"Time, request of {label}", "ms") for size, label in SIZES.items()}
LARGE_ADDED = {size: Quantity(f"Added time, request of {label}", "ms") for size, label in SIZES.items()}
LARGE_PER_MB = {size: Quantity(f"Added time per MB, at {label}", "ms") for size, label in SIZES.items()}


class Results:
    def __init__(self):
        self.failures = []
        self._figures = defaultdict(dict)

    def add(self, quantity, name, round_number, value):
        self._figures[quantity, name][round_number] = value

    def by_round(self, quantity, name):
        return self._figures.get((quantity, name), {})

    def values(self, quantity, name):
        return list(self.by_round(quantity, name).values())

    def median(self, quantity, name):
        values = self.values(quantity, name)
        return statistics.median(values) if values else None


def format_number(value):
    """Three significant digits, or all the whole ones."""
    size = abs(value)
    return f"{value:,.{0 if size >= 100 else 1 if size >= 10 else 2 if size >= 0.1 else 3}f}"
