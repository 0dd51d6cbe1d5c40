"""The figures of a run: one for each quantity, contender and round."""

import operator
import statistics
from collections import defaultdict
from typing import NamedTuple


class Quantity(NamedTuple):
    section: str  # the heading of its table
    title: str
    unit: str = ""
    is_rate: bool = False  # if so, more is better

    def __str__(self):
        return f"{self.title} ({self.unit})" if self.unit else self.title

    @property
    def full_title(self):
        return f"{self.section}: {self.title}"


class Results:
    def __init__(self):
        self.failures = []
        self.incomplete = set()  # the (quantity, name) pairs that lost a figure to a failure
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

    def find_best(self, quantity, names):
        """The name with the best median, or None if none has a figure."""
        medians = {name: self.median(quantity, name) for name in names if self.values(quantity, name)}
        return (max if quantity.is_rate else min)(medians, key=medians.get, default=None)

    def compare(self, own, other, operation=operator.truediv):
        """The result for the medians of two (quantity, name) pairs, and for each round that has both."""
        above, below = self.by_round(*own), self.by_round(*other)
        # Noise can make an added time negative, and then a ratio means nothing.
        rounds = [operation(above[number], below[number]) for number in above if below.get(number, 0) > 0]
        if not rounds or self.median(*other) <= 0:
            return None, []
        return operation(self.median(*own), self.median(*other)), rounds


def format_number(value):
    """Three significant digits, or all the whole ones."""
    size = abs(value)
    return f"{value:,.{0 if size >= 100 else 1 if size >= 10 else 2 if size >= 0.1 else 3}f}"
