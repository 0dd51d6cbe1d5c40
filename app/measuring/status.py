"""How each route that was seen stands now, for `usage-gateway shapes`. No I/O."""

from collections.abc import Sequence
from typing import NamedTuple

from ..ledger.traffic import Backoff, RouteTraffic
from ..records.clock import DAY_US, format_time
from ..shapes.catalog import ShapeInForce
from ..shapes.known import KnownShapes
from ..shapes.model import Route
from ..usage.verdicts import MENDED_BY_MEASURING, Outcome
from .needs import Gap, list_gaps
from .notices import describe_next_step
from .queue import Demand, QueueEntry

# A deployment that has been silent for this long, while its route was in use, is taken to be gone.
GONE_AFTER_US = DAY_US // 24
REMOVED = "the shape that marked it is gone, after a later measurement or --take-back"


class RouteState(NamedTuple):
    route: Route
    requests: int
    is_marked: bool
    since: str
    last_seen: str
    why_not: str | None = None
    next_step: str | None = None


def list_states(
    traffic: Sequence[RouteTraffic],
    known: KnownShapes,
    queue: Sequence[QueueEntry],
    demand: Demand,
) -> list[RouteState]:
    """Return whether each route is marked, since when, and if not why not. The busiest comes first."""
    by_route: dict[Route, list[RouteTraffic]] = {}
    for one in sorted(traffic, key=lambda one: -one.last_us):
        by_route.setdefault(one.route, []).append(one)
    entries = {entry.need.route: entry for entry in queue}
    states = []
    for route, route_traffic in by_route.items():
        backoff = demand.backoffs.get(route)
        next_step = f"it {describe_next_step(entries.get(route), backoff, demand.now_us)}"
        state = RouteState(
            route,
            sum(one.requests for one in route_traffic),
            False,
            "",
            format_time(route_traffic[0].last_us),
        )
        if gap := _find_current_gap(route_traffic, known, backoff):
            since = format_time(_find_start_of_gap(gap, route_traffic))
            states.append(state._replace(since=since, why_not=gap.why, next_step=next_step))
        elif since_us := _find_start_of_marking(route_traffic, known):
            states.append(state._replace(is_marked=True, since=format_time(since_us)))
        elif route_traffic[0].kind.outcome is Outcome.NORMALIZED:
            states.append(state._replace(since=state.last_seen, why_not=REMOVED, next_step=next_step))
        else:
            states.append(
                state._replace(since=format_time(route_traffic[0].first_us), why_not=route_traffic[0].reason)
            )
    return sorted(states, key=lambda state: (-state.requests, state.route))


def _find_current_gap(
    route_traffic: Sequence[RouteTraffic], known: KnownShapes, backoff: Backoff | None
) -> Gap | None:
    """Return the route's latest gap, but none of a deployment that seems gone. Traffic is newest first."""
    gone_us = route_traffic[0].last_us - GONE_AFTER_US
    if backoff and backoff.cause == "no_effect":  # probes have looked for what answered before, in vain
        gone_us = max(gone_us, min(backoff.tried_us, route_traffic[0].last_us))
    return next(iter(list_gaps((one for one in route_traffic if one.last_us >= gone_us), known)), None)


def _find_start_of_gap(gap: Gap, route_traffic: Sequence[RouteTraffic]) -> int:
    """Return when the gap began: at its first response, or at the last marked one before its latest."""
    marked = [
        one.last_us
        for one in route_traffic
        if one.kind.outcome is Outcome.NORMALIZED and one.last_us <= gap.traffic.last_us
    ]
    return max([gap.traffic.first_us, *marked])


def _find_start_of_marking(route_traffic: Sequence[RouteTraffic], known: KnownShapes) -> int:
    """Return since when a route with no gap is marked, or 0 if it is not. Traffic is newest first."""
    for one in route_traffic:
        kind = one.kind
        if kind.shape_id and known.get_status(kind.shape_id).is_replaced:
            return _find_later_measurement(one, known)
        if kind.outcome is Outcome.NORMALIZED:
            mended = [old.last_us for old in route_traffic if old.kind.outcome in MENDED_BY_MEASURING]
            return max([one.first_us, *(last_us for last_us in mended if last_us < one.last_us)])
        if kind.outcome in MENDED_BY_MEASURING:
            measured_us = _find_later_measurement(one, known)
            if measured_us:
                return measured_us
    return 0


def _find_later_measurement(traffic: RouteTraffic, known: KnownShapes) -> int:
    """Return when the shape that would now mark this traffic was measured, or 0 if there is none."""
    if signature := traffic.kind.signature:
        shape = signature.select_shape(known.catalog, traffic.route)
        if not isinstance(shape, ShapeInForce):
            return 0
        return known.find_measured_us(shape.id) or traffic.last_us
    times = [known.find_measured_us(one.id) for one in known.list_in_force() if one.route == traffic.route]
    return max((at_us for at_us in times if at_us >= traffic.last_us), default=0)
