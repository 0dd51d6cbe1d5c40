"""How each route that was seen stands now, for `usage-gateway shapes`. No I/O."""

from collections.abc import Sequence
from typing import NamedTuple

from ..ledger.traffic import Traffic
from ..records.clock import DAY_US, format_time
from ..shapes.catalog import ShapeInForce
from ..shapes.known import KnownShapes
from ..shapes.model import Route
from ..usage.verdicts import MENDED_BY_MEASURING, Outcome
from .needs import Gap, list_gaps
from .notices import describe_wait
from .queue import QueueEntry

# A deployment that has been silent for this long, while its route was in use, is taken to be gone.
GONE_AFTER_US = DAY_US // 24
WAITS_FOR_TRAFFIC = "waits for its next request, or for `measure --missing`"


class RouteState(NamedTuple):
    route: Route
    requests: int
    is_marked: bool
    since: str
    last_seen: str
    why_not: str | None = None
    next_step: str | None = None


def list_states(
    traffic: Sequence[Traffic], known: KnownShapes, queue: Sequence[QueueEntry]
) -> list[RouteState]:
    """The busiest route comes first."""
    by_route: dict[Route, list[Traffic]] = {}
    for one in sorted(traffic, key=lambda one: -one.last_us):
        by_route.setdefault(one.route, []).append(one)
    current = [one for one in traffic if one.last_us > by_route[one.route][0].last_us - GONE_AFTER_US]
    gaps = {gap.traffic.route: gap for gap in sorted(list_gaps(current, known), key=_get_last_us)}
    entries, states = {entry.need.route: entry for entry in queue}, []
    for route, own in by_route.items():
        state = RouteState(route, sum(one.requests for one in own), False, "", format_time(own[0].last_us))
        if gap := gaps.get(route):
            next_step = f"it {describe_wait(entries[route]) if route in entries else WAITS_FOR_TRAFFIC}"
            since = format_time(_find_start_of_gap(gap, own))
            states.append(state._replace(since=since, why_not=gap.why, next_step=next_step))
        elif since_us := _find_start_of_marking(own, known):
            states.append(state._replace(is_marked=True, since=format_time(since_us)))
        else:
            states.append(state._replace(since=format_time(own[0].first_us), why_not=own[0].reason))
    return sorted(states, key=lambda state: (-state.requests, state.route))


def _get_last_us(gap: Gap) -> int:
    return gap.traffic.last_us


def _find_start_of_gap(gap: Gap, own: Sequence[Traffic]) -> int:
    """Responses of this kind may also have come long ago, before others that were marked."""
    marked = [
        one.last_us
        for one in own
        if one.kind.outcome is Outcome.NORMALIZED and one.last_us <= gap.traffic.last_us
    ]
    return max([gap.traffic.first_us, *marked])


def _find_start_of_marking(own: Sequence[Traffic], known: KnownShapes) -> int:
    """For a route with no gap, whose latest traffic comes first. It is 0 if nothing gets marked."""
    for one in own:
        kind = one.kind
        if kind.outcome is Outcome.NORMALIZED:
            mended = [old.last_us for old in own if old.kind.outcome in MENDED_BY_MEASURING]
            return max([one.first_us, *(last_us for last_us in mended if last_us < one.last_us)])
        if kind.signature and kind.outcome in MENDED_BY_MEASURING:
            shape = kind.signature.select_shape(known.catalog, one.route)
            if isinstance(shape, ShapeInForce):
                return known.find_measured_us(shape.id) or one.last_us
    return 0
