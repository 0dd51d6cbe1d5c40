"""The gateway's targets, each judged on medians."""

import operator
from typing import NamedTuple

from . import measures
from .apis import APIS
from .contenders import LEDGER_OFF, NGINX, PORTKEY
from .content import TEXT
from .measures import RATE
from .month import MILLION, REPORT, TEN_MILLION
from .results import Quantity


class Target(NamedTuple):
    title: str
    quantity: Quantity
    at_least: float | None = None
    at_most: float | None = None
    peer: str | None = None  # divide by this peer's figure
    base: Quantity | None = None  # or by the gateway's own figure for this
    subtracts: bool = False  # in place of dividing

    @property
    def unit(self):
        return "x" if (self.peer or self.base) and not self.subtracts else f" {self.quantity.unit}"

    def is_met(self, value):
        return value >= self.at_least if self.at_most is None else value <= self.at_most

    def measure(self, results, gateway):
        """The figure from the medians, and a list of each round's. It is empty if a part is missing."""
        own = (self.quantity, gateway)
        if not self.peer and not self.base:
            return results.median(*own), results.values(*own)
        other = (self.base or self.quantity, self.peer.format(gateway=gateway) if self.peer else gateway)
        return results.compare(own, other, operator.sub if self.subtracts else operator.truediv)


TARGETS = [
    *(
        Target(
            f"CPU for each event on {api.TITLE}, to nginx's",
            measures.EVENT_CPU[api, TEXT],
            at_most=1.5,
            peer=NGINX,
        )
        for api in APIS
    ),
    Target("Requests a second at 64 connections, to Portkey's", RATE[64], at_least=6, peer=PORTKEY),
    Target("Requests a second at 256 connections, to those at 64", RATE[256], at_least=0.8, base=RATE[64]),
    Target("CPU for an agent's turn, to nginx's", measures.TURN_CPU, at_most=2, peer=NGINX),
    Target("Added median latency, to Portkey's", measures.ADDED_LATENCY, at_most=0.4, peer=PORTKEY),
    Target("Memory after load", measures.MEMORY, at_most=90),
    Target(
        "Requests a second, to those with no ledger", measures.LEDGER_RATE, at_least=0.85, peer=LEDGER_OFF
    ),
    Target(
        "Latency that the ledger adds", measures.LEDGER_LATENCY, at_most=0.1, peer=LEDGER_OFF, subtracts=True
    ),
    *(
        Target(f"Report over {rows:,} rows, {quantity.title}", quantity, at_most=most)
        for (rows, _, key), quantity in REPORT.items()
        if (most := {"seconds": {MILLION: 6, TEN_MILLION: 60}[rows], "peak_mb": 300}.get(key))
    ),
]
