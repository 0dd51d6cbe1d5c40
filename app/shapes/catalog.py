"""The shapes of one upstream, indexed for look-up. A catalog never changes once it is built."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from ..usage.buckets import CREATION, EXCLUSIVE, KNOWN_KEYS, READ, Treatment
from ..usage.litellm import DEPLOYMENT_HEADER, FALLBACKS_HEADER, GROUP_HEADER, GetHeader
from ..usage.verdicts import Mode
from .conflicts import build_identity
from .model import Route, Shape, Traits

ANTHROPIC_URL = "https://api.anthropic.com"
BYTES_PER_TOKEN = 4  # for evidence that has no sizes
SHORTEST_DOUBTED_BYTES = 4096  # below this, a prompt's size in bytes says too little of its tokens
NEAREST_OF = 8


@dataclass(frozen=True, slots=True)
class ShapeInForce:
    """A shape, with what judging needs worked out beforehand."""

    id: str
    name: str
    treatment: Treatment
    pins: dict[str, str | None]
    traits: Traits | None = None
    allowed_keys: frozenset[str] = KNOWN_KEYS
    # The smallest probes that the cache wrote: one with a `cache_control`, and one without.
    caches_prefix_from_bytes: float = math.inf
    caches_prompt_from_bytes: float = math.inf

    def list_changed_pins(self, get_header: GetHeader) -> list[str]:
        """Return a phrase for each pinned header whose value differs from the measured one."""
        return [
            f"{name} is {sent or 'absent'}, measured as {measured or 'absent'}"
            for name, measured in self.pins.items()
            if (sent := get_header(name)) != measured
        ]


# Anthropic's API defines the convention, so it needs no measuring.
BUILT_IN = ShapeInForce("built-in", "the built-in Anthropic shape", EXCLUSIVE, {})

# Shapes, first by the names of their pinned headers, and then by those headers' values.
_ByPins: TypeAlias = dict[tuple[str, ...], dict[tuple[str | None, ...], list[ShapeInForce]]]


class Catalog:
    def __init__(self, upstream: str | None, shapes: Sequence[Shape] = ()) -> None:
        """Index the shapes that were measured on `upstream`. Of the others, keep only the upstream's URL."""
        self.has_built_in = upstream == ANTHROPIC_URL
        self.other_upstreams = sorted({shape.upstream for shape in shapes} - {upstream})
        self.measured: dict[str, ShapeInForce] = {}  # by id
        self._by_route: dict[Route, list[ShapeInForce]] = {}
        self._by_route_and_pins: dict[Route, _ByPins] = {}
        self._by_deployment: dict[tuple[Mode, bool], _ByPins] = {}
        self._deployments_of: dict[str, set[str]] = {}
        self._models_of: dict[str, set[str]] = {}
        # Where two shapes cover a response, the one that says more of it comes first.
        for shape in sorted(shapes, key=lambda shape: -len(build_identity(shape))):
            if shape.upstream == upstream:
                self._add(shape)

    def in_force(self) -> list[ShapeInForce]:
        """Return the measured shapes, and the built-in one if the upstream is Anthropic's API."""
        shapes = list(self.measured.values())
        if self.has_built_in:
            shapes.append(BUILT_IN)
        return shapes

    def covers(self, route: Route) -> bool:
        """Return whether any shape was measured for the route."""
        return route in self._by_route

    def find(self, route: Route, get_header: GetHeader) -> Sequence[ShapeInForce]:
        """Return the route's shapes whose pins match these response headers."""
        return _look_up(self._by_route_and_pins.get(route), get_header)

    def find_for_deployment(self, route: Route, get_header: GetHeader) -> Sequence[ShapeInForce]:
        """Return the shapes, of any model, that were measured on the deployment that these headers name."""
        return _look_up(self._by_deployment.get((route.mode, route.thinking)), get_header)

    def find_fallback_model(self, requested_model: str | None, get_header: GetHeader) -> str | None:
        """Return the model that LiteLLM fell back to, or None if the headers show no fallback.

        The response's body may still name the requested model.
        """
        if (fallbacks := get_header(FALLBACKS_HEADER)) is not None:
            return None if fallbacks == "0" else get_header(GROUP_HEADER)
        # Older releases of LiteLLM show a fallback only by the id of another model's deployment.
        deployments = self._deployments_of.get(requested_model or "")
        models = self._models_of.get(get_header(DEPLOYMENT_HEADER) or "", ())
        if not deployments or len(models) != 1:
            return None
        [model] = models
        # Models that have ever shared a deployment are on one wildcard route, and the id says nothing.
        return (
            model
            if model != requested_model and deployments.isdisjoint(self._deployments_of[model])
            else None
        )

    def explain_pins(self, route: Route, get_header: GetHeader) -> str:
        """Say how these headers differ from the pins of the route's nearest shape, which must exist."""
        near = self._by_route[route][:NEAREST_OF]
        fewest = min((shape.list_changed_pins(get_header) for shape in near), key=len)
        return "; ".join(fewest)

    def _add(self, shape: Shape) -> None:
        """Index the shape by its id, its route, its pins and its deployment."""
        prepared = prepare(shape)
        self.measured[prepared.id] = prepared
        self._by_route.setdefault(shape.route, []).append(prepared)
        indexes = [self._by_route_and_pins.setdefault(shape.route, {})]
        if deployment := shape.headers.get(DEPLOYMENT_HEADER):
            self._deployments_of.setdefault(shape.model, set()).add(deployment)
            self._models_of.setdefault(deployment, set()).add(shape.model)
            indexes.append(self._by_deployment.setdefault((shape.mode, shape.thinking), {}))
        names = tuple(sorted(prepared.pins))
        for index in indexes:
            index.setdefault(names, {}).setdefault(tuple(map(prepared.pins.get, names)), []).append(prepared)


def prepare(shape: Shape) -> ShapeInForce:
    """Return the shape in the form that judging needs, with its name and the sizes at which it caches."""
    prefixes = [math.inf]
    prompts = [math.inf]
    # Only a write shows that a prompt gets cached. Without billed writes, a first request looks uncached.
    for item in (item for item in shape.evidence if item.usage.get(CREATION)):
        if item.prompt_bytes is None:
            prefixes.append((item.usage[CREATION] + (item.usage.get(READ) or 0)) * BYTES_PER_TOKEN)
        elif item.cacheable_bytes:
            prefixes.append(item.cacheable_bytes)
        else:
            prompts.append(item.prompt_bytes)
    # Enough of each pin to tell a group's deployments apart.
    pins = "".join(f" [{repr(value[:12])[1:-1]}]" for value in shape.headers.values())
    allowed_keys = KNOWN_KEYS.union(shape.extra_keys) if shape.extra_keys else KNOWN_KEYS
    return ShapeInForce(
        shape.id,
        f"{shape.route}{pins}",
        shape.treatment,
        shape.pins,
        shape.traits,
        allowed_keys,
        max(min(prefixes), SHORTEST_DOUBTED_BYTES),
        max(min(prompts), SHORTEST_DOUBTED_BYTES),
    )


def _look_up(index: _ByPins | None, get_header: GetHeader) -> Sequence[ShapeInForce]:
    """Return the index's shapes whose pins match these headers."""
    if not index:
        return ()
    return [
        shape for names, shapes in index.items() for shape in shapes.get(tuple(map(get_header, names)), ())
    ]
