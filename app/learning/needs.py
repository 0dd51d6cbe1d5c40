"""Which routes need probes, from their traffic and the shapes of this moment. No I/O."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ..ledger.routes import Traffic
from ..ledger.schema import DAY_US
from ..shapes.model import Route, Shape
from ..shapes.signatures import Signature
from ..usage.verdicts import MENDED_BY_MEASURING, Verdict
from .knowledge import Knowledge

HEARING_US = 1_500_000
WITHDRAWN = "its shape was withdrawn, since a response or a check contradicted it"


class Gap(NamedTuple):
    """Traffic that would still pass unmarked."""

    traffic: Traffic
    why: str


class Need(NamedTuple):
    route: Route
    weight: int
    model_weight: int
    gaps: Sequence[Gap] = ()  # these need a measurement
    due: Sequence[Shape] = ()  # and these their daily check
    was_measured: bool = False

    @property
    def signatures(self) -> list[Signature]:
        return [gap.traffic.kind.signature for gap in self.gaps if gap.traffic.kind.signature]


def list_gaps(traffic: Iterable[Traffic], knowledge: Knowledge) -> list[Gap]:
    by_name = _index_names(knowledge)
    return [Gap(one, why) for one in traffic if (why := _explain_gap(one, knowledge, by_name))]


def list_needs(traffic: Sequence[Traffic], knowledge: Knowledge, now_us: int, since_us: int) -> list[Need]:
    """The busiest route comes first. Traffic from before `since_us` needs nothing."""
    weights, model_weights = Counter[Route](), Counter[str]()
    for one in traffic:
        weights[one.route] += one.weight
        model_weights[one.route.model] += one.weight
    recent = [one for one in traffic if one.last_us >= since_us]
    gaps: dict[Route, list[Gap]] = {}
    for gap in list_gaps(recent, knowledge):
        gaps.setdefault(gap.traffic.route, []).append(gap)
    due: dict[Route, list[Shape]] = {}
    for shape in _list_due(recent, knowledge, now_us):
        due.setdefault(shape.route, []).append(shape)
    needs = [
        Need(
            route,
            weights[route],
            model_weights[route.model],
            gaps.get(route, ()),
            due.get(route, ()),
            knowledge.catalog.covers(route),
        )
        for route in {*gaps, *due}
    ]
    return sorted(needs, key=lambda need: (-need.weight, need.route))


def _explain_gap(traffic: Traffic, knowledge: Knowledge, by_name: dict[str, list[str]]) -> str | None:
    kind, catalog = traffic.kind, knowledge.catalog
    if kind.shape_name:
        standings = [knowledge.get_standing(one) for one in by_name.get(kind.shape_name, ())]
        return WITHDRAWN if standings and all(one.withdrawn_us for one in standings) else None
    if catalog.has_built_in and not catalog.covers(traffic.route):
        return None
    if not kind.signature:
        is_gap = kind.outcome in MENDED_BY_MEASURING and not catalog.covers(traffic.route)
        return traffic.reason if is_gap else None
    shape = kind.signature.select_shape(catalog, traffic.route)
    if isinstance(shape, Verdict):
        return shape.reason
    standing = knowledge.get_standing(shape.id)
    if standing.withdrawn_us:
        return WITHDRAWN
    # A replica goes on suspecting a shape until it hears that the shape was confirmed.
    is_suspected = kind.has_drifted and traffic.last_us > standing.confirmed_us + HEARING_US
    return traffic.reason if is_suspected else None


def _list_due(recent: Sequence[Traffic], knowledge: Knowledge, now_us: int) -> list[Shape]:
    """The shapes that have marked a response since their last check, if that was a day ago."""
    by_name, due = _index_names(knowledge), {}
    for one in recent:
        for shape_id in by_name.get(one.kind.shape_name or "", ()):
            shape, standing = knowledge.shapes[shape_id], knowledge.get_standing(shape_id)
            checked_us = standing.checked_us or (shape.measured_us if shape.measured_us <= now_us else 0)
            if checked_us < min(one.last_us, now_us - DAY_US) and not standing.withdrawn_us:
                due[shape_id] = shape
    return list(due.values())


def _index_names(knowledge: Knowledge) -> dict[str, list[str]]:
    """A record names the shape that marked it. Shapes that differ only in their traits share a name."""
    by_name: dict[str, list[str]] = {}
    for shape in knowledge.catalog.measured.values():
        by_name.setdefault(shape.name, []).append(shape.id)
    return by_name
