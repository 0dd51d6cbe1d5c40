"""Counts the traffic of each route. `take` is on every request's path, so the rest waits for `drain`."""

from collections.abc import Iterable
from dataclasses import dataclass
from operator import add

from msgspec import structs

from ..ledger.traffic import RouteTraffic, StatedCost, TrafficKind
from ..records.clock import to_microseconds
from ..records.record import Record
from ..shapes.model import Route
from ..shapes.signatures import read_signature
from ..usage.buckets import Buckets
from ..usage.charges import add_tokens
from ..usage.verdicts import Outcome

KINDS_LIMIT = 2000  # callers choose the models' names, so their number needs a bound


@dataclass(slots=True)
class _Count:
    latest: Record
    requests: int
    tokens: Iterable[int]


class TrafficCounter:
    def __init__(self) -> None:
        self._counts: dict[tuple[object, ...], _Count] = {}

    def take(self, record: Record) -> None:
        """Count the record, if it is a successful Messages response."""
        if record.thinking is None or record.status != 200:  # only Messages has `thinking`
            return
        key = (
            record.model,
            record.mode,
            record.thinking,
            record.outcome,
            record.shape_id,
            record.deployment,
            record.served_model,
            record.settling_facts is None,
        )
        if count := self._counts.get(key):
            count.latest = record
            count.requests = count.requests + 1
            count.tokens = [*map(add, count.tokens, add_tokens(record.charges))]
        elif len(self._counts) < KINDS_LIMIT:
            self._counts[key] = _Count(record, 1, add_tokens(record.charges))

    def drain(self) -> list[RouteTraffic]:
        """Return the traffic counted since the last call, and start again from zero."""
        counts = self._counts
        self._counts = {}
        return [
            _make_route_traffic(count, route) for count in counts.values() if (route := count.latest.route)
        ]


def add_up(traffic: Iterable[RouteTraffic]) -> list[RouteTraffic]:
    """Merge traffic, given oldest first, into one item for each route and kind.

    Return only the latest KINDS_LIMIT items, of all routes together.
    """
    sums: dict[tuple[Route, TrafficKind], RouteTraffic] = {}
    for one in traffic:
        if old := sums.pop((one.route, one.kind), None):
            one = structs.replace(
                one,
                stated=one.stated or old.stated,
                requests=old.requests + one.requests,
                tokens=Buckets(*map(add, old.tokens, one.tokens)),
                first_us=old.first_us,
            )
        sums[one.route, one.kind] = one
    return list(sums.values())[-KINDS_LIMIT:]


def read_stated_cost(record: Record) -> StatedCost | None:
    """Return the cost that was stated for the request, with its tokens, or None if there is none."""
    if record.stated_cost and record.charges:
        return StatedCost(add_tokens(record.charges), record.stated_cost)
    return None


def _make_route_traffic(count: _Count, route: Route) -> RouteTraffic:
    """Turn a count into RouteTraffic, which takes its kind and its time from the latest record."""
    latest = count.latest
    if latest.outcome is Outcome.NORMALIZED:
        kind = TrafficKind(latest.outcome, latest.shape_id)
    else:
        facts = latest.settling_facts
        signature = read_signature(facts.pins, latest.recall_reported()) if facts else None
        kind = TrafficKind(latest.outcome, None, signature, latest.has_drifted)
    # The start is used, since a response is judged by the shapes in force when it began.
    began_us = to_microseconds(latest.started_at)
    charged_model = latest.charges[0].model if latest.charges else None
    return RouteTraffic(
        route,
        kind,
        latest.reason or "",
        charged_model,
        read_stated_cost(latest),
        count.requests,
        Buckets(*count.tokens),
        began_us,
        began_us,
    )
