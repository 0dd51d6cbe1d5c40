"""Works out how a measurement's results change the existing shapes. No I/O.

A shape is replaced or removed only by answers that it would have covered. One that covers none of them is
idle: it belongs to an earlier version or deployment, and is kept for a rollback.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import isclose
from typing import Literal, NamedTuple, TypeAlias

from ..shapes.catalog import prepare
from ..shapes.conflicts import are_in_conflict
from ..shapes.model import Route, Shape
from ..shapes.traits import find_common_traits, list_differences
from ..usage.litellm import PINNED_HEADERS
from .probes.answers import get_deployment
from .probes.prompts import Deployment
from .probes.results import RouteResult

ChangeKind: TypeAlias = Literal["added", "changed", "removed", "unconfirmed"]


class ShapeChange(NamedTuple):
    kind: ChangeKind
    route: Route
    deployment: Deployment
    detail: str
    only_gains_traits: bool = False


@dataclass
class Update:
    """The shapes after a measurement, what changed, and which shapes are idle."""

    shapes: list[Shape]  # all that the file should hold
    changes: list[ShapeChange] = field(default_factory=list)
    idle: list[Shape] = field(default_factory=list)

    def note(self, kind: ChangeKind, shape: Shape, detail: str, only_gains_traits: bool = False) -> None:
        """Add a change of this shape to `changes`."""
        self.changes.append(ShapeChange(kind, shape.route, get_deployment(shape), detail, only_gains_traits))


def apply_results(
    on_file: Sequence[Shape], upstream: str, results: Sequence[RouteResult], *, prune: bool = False
) -> Update:
    """Return the shapes as these results leave them, and the changes. `prune` also drops idle shapes."""
    by_route: dict[Route, list[RouteResult]] = {}
    for result in results:
        by_route.setdefault(result.route, []).append(result)
    update = Update([])
    old: dict[Route, list[Shape]] = {route: [] for route in by_route}
    for shape in on_file:
        if shape.upstream == upstream and shape.route in old:
            old[shape.route].append(shape)
        else:
            update.shapes.append(shape)
    for route, route_results in by_route.items():
        _apply_to_route(update, old[route], route_results, prune)
    return update


def _apply_to_route(update: Update, old: list[Shape], results: list[RouteResult], prune: bool) -> None:
    """Add one route's shapes to `update`: each old one is kept, changed or removed, and new ones added."""
    measured = {get_deployment(result.shape): result.shape for result in results if result.shape}
    succeeded: set[Deployment] = set()
    failed = [result for result in results if result.status == "failed"]
    for shape in old:
        deployment = get_deployment(shape)
        covered = [result for result in results if _covers(shape, result)]
        judged = [result for result in covered if result.status != "failed"]
        if remeasured := next((one for one in judged if one.shape and one.deployment == deployment), None):
            new = _inherit(measured[deployment], shape)
            detail = _describe_difference(shape, new, remeasured)
            if not detail and (len(judged) > 1 or sum(_covers(one, remeasured) for one in old) > 1):
                detail = "it overlapped another shape"
            if detail:
                only_gains_traits = not shape.traits and _summarize(shape) == _summarize(new)
                update.note("changed", shape, detail, only_gains_traits)
            # An unchanged shape keeps its date and evidence, so the file doesn't churn.
            measured[deployment] = new if detail else shape
            succeeded.add(deployment)
        elif judged or any(result.shape and are_in_conflict(shape, result.shape) for result in results):
            update.note("removed", shape, "measuring no longer supports it")
        elif covered or len(failed) == len(results):
            update.note("unconfirmed", shape, "it could not be measured this time, and is kept")
            update.shapes.append(shape)
        elif prune and not failed:
            update.note("removed", shape, "it no longer answers")
        else:
            update.idle.append(shape)
            update.shapes.append(shape)
    for deployment in sorted(measured.keys() - succeeded):
        update.note("added", measured[deployment], _summarize(measured[deployment]))
    update.shapes += measured.values()


def _covers(shape: Shape, result: RouteResult) -> bool:
    """Return whether the shape's pins and traits would select it for the result's answers.

    The traits that list usage keys are not compared.
    """
    if result.deployment is None:
        return False
    sent = dict(result.deployment)
    if any(sent.get(name) != value for name, value in shape.pins.items() if name in PINNED_HEADERS):
        return False
    if not shape.traits:
        return True
    seen = find_common_traits([sample.reported for sample in result.samples])
    pairs = (
        (getattr(shape.traits, name), getattr(seen, name))
        for name in ("model", "id_form", "start_has_counts")
    )
    return all(None in pair or pair[0] == pair[1] for pair in pairs)


def _describe_difference(old: Shape, new: Shape, result: RouteResult) -> str | None:
    """Say how the new shape differs from the old one, or return None if it does not."""
    if _summarize(old) != _summarize(new):
        return f"was {_summarize(old)}; is {_summarize(new)}"
    if not old.traits:
        return "it counts as before, and gains traits"
    for sample in result.samples:
        if differences := list_differences(old.traits, sample.reported):
            return "; ".join(differences)
    before = prepare(old)
    after = prepare(new)
    # The sizes of the probes lie much further apart than this tolerance.
    if not (
        isclose(before.caches_prefix_from_bytes, after.caches_prefix_from_bytes, rel_tol=0.25)
        and isclose(before.caches_prompt_from_bytes, after.caches_prompt_from_bytes, rel_tol=0.25)
    ):
        return "its cache starts at another size"
    return None


def _inherit(new: Shape, old: Shape) -> Shape:
    """Return the new shape with what people added to the old one by hand: its note and extra keys."""
    added: dict[str, object] = {"note": old.note} if old.note else {}
    if new.treatment == old.treatment:
        added["extra_keys"] = sorted({*old.extra_keys, *new.extra_keys})
    return new.model_copy(update=added)


def _summarize(shape: Shape) -> str:
    """Return the shape's treatment and extra keys as a short text."""
    keys = f", extra keys {sorted(shape.extra_keys)}" if shape.extra_keys else ""
    return f"{shape.treatment}{keys}"
