"""Joins the shapes of a file with those of the ledger. No I/O.

Where two disagree the later measurement wins, and a shape that a measurement has replaced stays out.
"""

import time
from collections.abc import Sequence
from datetime import UTC, datetime

from ..ledger.learnt import Learnt, Standing
from ..shapes.catalog import Catalog
from ..shapes.model import Route, Shape
from ..shapes.rivals import drop_later_rivals


class Knowledge:
    def __init__(self, upstream: str | None, on_file: Sequence[Shape], learnt: Learnt) -> None:
        self.on_file, self.learnt = on_file, learnt
        own = {one.id: one for one in (*learnt.shapes.values(), *on_file) if one.upstream == upstream}
        # These include the losers of a disagreement, which the next measurement must judge too.
        self.shapes = {
            shape_id: shape for shape_id, shape in own.items() if not self.get_standing(shape_id).is_replaced
        }
        by_route: dict[Route, list[Shape]] = {}
        for shape_id in sorted(self.shapes, key=self.find_measured_us, reverse=True):
            by_route.setdefault(self.shapes[shape_id].route, []).append(self.shapes[shape_id])
        # A file has no rivals within itself.
        winners = map(drop_later_rivals, by_route.values()) if learnt.shapes else by_route.values()
        kept = {id(shape) for shapes in winners for shape in shapes}
        in_force = [shape for shape in self.shapes.values() if id(shape) in kept]
        self.catalog = Catalog(upstream, in_force + [one for one in on_file if one.upstream != upstream])

    def get_standing(self, shape_id: str) -> Standing:
        return self.learnt.standings.get(shape_id) or Standing()

    def find_measured_us(self, shape_id: str) -> int:
        return self.get_standing(shape_id).confirmed_us or self.shapes[shape_id].measured_us

    def list_shapes(self, model: str) -> list[Shape]:
        return [shape for shape in self.shapes.values() if shape.model == model]


def read_clock() -> int:
    """Microseconds since 1970."""
    return time.time_ns() // 1000


def format_time(microseconds: int) -> str:
    return datetime.fromtimestamp(microseconds // 10**6, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
