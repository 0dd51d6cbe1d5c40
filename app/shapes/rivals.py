"""Two shapes are rivals if they are twins, or if they could count one response in two ways."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import product
from typing import TypeAlias

from ..usage.buckets import Treatment
from .model import Route, Shape

Identity: TypeAlias = dict[str, str | bool | None]


def build_identity(shape: Shape) -> Identity:
    """The pins, and those traits that can have only one value in a response."""
    traits = shape.traits.model_dump(include={"model", "id_form", "start_has_counts"}) if shape.traits else {}
    return {**shape.pins, **{f"trait {name}": value for name, value in traits.items() if value is not None}}


def are_rivals(shape: Shape, other: Shape) -> bool:
    return any(find_rivals([shape, other]))


def drop_later_rivals(shapes: list[Shape]) -> list[Shape]:
    """Each shape that stays puts out its rivals further down the list. Without any, this is one pass."""
    while pair := min(find_rivals(shapes), default=None):
        winner, rest = shapes[pair[0]], shapes[pair[0] + 1 :]
        shapes = [*shapes[: pair[0] + 1], *(shape for shape in rest if not are_rivals(winner, shape))]
    return shapes


def find_rivals(shapes: Sequence[Shape]) -> Iterator[tuple[int, int]]:
    """Pairs of positions; at least one if there are any rivals. The time is linear in the shapes."""
    identities = [build_identity(shape) for shape in shapes]
    routes: dict[tuple[str, Route], dict[frozenset[str], list[int]]] = defaultdict(lambda: defaultdict(list))
    for index, shape in enumerate(shapes):
        routes[shape.upstream, shape.route][frozenset(identities[index])].append(index)

    # Shapes are grouped by the names that identify them. A route has few such groups.
    for groups in routes.values():
        for names, other_names in product(groups, repeat=2):
            shared = sorted(names & other_names)
            seen: dict[tuple[object, ...], dict[Treatment, int]] = defaultdict(dict)
            for index in groups[names]:
                values = tuple(identities[index][name] for name in shared)
                seen[values].setdefault(shapes[index].treatment, index)
            for index in groups[other_names]:
                values = tuple(identities[index][name] for name in shared)
                for treatment, other in seen[values].items():
                    if other != index and (names == other_names or treatment != shapes[index].treatment):
                        yield min(index, other), max(index, other)
