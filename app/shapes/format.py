"""The text of a shapes file. Version 2 adds traits, the sizes of probes, and models with no cache."""

import json
from typing import Any, Self

from pydantic import Field, ValidationError, model_validator

from .conflicts import find_conflicts
from .model import Shape, Strict

VERSIONS = (1, 2)


class InvalidShapes(ValueError):
    """A shapes file that can't be used. The message is one line."""


class _ShapesFile(Strict):
    version: int = Field(ge=1, le=2)
    shapes: list[Shape]

    @model_validator(mode="after")
    def _refuse_conflicts(self) -> Self:
        """Raise ValueError if two shapes cover one route, and their pins and traits don't tell them apart."""
        for first, second in find_conflicts(self.shapes):
            raise ValueError(
                f"shapes[{first}] and shapes[{second}] both cover {self.shapes[first].route}, "
                "and their headers and traits don't tell them apart"
            )
        return self


def parse_shapes(text: bytes) -> list[Shape]:
    """Return the shapes in a file's text. Raise InvalidShapes, which names the first problem."""
    if not text.strip():
        raise InvalidShapes('it is empty; delete it, or start it as {"version": 1, "shapes": []}')
    try:
        document = json.loads(text, object_pairs_hook=_refuse_repeated_keys)
    except (ValueError, RecursionError) as error:
        raise InvalidShapes(f"not valid JSON: {error}") from None
    if not isinstance(document, dict):
        raise InvalidShapes('expected an object such as {"version": 1, "shapes": []}')
    if (version := document.get("version", 1)) not in VERSIONS:
        raise InvalidShapes(f"its version is {version!r:.20}, and this release reads versions 1 and 2")
    try:
        return _ShapesFile.model_validate(document).shapes
    except ValidationError as invalid:
        problem = invalid.errors()[0]
        steps = map(_format_step, problem["loc"])
        place = "".join(steps).lstrip(".")
        cause = problem["msg"].removeprefix("Value error, ")
        message = f"{place}: {cause}" if place else cause
        raise InvalidShapes(message) from None


def _format_step(step: int | str) -> str:
    """Return one step of a path into the JSON: `[3]` for an index, or `.name` for a key."""
    return f"[{step}]" if isinstance(step, int) else f".{repr(step)[1:-1]}"


def format_shapes(shapes: list[Shape]) -> bytes:
    """Return a shapes file's text, in the lowest version that fits, and sorted so that diffs are small."""
    ordered = sorted(shapes, key=lambda shape: (shape.upstream, shape.route, sorted(shape.headers.items())))
    version = 2 if any(map(_needs_version_2, shapes)) else 1
    document = _ShapesFile(version=version, shapes=ordered).model_dump(exclude_unset=True)
    return json.dumps(document, indent=2).encode() + b"\n"


def _needs_version_2(shape: Shape) -> bool:
    has_sizes = any({"prompt_bytes", "cacheable_bytes"} & item.model_fields_set for item in shape.evidence)
    return has_sizes or "traits" in shape.model_fields_set or shape.cache_read == "unseen"


def _refuse_repeated_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Return a JSON object's pairs as a dict. Raise ValueError if a key appears twice."""
    # A bad merge can leave two "shapes" keys, and the parser would drop the first in silence.
    members: dict[str, Any] = {}
    for key, value in pairs:
        if key in members:
            raise ValueError(f"the key {key!r} appears twice in one object")
        members[key] = value
    return members
