"""The gateway's targets, each judged on medians."""

from itertools import pairwise
from typing import NamedTuple

from . import results as quantities
from .contenders import LITELLM, NGINX, PORTKEY
from .results import RATE, SIZES, Quantity


class Target(NamedTuple):
    title: str
    quantity: Quantity
    at_least: float | None = None
    at_most: float | None = None
    peer: str | None = None  # divide by this peer's figure
    base: Quantity | None = None  # or by the gateway's own figure for this

    @property
    def unit(self):
        return "x" if self.peer or self.base else f" {self.quantity.unit}"

    def is_met(self, value):
        return value >= self.at_least if self.at_most is None else value <= self.at_most

    def measure(self, results, gateway):
        """The figure from the medians, and the one of each round. None if a part was not measured."""
        own = (self.quantity, gateway)
        if not results.values(*own):
            return None
        if not self.peer and not self.base:
            return results.median(*own), results.values(*own)
        other = (self.base or self.quantity, self.peer or gateway)
        above, below = results.by_round(*own), results.by_round(*other)
        # Noise can make an added time negative, and then a ratio means nothing.
        ratios = [above[number] / below[number] for number in above if below.get(number, 0) > 0]
        if not ratios or results.median(*other) <= 0:
            return None
        return results.median(*own) / results.median(*other), ratios


TARGETS = [
    Target("Requests a second at 64 connections, to Portkey's", RATE[64], at_least=2, peer=PORTKEY),
    Target("Requests a second at 64 connections, to LiteLLM's", RATE[64], at_least=25, peer=LITELLM),
    Target("Requests a second at 256 connections, to those at 64", RATE[256], at_least=0.8, base=RATE[64]),
    Target("Added latency, to Portkey's", quantities.ADDED_LATENCY, at_most=0.6, peer=PORTKEY),
    Target("CPU for each streamed event, to nginx's", quantities.EVENT_CPU, at_most=2, peer=NGINX),
    Target(quantities.MEMORY.title, quantities.MEMORY, at_most=80),
    Target(quantities.STREAM_MEMORY.title, quantities.STREAM_MEMORY, at_most=60),
    *(
        Target(
            f"Added time at {SIZES[large]}, to that at {SIZES[small]}",
            quantities.LARGE_ADDED[large],
            at_most=large // small,
            base=quantities.LARGE_ADDED[small],
        )
        for small, large in pairwise(SIZES)
    ),
]
