"""The shapes that were learnt for one upstream, what has become of each shape, and the operator's words."""

import json
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from ..shapes.model import Shape
from .database import Database
from .schema import format_marks


class Standing(NamedTuple):
    """What has become of one shape, wherever it comes from. A time of 0 means never."""

    is_replaced: int = 0  # a measurement has disproved it, or has put another in its place
    withdrawn_us: int = 0
    confirmed_us: int = 0  # when probes last bore it out
    checked_us: int = 0  # when probes last looked for it


class Learnt(NamedTuple):
    shapes: Mapping[str, Shape] = {}  # by id, without the replaced ones
    standings: Mapping[str, Standing] = {}


class ShapeStore:
    def __init__(self, upstream: str) -> None:
        self._upstream = upstream
        self._learnt, self._revision = Learnt(), (0, 0)

    def read(self, database: Database) -> Learnt:
        """It gives the same object until something has changed."""
        where, own = "FROM shapes WHERE upstream = ?", [self._upstream]
        [revision] = database.query(f"SELECT count(*), coalesce(sum(revision), 0) {where}", own)
        if revision != self._revision:
            rows = database.query(f"SELECT id, is_learnt, {', '.join(Standing._fields)} {where}", own)
            standings = {row[0]: Standing(*row[2:]) for row in rows}
            ids = [row[0] for row in rows if row[1] and not standings[row[0]].is_replaced]
            shapes = {one: self._learnt.shapes.get(one) or self._read_shape(database, one) for one in ids}
            self._learnt, self._revision = Learnt(shapes, standings), revision
        return self._learnt

    def confirm(self, database: Database, shape: Shape, now_us: int, *, is_new: bool) -> None:
        """A shape from a file is kept for reports, and is in force only while the file has it."""
        changes: dict[str, object] = {"is_learnt": 1} if is_new else {}
        changes |= {"withdrawn_us": 0, "confirmed_us": now_us, "checked_us": now_us}
        self.add_confirmations(database, shape, [now_us], **changes)

    def add_confirmations(
        self, database: Database, shape: Shape, times_us: Iterable[int], **changes: object
    ) -> None:
        """Without `changes`, it only lets reports settle records by the shape."""
        shape_id = shape.id
        self._change(database, shape_id, body=json.dumps(shape.model_dump(exclude_unset=True)), **changes)
        database.execute_many(
            "INSERT INTO confirmations VALUES (?, ?, ?) ON CONFLICT DO NOTHING",
            [(self._upstream, shape_id, at_us) for at_us in times_us],
        )

    def drop_confirmations(self, database: Database, shape_id: str) -> None:
        statement = "DELETE FROM confirmations WHERE upstream = ? AND shape_id = ?"
        database.query(statement, [self._upstream, shape_id])

    def note_check(self, database: Database, shape_id: str, now_us: int) -> None:
        self._change(database, shape_id, checked_us=now_us)

    def withdraw(self, database: Database, shape_id: str, now_us: int) -> None:
        self._change(database, shape_id, withdrawn_us=now_us)

    def retire(self, database: Database, shape_id: str) -> None:
        self._change(database, shape_id, is_replaced=1)

    def end_withdrawals(self, database: Database) -> None:
        database.query(
            "UPDATE shapes SET withdrawn_us = 0, revision = revision + 1"
            " WHERE upstream = ? AND withdrawn_us > 0",
            [self._upstream],
        )

    def read_words(self, database: Database, model: str) -> set[str]:
        statement = "SELECT word FROM words WHERE upstream = ? AND model = ?"
        return {word for (word,) in database.query(statement, [self._upstream, model])}

    def add_words(self, database: Database, model: str, words: Iterable[str]) -> None:
        statement = "INSERT INTO words VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
        database.execute_many(statement, [(self._upstream, model, word) for word in words])

    def drop_words(self, database: Database, model: str) -> None:
        database.query("DELETE FROM words WHERE upstream = ? AND model = ?", [self._upstream, model])

    def _read_shape(self, database: Database, shape_id: str) -> Shape:
        statement = "SELECT body FROM shapes WHERE upstream = ? AND id = ?"
        return Shape.model_validate(json.loads(database.query(statement, [self._upstream, shape_id])[0][0]))

    def _change(self, database: Database, shape_id: str, **changes: object) -> None:
        row = {"upstream": self._upstream, "id": shape_id, "body": "", "is_learnt": 0, "revision": 1}
        row |= Standing()._asdict() | changes
        database.query(
            f"INSERT INTO shapes ({', '.join(row)}) VALUES ({format_marks(row)})"
            " ON CONFLICT (upstream, id) DO UPDATE SET revision = shapes.revision + 1, "
            + ", ".join(f"{name} = excluded.{name}" for name in changes),
            list(row.values()),
        )


def list_upstreams(database: Database) -> list[str]:
    statement = "SELECT upstream FROM traffic UNION SELECT upstream FROM shapes ORDER BY 1"
    return [upstream for (upstream,) in database.query(statement)]


def list_confirmations(database: Database, start_us: int, end_us: int) -> list[tuple[Shape, list[int]]]:
    """The shapes that probes bore out between these times, and when. Replaced shapes are among them."""
    times: dict[tuple[str, str], list[int]] = {}
    statement = "SELECT upstream, shape_id, at_us FROM confirmations WHERE at_us BETWEEN ? AND ? ORDER BY 3"
    for upstream, shape_id, at_us in database.query(statement, [start_us, end_us]):
        times.setdefault((upstream, shape_id), []).append(at_us)
    return [(ShapeStore(key[0])._read_shape(database, key[1]), own) for key, own in times.items()]
