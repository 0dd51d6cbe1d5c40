"""A signature is all that selects a shape for one response, besides its route: its pins and its traits."""

from msgspec import Struct

from ..usage.buckets import INPUT, Usage, has_prompt
from ..usage.request import Requested
from ..usage.verdicts import Reported, Verdict
from .catalog import Catalog, ShapeInForce
from .judging import ShapeMatch
from .model import Route
from .traits import read_id_form


class Signature(Struct, frozen=True, array_like=True, gc=False):
    pins: tuple[tuple[str, str], ...]  # sorted
    model: str | None
    id_form: str
    start_has_counts: bool | None  # None if it is no stream
    start_keys: tuple[str, ...]
    usage_keys: tuple[str, ...]

    @property
    def identity(self) -> str:
        """The part that stays the same from one request to the next. Usage keys come and go."""
        return repr((self.pins, self.model, self.id_form, self.start_has_counts))

    def select_shape(self, catalog: Catalog, route: Route) -> ShapeInForce | Verdict:
        """Return the shape that a response with this signature falls under, or a verdict on why none does."""
        start = None
        if self.start_has_counts is not None:
            start = dict.fromkeys(self.start_keys, 0)
            if self.start_has_counts:
                start[INPUT] = 1
        reported = Reported(dict.fromkeys(self.usage_keys, 0), self.model, self.id_form, start_usage=start)
        return match_pins(catalog, route, dict(self.pins), Requested()).select(reported)


def read_signature(pins: dict[str, str], reported: Reported) -> Signature:
    """Return the signature of a response with these pinned headers and this body."""
    start = reported.start_usage
    start_has_counts = None if start is None else has_prompt(start)
    return Signature(
        tuple(sorted(pins.items())),
        reported.model,
        read_id_form(reported.id),
        start_has_counts,
        _list_keys(start),
        _list_keys(reported.usage),
    )


def match_pins(catalog: Catalog, route: Route, pins: dict[str, str], requested: Requested) -> ShapeMatch:
    """Return the ShapeMatch for a past response, of whose headers only the pins are known."""
    return ShapeMatch(catalog, {}, requested, route, pins.get, catalog.find(route, pins.get))


def _list_keys(usage: Usage | None) -> tuple[str, ...]:
    """Return the usage's keys that are not null, sorted."""
    return tuple(sorted([key for key, value in (usage or {}).items() if value is not None]))
