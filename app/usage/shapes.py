"""The shapes file's format. A shape is valid only if it explains its own evidence."""

import json
from collections import defaultdict
from itertools import combinations
from typing import Annotated, Any, Literal, NamedTuple, Self, TypeAlias

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    StringConstraints,
    ValidationError,
    model_validator,
)

from .buckets import (
    INPUT,
    Contradiction,
    CreationTreatment,
    ReadTreatment,
    Treatment,
    Unreadable,
    make_exclusive,
    read_counts,
)
from .urls import clean_base_url

Mode: TypeAlias = Literal["json", "stream"]
HeaderName: TypeAlias = Annotated[str, StringConstraints(strip_whitespace=True, to_lower=True, min_length=1)]
HeaderValue: TypeAlias = Annotated[str, StringConstraints(strip_whitespace=True)]


class InvalidShapes(ValueError):
    """A shapes file that can't be used. The message is one line."""


class Case(NamedTuple):
    """What selects a shape, before its headers are compared."""

    model: str
    mode: Mode
    thinking: bool

    def __str__(self) -> str:
        model = self.model if self.model.isprintable() else repr(self.model)
        return f"{model} ({self.mode}{', thinking' if self.thinking else ''})"


class _Strict(BaseModel):
    # A misspelt "headers" must not load as a shape with no pins.
    model_config = ConfigDict(strict=True, extra="forbid", frozen=True)


class Evidence(_Strict):
    probe: str
    prompt_tokens: int = Field(gt=0)
    usage: dict[str, Any]


class Shape(_Strict):
    upstream: Annotated[str, AfterValidator(clean_base_url)]
    model: str = Field(min_length=1)
    mode: Mode
    thinking: bool
    cache_creation: CreationTreatment
    cache_read: ReadTreatment
    extra_keys: list[str] = []
    headers: dict[HeaderName, HeaderValue] = {}
    absent_headers: list[HeaderName] = []
    measured_at: str | None = None
    note: str | None = None
    evidence: list[Evidence] = Field(min_length=1)

    @property
    def case(self) -> Case:
        return Case(self.model, self.mode, self.thinking)

    @property
    def treatment(self) -> Treatment:
        return Treatment(self.cache_creation, self.cache_read)

    @property
    def pins(self) -> dict[str, str | None]:
        """The value that each pinned header must have; None where it must be absent."""
        return {**dict.fromkeys(self.absent_headers), **self.headers}

    def is_rival_of(self, other: "Shape") -> bool:
        """For two shapes of one case: whether they are twins, or could count one response in two ways."""
        pins, other_pins = self.pins, other.pins
        overlap = all(other_pins.get(name, value) == value for name, value in pins.items())
        return pins == other_pins or (overlap and self.treatment != other.treatment)

    @model_validator(mode="after")
    def _explain_evidence(self) -> Self:
        written = read = 0
        for item in self.evidence:
            try:
                buckets = make_exclusive(read_counts(item.usage, required=(INPUT,)), self.treatment)
            except (Unreadable, Contradiction) as error:
                raise ValueError(f"evidence {item.probe!r} does not fit: {error}") from None
            if buckets.prompt_tokens != item.prompt_tokens:
                raise ValueError(
                    f"evidence {item.probe!r} sums to {buckets.prompt_tokens} with {self.treatment}, "
                    f"but its prompt_tokens is {item.prompt_tokens}"
                )
            written += buckets.cache_creation_input_tokens
            read += buckets.cache_read_input_tokens
        if not read:
            raise ValueError("no evidence shows a cache read")
        if not written and self.cache_creation != "unseen":
            raise ValueError("no evidence shows a cache write")
        return self


class ShapesFile(_Strict):
    version: int = Field(ge=1, le=1)
    shapes: list[Shape]

    @model_validator(mode="after")
    def _refuse_rivals(self) -> Self:
        by_case = defaultdict(list)
        for index, shape in enumerate(self.shapes):
            by_case[shape.upstream, shape.case].append((index, shape))
        for group in by_case.values():
            for (first, shape), (second, other) in combinations(group, 2):
                if shape.is_rival_of(other):
                    raise ValueError(
                        f"shapes[{first}] and shapes[{second}] both cover {shape.case}, "
                        "and their headers don't tell them apart"
                    )
        return self


def parse_shapes(text: bytes) -> list[Shape]:
    if not text.strip():
        raise InvalidShapes('it is empty; delete it, or start it as {"version": 1, "shapes": []}')
    try:
        document = json.loads(text, object_pairs_hook=_refuse_repeated_keys)
    except (ValueError, RecursionError) as error:
        raise InvalidShapes(f"not valid JSON: {error}") from None
    if not isinstance(document, dict):
        raise InvalidShapes('expected an object such as {"version": 1, "shapes": []}')
    if (version := document.get("version", 1)) != 1:
        raise InvalidShapes(f"its version is {version!r:.20}, and this release reads version 1")
    try:
        return ShapesFile.model_validate(document).shapes
    except ValidationError as invalid:
        problem = invalid.errors()[0]
        steps = (f"[{step}]" if isinstance(step, int) else f".{repr(step)[1:-1]}" for step in problem["loc"])
        place, cause = "".join(steps).lstrip("."), problem["msg"].removeprefix("Value error, ")
        raise InvalidShapes(f"{place}: {cause}" if place else cause) from None


def format_shapes(shapes: list[Shape]) -> bytes:
    """Sorted, so that a diff shows only what changed."""
    ordered = sorted(shapes, key=lambda shape: (shape.upstream, shape.case, sorted(shape.headers.items())))
    document = ShapesFile(version=1, shapes=ordered).model_dump(exclude_unset=True)
    return json.dumps(document, indent=2).encode() + b"\n"


def _refuse_repeated_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    # A bad merge can leave two "shapes" keys, and the parser would drop the first in silence.
    members: dict[str, Any] = {}
    for key, value in pairs:
        if key in members:
            raise ValueError(f"the key {key!r} appears twice in one object")
        members[key] = value
    return members
