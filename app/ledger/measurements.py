"""Carries measurements between ledgers, so that a report settles the same records in both.

An imported shape only settles. It is never put in force, since it may have been disproved in the meantime.
"""

import json
from collections.abc import Iterator
from datetime import datetime
from typing import Annotated, Any, NamedTuple

import msgspec
import pydantic

from ..shapes.model import Shape
from .database import Database
from .learnt import ShapeStore, list_confirmations
from .schema import from_microseconds, to_microseconds
from .totals import ALL_TIME


class Measurements(NamedTuple):
    """One shape, and each time that probes bore it out."""

    shape: Shape
    times_us: list[int]


class _Line(msgspec.Struct):
    shape: dict[str, Any]
    confirmed_at: list[Annotated[datetime, msgspec.Meta(tz=True)]]


def export_measurements(database: Database) -> Iterator[str]:
    for shape, times_us in list_confirmations(database, *ALL_TIME):
        times = [from_microseconds(at_us).isoformat() for at_us in times_us]
        yield json.dumps({"shape": shape.model_dump(exclude_unset=True), "confirmed_at": times})


def parse_measurements(text: str) -> Measurements:
    line = msgspec.json.decode(text, type=_Line)
    try:
        shape = Shape.model_validate(line.shape)
    except pydantic.ValidationError as invalid:
        raise msgspec.ValidationError(f"its shape is invalid: {invalid.errors()[0]['msg']}") from None
    return Measurements(shape, [to_microseconds(moment) for moment in line.confirmed_at])


def import_measurements(database: Database, measurements: Measurements) -> None:
    ShapeStore(measurements.shape.upstream).add_confirmations(database, *measurements)
