"""Stores each upstream's measured shapes, their status, and what the operator has declared of its models."""

import json
from collections.abc import Iterable, Sequence

from ..shapes.known import ShapeStatus, StoredShapes
from ..shapes.model import Shape
from .database import Database, Row, format_marks
from .migrations.old_shape_ids import OLD_ID_LENGTH, list_old_ids, rename_shape

_STATUS = ", ".join(ShapeStatus._fields)
_DAMAGED = ShapeStatus(is_replaced=1)  # it may have been withdrawn, so it marks nothing


class ShapesTable:
    """Reads and writes one upstream's rows in the tables `shapes`, `confirmations` and `words`.

    The last holds the operator's declarations, such as "no_cache". Existing ledgers fix its name.
    """

    def __init__(self, upstream: str) -> None:
        self._upstream = upstream
        self._stored = StoredShapes()
        self._changes: Row = (0, 0)
        self._on_file: Sequence[Shape] = ()

    def read(self, database: Database, on_file: Sequence[Shape] = ()) -> StoredShapes:
        """Return the upstream's learnt shapes, and every shape's status.

        It is the same object until something changes.

        `on_file` holds the shapes file's shapes. They are not returned, but rows that name one of them by an
        old release's id are updated to today's id.
        """
        where = "FROM shapes WHERE upstream = ?"
        parameters = [self._upstream]
        [changes] = database.query(f"SELECT count(*), coalesce(sum(changes), 0) {where}", parameters)
        if changes == self._changes and on_file is self._on_file:
            return self._stored
        self._renew_old_ids(database, on_file)
        shapes = {}
        statuses = {}
        for shape_id, is_learnt, *status in database.query(
            f"SELECT id, is_learnt, {_STATUS} {where}", parameters
        ):
            if all(type(value) is int for value in status):
                statuses[shape_id] = ShapeStatus(*status)
            else:
                database.notice_damage("shapes", f"id {shape_id}")
                statuses[shape_id] = _DAMAGED
            if is_learnt and not statuses[shape_id].is_replaced:
                shapes[shape_id] = self._stored.shapes.get(shape_id) or self.read_shape(database, shape_id)
        self._stored = StoredShapes({key: shape for key, shape in shapes.items() if shape}, statuses)
        self._changes = changes
        self._on_file = on_file
        return self._stored

    def read_shape(self, database: Database, shape_id: str) -> Shape | None:
        """Return the stored shape with this id. If it is missing or damaged, log that and return None."""
        statement = f"SELECT {database.AS_BYTES.format('body')} FROM shapes WHERE upstream = ? AND id = ?"
        try:
            return Shape.model_validate(
                json.loads(database.query(statement, [self._upstream, shape_id])[0][0])
            )
        except (ValueError, IndexError, RecursionError):
            database.notice_damage("shapes", f"id {shape_id}")
            return None

    def confirm(self, database: Database, shape: Shape, now_us: int, *, is_new: bool) -> None:
        """Store that probes have just confirmed the shape, and end any withdrawal of it.

        A new shape is in force from the ledger. One from a file is stored for reports, and is in force only
        while the file has it.
        """
        changes: dict[str, object] = {"is_learnt": 1} if is_new else {}
        changes |= {"withdrawn_us": 0, "confirmed_us": now_us, "checked_us": now_us}
        self.add_confirmations(database, shape, [now_us], **changes)

    def add_confirmations(
        self, database: Database, shape: Shape, times_us: Iterable[int], **changes: object
    ) -> None:
        """Store the shape and the times at which probes confirmed it, so that reports can settle by it.

        `changes` sets columns of its status. Without them, this puts no shape in force.
        """
        shape_id = shape.id
        self._change(database, shape_id, body=json.dumps(shape.model_dump(exclude_unset=True)), **changes)
        database.execute_many(
            "INSERT INTO confirmations VALUES (?, ?, ?) ON CONFLICT DO NOTHING",
            [(self._upstream, shape_id, at_us) for at_us in times_us],
        )

    def drop_confirmations(self, database: Database, shape_id: str) -> None:
        """Delete the shape's confirmations, so that it settles no record any more."""
        statement = "DELETE FROM confirmations WHERE upstream = ? AND shape_id = ?"
        database.query(statement, [self._upstream, shape_id])

    def note_check(self, database: Database, shape_id: str, now_us: int) -> None:
        """Store when probes last looked for the shape, without confirming it."""
        self._change(database, shape_id, checked_us=now_us)

    def withdraw(self, database: Database, shape_id: str, now_us: int) -> None:
        """Store that the shape was contradicted. It marks nothing until it is confirmed or restored."""
        self._change(database, shape_id, withdrawn_us=now_us)

    def retire(self, database: Database, shape_id: str) -> None:
        """Store that the shape has been replaced or disproved, which takes it out of force for good."""
        self._change(database, shape_id, is_replaced=1)

    def end_withdrawals(self, database: Database) -> None:
        """Put all of the upstream's withdrawn shapes back in force."""
        database.query(
            "UPDATE shapes SET withdrawn_us = 0, changes = changes + 1"
            " WHERE upstream = ? AND withdrawn_us > 0",
            [self._upstream],
        )

    def read_declared(self, database: Database, model: str) -> set[str]:
        """Return what the operator has declared of the model, such as "no_cache"."""
        statement = "SELECT word FROM words WHERE upstream = ? AND model = ?"
        return {fact for (fact,) in database.query(statement, [self._upstream, model])}

    def add_declared(self, database: Database, model: str, facts: Iterable[str]) -> None:
        """Store facts that the operator has declared of the model, such as "no_cache"."""
        statement = "INSERT INTO words VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
        database.execute_many(statement, [(self._upstream, model, fact) for fact in facts])

    def drop_declared(self, database: Database, model: str) -> None:
        """Delete all that the operator has declared of the model."""
        database.query("DELETE FROM words WHERE upstream = ? AND model = ?", [self._upstream, model])

    def _change(self, database: Database, shape_id: str, **changes: object) -> None:
        """Set these columns of the shape's row, create the row if it is missing, and count the change."""
        row = {"upstream": self._upstream, "id": shape_id, "body": "", "is_learnt": 0, "changes": 1}
        row |= ShapeStatus()._asdict() | changes
        database.query(
            f"INSERT INTO shapes ({', '.join(row)}) VALUES ({format_marks(row)})"
            " ON CONFLICT (upstream, id) DO UPDATE SET changes = shapes.changes + 1, "
            + ", ".join(f"{name} = excluded.{name}" for name in changes),
            list(row.values()),
        )

    def _renew_old_ids(self, database: Database, on_file: Sequence[Shape]) -> None:
        """Give today's ids to rows that still name a file's shape by its id from release 0.2.0 or 0.3.0.

        The migration could not, since it does not see the shapes file.
        """
        statement = "SELECT id FROM shapes WHERE upstream = ? AND length(id) = ? AND body = ''"
        if not (rows := database.query(statement, [self._upstream, OLD_ID_LENGTH])):
            return
        old_ids = {old_id for (old_id,) in rows}
        for shape in on_file:
            for old_id in old_ids.intersection(list_old_ids(shape)):
                rename_shape(database, self._upstream, old_id, shape.id)


def list_upstreams(database: Database) -> list[str]:
    """Return the URL of each upstream for which the ledger has traffic or shapes."""
    statement = "SELECT upstream FROM traffic UNION SELECT upstream FROM shapes ORDER BY 1"
    return [upstream for (upstream,) in database.query(statement)]


def copy_declared(source: Database, target: Database) -> None:
    """Copy the operator's declarations to `target`, for the upstreams that it does not know yet.

    For an upstream that it knows, a declaration may have been taken back since.
    """
    known = list_upstreams(target)
    for upstream, model, fact in source.query("SELECT upstream, model, word FROM words"):
        if upstream not in known:
            ShapesTable(upstream).add_declared(target, model, [fact])


def list_confirmations(
    database: Database, start_us: int = 0, end_us: int = 2**62
) -> list[tuple[Shape, list[int]]]:
    """Return each shape that probes confirmed in this period, also a replaced one, with the times."""
    times: dict[tuple[str, str], list[int]] = {}
    statement = "SELECT upstream, shape_id, at_us FROM confirmations WHERE at_us BETWEEN ? AND ? ORDER BY 3"
    for upstream, shape_id, at_us in database.query(statement, [start_us, end_us]):
        times.setdefault((upstream, shape_id), []).append(at_us)
    shapes = {key: ShapesTable(key[0]).read_shape(database, key[1]) for key in times}
    return [(shape, times[key]) for key, shape in shapes.items() if shape]
