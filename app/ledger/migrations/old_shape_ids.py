"""Renames the shapes of releases 0.2.0 and 0.3.0, whose ids depended on the order of their keys."""

import json
from collections.abc import Iterator
from contextlib import suppress
from hashlib import sha256
from itertools import permutations

from ...shapes.model import Shape
from ...usage.buckets import COUNTS, TOTAL
from ..database import Database

OLD_ID_LENGTH = 16

# Two old ids may be those of one shape. Whatever has happened to either has happened to it.
_RENAME = """
    INSERT INTO shapes SELECT
        upstream, ?, body, is_learnt, is_replaced, withdrawn_us, confirmed_us, checked_us, changes + 1
    FROM shapes WHERE upstream = ? AND id = ?
    ON CONFLICT (upstream, id) DO UPDATE SET changes = shapes.changes + excluded.changes, {}
""".format(
    ", ".join(
        f"{name} = CASE WHEN excluded.{name} > shapes.{name} THEN excluded.{name} ELSE shapes.{name} END"
        for name in ("body", "is_learnt", "is_replaced", "withdrawn_us", "confirmed_us", "checked_us")
    )
)


def rename_stored_shapes(database: Database) -> None:
    """Give each shape that the ledger holds its id of today.

    A row with no body is about a shape in a file. It is renamed when that file is next read.
    """
    statement = f"SELECT upstream, id, {database.AS_BYTES.format('body')} FROM shapes WHERE body <> ''"
    for upstream, old_id, body in database.query(statement):
        with suppress(ValueError, RecursionError):  # whoever reads a damaged row says so
            rename_shape(database, upstream, old_id, Shape.model_validate(json.loads(body)).id)


def rename_shape(database: Database, upstream: str, old_id: str, new_id: str) -> None:
    """Move a shape's row and confirmations to its new id.

    Each step can be repeated, so no transaction is needed.
    """
    database.query(_RENAME, [new_id, upstream, old_id])
    database.query(
        "INSERT INTO confirmations SELECT upstream, ?, at_us FROM confirmations"
        " WHERE upstream = ? AND shape_id = ? ON CONFLICT DO NOTHING",
        [new_id, upstream, old_id],
    )
    database.query("DELETE FROM confirmations WHERE upstream = ? AND shape_id = ?", [upstream, old_id])
    database.query("DELETE FROM shapes WHERE upstream = ? AND id = ?", [upstream, old_id])


def list_old_ids(shape: Shape) -> Iterator[str]:
    """Yield every id that the shape may have had: one for each order of its evidence's counts."""
    fields = shape.model_dump(exclude={"note"})
    usages = [item.usage for item in shape.evidence]
    counts = [key for key in (*COUNTS, TOTAL) if any(key in usage for usage in usages)]
    for order in [(), *permutations(counts)]:
        for item, usage in zip(fields["evidence"], usages, strict=True):
            item["usage"] = {key: usage[key] for key in order if key in usage} | usage
        yield sha256(repr(fields).encode()).hexdigest()[:OLD_ID_LENGTH]
