"""Finds shapes in conflict: they have the same identity, or could count one response in two ways."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TypeAlias

from ..usage.buckets import Treatment
from .model import Route, Shape

Identity: TypeAlias = dict[str, str | bool | None]


def build_identity(shape: Shape) -> Identity:
    """Return what tells a shape from others of its route: its pins, and its traits with one value."""
    traits = shape.traits.model_dump(include={"model", "id_form", "start_has_counts"}) if shape.traits else {}
    return {**shape.pins, **{f"trait {name}": value for name, value in traits.items() if value is not None}}


def are_in_conflict(shape: Shape, other: Shape) -> bool:
    """Return whether two shapes have the same identity, or could count one response in two ways."""
    return any(find_conflicts([shape, other]))


def drop_later_conflicts(shapes: list[Shape]) -> list[Shape]:
    """Return the shapes without those that conflict with one that is earlier in the list."""
    losers = {loser for _, loser in find_conflicts(shapes)}
    return [shape for place, shape in enumerate(shapes) if place not in losers]


def find_conflicts(shapes: Sequence[Shape]) -> Iterator[tuple[int, int]]:
    """Yield the positions of a winner and a loser for each shape that loses a conflict.

    A shape loses to an earlier one, unless that has lost too. The time is linear in the shapes, since those
    of one route have only a few sets of identifying names.
    """
    identities = [build_identity(shape) for shape in shapes]
    name_sets: dict[tuple[str, Route], set[frozenset[str]]] = defaultdict(set)
    for shape, identity in zip(shapes, identities, strict=True):
        name_sets[shape.upstream, shape.route].add(frozenset(identity))

    # By route, the winner's names, another shape's names, and the values of the names that both have.
    winners: dict[tuple[object, ...], dict[Treatment, int]] = defaultdict(dict)
    for place, (shape, identity) in enumerate(zip(shapes, identities, strict=True)):
        route = (shape.upstream, shape.route)
        its_names = frozenset(identity)
        shared = {names: tuple(map(identity.get, sorted(its_names & names))) for names in name_sets[route]}
        conflicts = [
            winner
            for names, values in shared.items()
            for treatment, winner in winners.get((route, names, its_names, values), {}).items()
            if names == its_names or treatment != shape.treatment
        ]
        if conflicts:
            yield min(conflicts), place
            continue
        for names, values in shared.items():
            winners[route, its_names, names, values].setdefault(shape.treatment, place)
