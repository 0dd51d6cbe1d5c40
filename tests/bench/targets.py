"""The gateway's targets, each judged on medians."""

import operator
from typing import NamedTuple

from .apis import APIS, chat, messages, responses
from .contenders import GATEWAY, LEDGER_OFF, NGINX, WORKERS, name_variant
from .measures import SOCKET_EVENT_CPU, TURN_CPU, added_latency, event_cpu, memory, rate
from .peers import FERRO, SMG
from .processes import ALL_CORES, ONE_CORE
from .results import Quantity


class Target(NamedTuple):
    title: str
    quantity: Quantity
    at_least: float | None = None
    at_most: float | None = None
    role: str = GATEWAY  # the variant that is judged
    peer: str | None = None  # divide by this peer's figure
    base: Quantity | None = None  # or by the gateway's own figure for this
    subtracts: bool = False  # in place of dividing

    @property
    def unit(self):
        return "x" if (self.peer or self.base) and not self.subtracts else f" {self.quantity.unit}"

    def is_met(self, value):
        return value >= self.at_least if self.at_most is None else value <= self.at_most

    def list_figures(self, gateway):
        """The (quantity, name) that is judged, and any that it is compared with."""
        own = (self.quantity, name_variant(self.role, gateway))
        other = (self.base or self.quantity, name_variant(self.peer or self.role, gateway))
        return [own] if other == own else [own, other]

    def measure(self, results, gateway):
        """The figure from the medians, and a list of each round's. It is empty if a part is missing."""
        own, *others = self.list_figures(gateway)
        if not others:
            return results.median(*own), results.values(*own)
        return results.compare(own, *others, operator.sub if self.subtracts else operator.truediv)


TARGETS = [
    *(
        Target(title, rate(ALL_CORES, messages), at_least=least, role=WORKERS, peer=SMG.name)
        for title, least in [
            ("Requests a second with 2 workers, to SMG's", 1.0),
            ("The same, in the long term", 2.0),
        ]
    ),
    Target(
        "Requests a second with one process, to Ferro's", rate(ALL_CORES, chat), at_least=2.0, peer=FERRO.name
    ),
    Target("Added latency, to SMG's", added_latency(ALL_CORES, messages), at_most=1.0, peer=SMG.name),
    Target("CPU for a streamed event, to SMG's", event_cpu(ALL_CORES, messages), at_most=0.9, peer=SMG.name),
    *(
        Target(
            f"CPU for a streamed event on {api.TITLE}, to nginx's",
            event_cpu(ONE_CORE, api),
            at_most=1.5,
            peer=NGINX,
        )
        for api in APIS
    ),
    Target(
        "CPU for an event on a socket, to one in a Responses stream",
        SOCKET_EVENT_CPU,
        at_most=1.0,
        base=event_cpu(ONE_CORE, responses),
    ),
    Target(
        "Requests a second at 256 connections, to those at 64",
        rate(ONE_CORE, messages, 256),
        at_least=0.8,
        base=rate(ONE_CORE, messages),
    ),
    Target("CPU for an agent's turn, to SMG's", TURN_CPU, at_most=0.7, peer=SMG.name),
    Target("CPU for an agent's turn, to nginx's", TURN_CPU, at_most=2, peer=NGINX),
    Target("Memory after load", memory(messages), at_most=90),
    Target(
        "Requests a second, to those with no ledger", rate(ONE_CORE, messages), at_least=0.85, peer=LEDGER_OFF
    ),
    Target(
        "Latency that the ledger adds",
        added_latency(ONE_CORE, messages),
        at_most=0.1,
        peer=LEDGER_OFF,
        subtracts=True,
    ),
]
