"""The shapes that were learnt for one upstream, what has become of each shape, and what was declared."""

import json
from collections.abc import Iterable, Sequence

from ..shapes.known import ShapeStatus, StoredShapes
from ..shapes.model import Shape
from .database import Database, Row, format_marks
from .migrations.old_shape_ids import OLD_ID_LENGTH, list_old_ids, rename_shape

_STATUS = ", ".join(ShapeStatus._fields)
_DAMAGED = ShapeStatus(is_replaced=1)  # it may have been withdrawn, so it marks nothing


class ShapesTable:
    def __init__(self, upstream: str) -> None:
        self._upstream = upstream
        self._stored = StoredShapes()
        self._changes: Row = (0, 0)
        self._on_file: Sequence[Shape] = ()

    def read(self, database: Database, on_file: Sequence[Shape] = ()) -> StoredShapes:
        """It gives the same object until something has changed."""
        where, own = "FROM shapes WHERE upstream = ?", [self._upstream]
        [changes] = database.query(f"SELECT count(*), coalesce(sum(changes), 0) {where}", own)
        if changes == self._changes and on_file is self._on_file:
            return self._stored
        self._renew_old_ids(database, on_file)
        shapes, statuses = {}, {}
        for shape_id, is_learnt, *status in database.query(f"SELECT id, is_learnt, {_STATUS} {where}", own):
            if all(type(value) is int for value in status):
                statuses[shape_id] = ShapeStatus(*status)
            else:
                database.notice_damage("shapes", f"id {shape_id}")
                statuses[shape_id] = _DAMAGED
            if is_learnt and not statuses[shape_id].is_replaced:
                shapes[shape_id] = self._stored.shapes.get(shape_id) or self.read_shape(database, shape_id)
        self._stored = StoredShapes({key: shape for key, shape in shapes.items() if shape}, statuses)
        self._changes, self._on_file = changes, on_file
        return self._stored

    def read_shape(self, database: Database, shape_id: str) -> Shape | None:
        statement = f"SELECT {database.AS_BYTES.format('body')} FROM shapes WHERE upstream = ? AND id = ?"
        try:
            return Shape.model_validate(
                json.loads(database.query(statement, [self._upstream, shape_id])[0][0])
            )
        except (ValueError, IndexError, RecursionError):
            database.notice_damage("shapes", f"id {shape_id}")
            return None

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
            "UPDATE shapes SET withdrawn_us = 0, changes = changes + 1"
            " WHERE upstream = ? AND withdrawn_us > 0",
            [self._upstream],
        )

    def read_declared(self, database: Database, model: str) -> set[str]:
        statement = "SELECT word FROM words WHERE upstream = ? AND model = ?"
        return {fact for (fact,) in database.query(statement, [self._upstream, model])}

    def add_declared(self, database: Database, model: str, facts: Iterable[str]) -> None:
        statement = "INSERT INTO words VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
        database.execute_many(statement, [(self._upstream, model, fact) for fact in facts])

    def drop_declared(self, database: Database, model: str) -> None:
        database.query("DELETE FROM words WHERE upstream = ? AND model = ?", [self._upstream, model])

    def _change(self, database: Database, shape_id: str, **changes: object) -> None:
        row = {"upstream": self._upstream, "id": shape_id, "body": "", "is_learnt": 0, "changes": 1}
        row |= ShapeStatus()._asdict() | changes
        database.query(
            f"INSERT INTO shapes ({', '.join(row)}) VALUES ({format_marks(row)})"
            " ON CONFLICT (upstream, id) DO UPDATE SET changes = shapes.changes + 1, "
            + ", ".join(f"{name} = excluded.{name}" for name in changes),
            list(row.values()),
        )

    def _renew_old_ids(self, database: Database, on_file: Sequence[Shape]) -> None:
        """The migration could not do this for a shape that only a file holds."""
        statement = "SELECT id FROM shapes WHERE upstream = ? AND length(id) = ? AND body = ''"
        if not (rows := database.query(statement, [self._upstream, OLD_ID_LENGTH])):
            return
        old_ids = {old_id for (old_id,) in rows}
        for shape in on_file:
            for old_id in old_ids.intersection(list_old_ids(shape)):
                rename_shape(database, self._upstream, old_id, shape.id)


def list_upstreams(database: Database) -> list[str]:
    statement = "SELECT upstream FROM traffic UNION SELECT upstream FROM shapes ORDER BY 1"
    return [upstream for (upstream,) in database.query(statement)]


def copy_declared(source: Database, target: Database) -> None:
    """Only for upstreams that are new to `target`. For another, a statement may have been taken back."""
    known = list_upstreams(target)
    for upstream, model, fact in source.query("SELECT upstream, model, word FROM words"):
        if upstream not in known:
            ShapesTable(upstream).add_declared(target, model, [fact])


def list_confirmations(
    database: Database, start_us: int = 0, end_us: int = 2**62
) -> list[tuple[Shape, list[int]]]:
    """The shapes that probes bore out between these times, and when. Replaced shapes are among them."""
    times: dict[tuple[str, str], list[int]] = {}
    statement = "SELECT upstream, shape_id, at_us FROM confirmations WHERE at_us BETWEEN ? AND ? ORDER BY 3"
    for upstream, shape_id, at_us in database.query(statement, [start_us, end_us]):
        times.setdefault((upstream, shape_id), []).append(at_us)
    shapes = {key: ShapesTable(key[0]).read_shape(database, key[1]) for key in times}
    return [(shape, times[key]) for key, shape in shapes.items() if shape]
