"""Counts the traffic of each route. `take` is on every request's path, so the rest waits for `drain`."""

from collections.abc import Iterable
from dataclasses import dataclass

from msgspec import structs

from ..ledger.routes import Kind, Traffic
from ..ledger.schema import to_microseconds
from ..shapes.model import Route
from ..shapes.registry import is_about_drift
from ..shapes.signatures import read_signature
from ..telemetry.record import Record
from ..usage.verdicts import SIDE_ITERATIONS, Outcome

KINDS_LIMIT = 2000  # callers choose the names
# A long prompt is worth measuring sooner, and costs a caller more to make up.
TOKENS_PER_WEIGHT = 2000


@dataclass(slots=True)
class _Count:
    latest: Record
    requests: int = 0


class TrafficCounter:
    def __init__(self) -> None:
        self._counts: dict[tuple[object, ...], _Count] = {}

    def take(self, record: Record) -> None:
        if record.thinking is None or record.status != 200:  # only Messages has `thinking`
            return
        key = (
            record.model,
            record.mode,
            record.thinking,
            record.outcome,
            record.deployment,
            record.served_model,
            record.sighting is None,
        )
        if (count := self._counts.get(key)) is None:
            if len(self._counts) >= KINDS_LIMIT:
                return
            count = self._counts[key] = _Count(record)
        count.latest = record
        count.requests += 1

    def drain(self) -> list[Traffic]:
        counts, self._counts = self._counts, {}
        return [traffic for count in counts.values() if (traffic := _describe(count.latest, count.requests))]


def add_up(traffic: Iterable[Traffic]) -> list[Traffic]:
    """One item for each kind on each route, from items in order of time. Only the latest are kept."""
    sums: dict[tuple[Route, Kind], Traffic] = {}
    for one in traffic:
        if old := sums.pop((one.route, one.kind), None):
            requests, weight = old.requests + one.requests, old.weight + one.weight
            one = structs.replace(one, requests=requests, weight=weight, first_us=old.first_us)
        sums[one.route, one.kind] = one
    return list(sums.values())[-KINDS_LIMIT:]


def _describe(record: Record, requests: int) -> Traffic | None:
    if not record.model or not record.mode:
        return None
    reason, sighting = record.reason or "", record.sighting
    if record.outcome is Outcome.NORMALIZED:
        kind = Kind(record.outcome, None if reason == SIDE_ITERATIONS else reason)
    else:
        signature = read_signature(sighting.pins, record.recall_reported()) if sighting else None
        kind = Kind(record.outcome, None, signature, is_about_drift(reason))
    tokens = sum(charge.buckets.prompt_tokens for charge in record.charges)
    weight = requests * (1 + tokens // TOKENS_PER_WEIGHT)
    # When its response began, it was held against the shapes of that moment.
    began_us = to_microseconds(record.started_at)
    route = Route(record.model, record.mode, bool(record.thinking))
    return Traffic(route, kind, reason, requests, weight, began_us, began_us)
