"""Which routes need probes, from their traffic and the shapes of this moment. No I/O."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ..ledger.spending import is_ahead
from ..ledger.traffic import RouteTraffic
from ..records.clock import DAY_US
from ..shapes.known import KnownShapes
from ..shapes.model import Route, Shape
from ..shapes.signatures import Signature
from ..usage.verdicts import MENDED_BY_MEASURING, Verdict

PROPAGATION_US = 1_500_000  # a replica goes on suspecting a shape until it hears that it was confirmed
WITHDRAWN = "its shape was withdrawn, since a response or a check contradicted it"


class Gap(NamedTuple):
    """Traffic that would still pass unmarked."""

    traffic: RouteTraffic
    why: str


class Need(NamedTuple):
    """What one route needs probes for."""

    route: Route
    gaps: Sequence[Gap] = ()  # these need a measurement
    due: Sequence[Shape] = ()  # these need their daily check

    @property
    def signatures(self) -> list[Signature]:
        return [gap.traffic.kind.signature for gap in self.gaps if gap.traffic.kind.signature]


def list_gaps(traffic: Iterable[RouteTraffic], known: KnownShapes) -> list[Gap]:
    """Return the traffic that today's shapes would not mark and that measuring may fix, with the reasons."""
    return [Gap(one, why) for one in traffic if (why := _explain_gap(one, known))]


def list_needs(traffic: Sequence[RouteTraffic], known: KnownShapes, now_us: int) -> list[Need]:
    """Return a Need for each route that has unmarked traffic, or shapes that are due for a check."""
    gaps = defaultdict(list)
    due = defaultdict(list)
    for gap in list_gaps(traffic, known):
        gaps[gap.traffic.route].append(gap)
    for shape in _list_due(traffic, known, now_us):
        due[shape.route].append(shape)
    return [Need(route, gaps[route], due[route]) for route in sorted({*gaps, *due})]


def _explain_gap(traffic: RouteTraffic, known: KnownShapes) -> str | None:
    """Return why this traffic needs a measurement, or None if it is marked or probes would not help."""
    kind = traffic.kind
    catalog = known.catalog
    if kind.shape_id:
        is_withdrawn = kind.shape_id in catalog.measured and known.get_status(kind.shape_id).withdrawn_us
        return WITHDRAWN if is_withdrawn else None
    if catalog.has_built_in and not catalog.covers(traffic.route):
        return None
    if not kind.signature:
        is_gap = kind.outcome in MENDED_BY_MEASURING and not catalog.covers(traffic.route)
        return traffic.reason if is_gap else None
    shape = kind.signature.select_shape(catalog, traffic.route)
    if isinstance(shape, Verdict):
        return shape.reason
    status = known.get_status(shape.id)
    if status.withdrawn_us:
        return WITHDRAWN
    is_suspected = kind.has_drifted and traffic.last_us > status.confirmed_us + PROPAGATION_US
    return traffic.reason if is_suspected else None


def _list_due(traffic: Sequence[RouteTraffic], known: KnownShapes, now_us: int) -> list[Shape]:
    """Return the shapes that are due for their daily check.

    A shape is due if its last check is over a day old and it has marked a response since, or if that check is
    dated in the future.
    """
    due = {}
    for one in traffic:
        shape_id = one.kind.shape_id
        if shape_id and shape_id in known.catalog.measured:
            shape = known.shapes[shape_id]
            status = known.get_status(shape_id)
            checked_us = status.checked_us or shape.measured_us
            is_old = checked_us < min(one.last_us, now_us - DAY_US) or is_ahead(checked_us, now_us)
            if is_old and not status.withdrawn_us:
                due[shape_id] = shape
    return list(due.values())
