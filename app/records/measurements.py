"""A line that carries a shape's measurements to another ledger, so that a report settles the same records."""

import json
from datetime import datetime
from typing import Annotated, Any, NamedTuple

import msgspec
import pydantic

from ..shapes.model import Shape
from .clock import from_microseconds, to_microseconds


class Measurements(NamedTuple):
    """One shape, and each time at which probes confirmed it."""

    shape: Shape
    times_us: list[int]


class _MeasurementsLine(msgspec.Struct):
    shape: dict[str, Any]
    confirmed_at: list[Annotated[datetime, msgspec.Meta(tz=True)]]


def format_measurements(shape: Shape, times_us: list[int]) -> str:
    """Return the JSON line that exports a shape and the times at which it was confirmed."""
    times = [from_microseconds(at_us).isoformat() for at_us in times_us]
    return json.dumps({"shape": shape.model_dump(exclude_unset=True), "confirmed_at": times})


def parse_measurements(text: str) -> Measurements:
    """Parse a line that `format_measurements` wrote. Raises msgspec's errors."""
    line = msgspec.json.decode(text, type=_MeasurementsLine)
    try:
        shape = Shape.model_validate(line.shape)
    except pydantic.ValidationError as invalid:
        raise msgspec.ValidationError(f"its shape is invalid: {invalid.errors()[0]['msg']}") from None
    return Measurements(shape, [to_microseconds(moment) for moment in line.confirmed_at])
