"""Joins the shapes of a file with those of the ledger.

Where two conflict the later measurement wins, and a shape that a measurement has replaced stays out.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from .catalog import Catalog
from .conflicts import drop_later_conflicts
from .model import Route, Shape


class ShapeStatus(NamedTuple):
    """What has become of one shape, wherever it comes from. A time of 0 means never."""

    is_replaced: int = 0  # a measurement has disproved it, or has put another in its place
    withdrawn_us: int = 0
    confirmed_us: int = 0  # when probes last confirmed it
    checked_us: int = 0  # when probes last looked for it


class StoredShapes(NamedTuple):
    """What a ledger holds for one upstream, by shape id."""

    shapes: Mapping[str, Shape] = {}  # those that it has learnt, without the replaced ones
    statuses: Mapping[str, ShapeStatus] = {}


class KnownShapes:
    """One upstream's shapes from the file and the ledger, with their statuses and their catalog."""

    def __init__(self, upstream: str | None, on_file: Sequence[Shape], stored: StoredShapes) -> None:
        """Join the file's and the ledger's shapes for `upstream`, and build their catalog.

        Replaced shapes are left out. Of two that conflict, the catalog gets the one that was measured later.
        """
        self.on_file = on_file
        self.stored = stored
        by_id = {one.id: one for one in (*stored.shapes.values(), *on_file) if one.upstream == upstream}
        # These include the losers of a conflict, which the next measurement must judge too.
        self.shapes = {key: shape for key, shape in by_id.items() if not self.get_status(key).is_replaced}
        by_route: dict[Route, list[Shape]] = {}
        for shape_id in sorted(self.shapes, key=self.find_measured_us, reverse=True):
            by_route.setdefault(self.shapes[shape_id].route, []).append(self.shapes[shape_id])
        # A file has no conflicts within itself.
        winners = map(drop_later_conflicts, by_route.values()) if stored.shapes else by_route.values()
        kept = {id(shape) for shapes in winners for shape in shapes}
        in_force = [shape for shape in self.shapes.values() if id(shape) in kept]
        self.catalog = Catalog(upstream, in_force + [one for one in on_file if one.upstream != upstream])

    def get_status(self, shape_id: str) -> ShapeStatus:
        return self.stored.statuses.get(shape_id) or ShapeStatus()

    def find_measured_us(self, shape_id: str) -> int:
        """Return when the shape was last confirmed, or else when it was measured."""
        return self.get_status(shape_id).confirmed_us or self.shapes[shape_id].measured_us

    def list_shapes(self, model: str) -> list[Shape]:
        """Return the model's shapes that have not been replaced, also withdrawn ones."""
        return [shape for shape in self.shapes.values() if shape.model == model]

    def list_in_force(self) -> list[Shape]:
        """Return the shapes that may mark responses: not replaced, withdrawn or beaten in a conflict."""
        return [self.shapes[key] for key in self.catalog.measured if not self.get_status(key).withdrawn_us]
