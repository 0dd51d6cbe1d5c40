"""How each route that was seen stands now, for `usage-gateway shapes`. No I/O."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..ledger.routes import Hold, Traffic
from ..ledger.schema import DAY_US
from ..shapes.catalog import ShapeInForce
from ..shapes.model import Route
from ..usage.verdicts import MENDED_BY_MEASURING, Outcome
from .choosing import is_measurable_name
from .knowledge import Knowledge, format_time
from .needs import Gap, list_gaps
from .wording import describe_hold

# A deployment that has been silent for this long, while its route was in use, is taken to be gone.
GONE_AFTER_US = DAY_US // 24


class RouteState(NamedTuple):
    route: Route
    requests: int
    is_marked: bool
    since: str
    last_seen: str
    why_not: str | None = None
    next_step: str | None = None


def list_states(
    traffic: Sequence[Traffic], knowledge: Knowledge, holds: Mapping[Route, Hold], leased_models: set[str]
) -> list[RouteState]:
    """The busiest route comes first."""
    by_route: dict[Route, list[Traffic]] = {}
    for one in sorted(traffic, key=lambda one: -one.last_us):
        by_route.setdefault(one.route, []).append(one)
    current = [one for one in traffic if one.last_us > by_route[one.route][0].last_us - GONE_AFTER_US]
    gaps = {gap.traffic.route: gap for gap in sorted(list_gaps(current, knowledge), key=_get_last_us)}
    states = []
    for route, own in by_route.items():
        state = RouteState(route, sum(one.requests for one in own), False, "", format_time(own[0].last_us))
        if gap := gaps.get(route):
            next_step = _describe_next_step(route, holds.get(route), route.model in leased_models)
            since = format_time(_find_start_of_gap(gap, own))
            states.append(state._replace(since=since, why_not=gap.why, next_step=next_step))
        elif since_us := _find_start_of_marking(own, knowledge):
            states.append(state._replace(is_marked=True, since=format_time(since_us)))
        else:
            states.append(state._replace(since=format_time(own[0].first_us), why_not=own[0].reason))
    return sorted(states, key=lambda state: (-state.requests, state.route))


def _get_last_us(gap: Gap) -> int:
    return gap.traffic.last_us


def _find_start_of_gap(gap: Gap, own: Sequence[Traffic]) -> int:
    """Responses of this kind may also have come long ago, before others that were marked."""
    marked = [one.last_us for one in own if one.kind.shape_name and one.last_us <= gap.traffic.last_us]
    return max([gap.traffic.first_us, *marked])


def _find_start_of_marking(own: Sequence[Traffic], knowledge: Knowledge) -> int:
    """For a route with no gap, whose latest traffic comes first. It is 0 if nothing gets marked."""
    for one in own:
        kind = one.kind
        if kind.outcome is Outcome.NORMALIZED:
            mended = [old.last_us for old in own if old.kind.outcome in MENDED_BY_MEASURING]
            return max([one.first_us, *(last_us for last_us in mended if last_us < one.last_us)])
        if kind.signature and kind.outcome in MENDED_BY_MEASURING:
            shape = kind.signature.select_shape(knowledge.catalog, one.route)
            if isinstance(shape, ShapeInForce):
                return knowledge.find_measured_us(shape.id) or one.last_us
    return 0


def _describe_next_step(route: Route, hold: Hold | None, is_leased: bool) -> str:
    if not is_measurable_name(route):
        return "its name is too long or not printable, so it is never probed"
    if is_leased:
        return "its model is being measured"
    if hold:
        return f"it {describe_hold(route, hold)}"
    return "it waits for a gateway with UGW_MEASURE_KEY and enough budget, or for `measure --missing`"
