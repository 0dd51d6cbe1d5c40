"""All that measuring reads from the ledger and writes to it."""

import asyncio
from collections.abc import Callable, Sequence
from operator import attrgetter

from msgspec import structs

from ..ledger import spending
from ..ledger.database import Database, LedgerError
from ..ledger.shapes import ShapesTable, list_confirmations
from ..ledger.thread import LedgerThread
from ..ledger.traffic import Backoff, TrafficTable
from ..records.clock import DAY_US, read_clock
from ..shapes.known import KnownShapes, StoredShapes
from ..shapes.model import Shape
from .backoff import decide_backoff
from .budget import CutOff, Revealed
from .changes import ShapeChange, apply_results
from .clock import read_steady_clock
from .needs import Need, list_gaps, list_needs
from .probes.answers import get_deployment
from .probes.check import Finding
from .probes.driver import Job, Measurement
from .probes.fit import Declaration
from .probes.results import RouteResult
from .queue import Demand, QueueEntry, is_check

SAVING_TRIES = 60
SAVING_PAUSE_SECONDS = 1


class MeasuringTables:
    """The ledger's shapes, traffic and backoffs for one upstream."""

    def __init__(
        self,
        upstream: str,
        get_file_shapes: Callable[[], Sequence[Shape]],
        clock: Callable[[], int] = read_clock,
        memory_us: int = DAY_US,
        budget_clock: Callable[[], int] = read_steady_clock,
    ) -> None:
        """Use this upstream's rows. Traffic that is older than `memory_us` causes no probes."""
        self.upstream = upstream
        self.clock = clock
        self.budget_clock = budget_clock
        self.shapes = ShapesTable(upstream)
        self.traffic = TrafficTable(upstream, clock)
        self._get_file_shapes = get_file_shapes
        self._memory_us = memory_us
        self._known = KnownShapes(upstream, (), StoredShapes())

    def read_known(self, database: Database) -> KnownShapes:
        """Return the shapes of the file and of the ledger, joined."""
        on_file = self._get_file_shapes()
        if (stored := self.shapes.read(database, on_file)) is not self._known.stored:
            self._known = KnownShapes(self.upstream, on_file, stored)
        return self._known

    def read_demand(self, database: Database) -> Demand:
        """Return all that the queue is built from: needs, traffic, backoffs, leases and spending."""
        now_us = self.clock()
        traffic = self.traffic.read_traffic(database)
        recent = [one for one in traffic if one.last_us >= now_us - self._memory_us]
        return Demand(
            self.upstream,
            now_us,
            list_needs(recent, self.read_known(database), now_us),
            recent,
            {one.route.model: one.stated for one in sorted(traffic, key=attrgetter("last_us")) if one.stated},
            self.traffic.read_backoffs(database),
            spending.list_leased_models(database, self.upstream),
            spending.sum_spending(database, self.budget_clock(), with_claims=True),
        )

    def declare(self, database: Database, model: str, declared: Declaration) -> None:
        """Store what the operator says of a model's cache, and let its routes be measured again at once."""
        self.shapes.add_declared(database, model, declared.list_given())
        self._drop_backoffs(database, model)

    def take_declaration_back(self, database: Database, model: str) -> None:
        """Delete what the operator said of a model, and retire the shapes that relied on it."""
        for shape in self.read_known(database).list_shapes(model):
            if "unseen" in shape.treatment:
                self.shapes.retire(database, shape.id)
        # The shapes that were replaced earlier rested on it too, and would go on settling records.
        for shape, _ in list_confirmations(database):
            if (shape.upstream, shape.model) == (self.upstream, model) and "unseen" in shape.treatment:
                self.shapes.drop_confirmations(database, shape.id)
        self.shapes.drop_declared(database, model)
        self._drop_backoffs(database, model)

    def note_check(self, database: Database, shape: Shape, finding: Finding) -> None:
        """Store a daily check's finding: confirm the shape, withdraw it, or only note the time."""
        now_us = self.clock()
        if finding.status == "same":
            # A response may have contradicted the shape meanwhile, and that withdrawal stands.
            self.shapes.add_confirmations(database, shape, [now_us], confirmed_us=now_us, checked_us=now_us)
        elif finding.status == "differs":
            # It stays due, so that it is checked again at once if SIGHUP restores it.
            self.shapes.withdraw(database, shape.id, now_us)
            self.traffic.drop_backoffs(database, [shape.route])
        else:
            self.shapes.note_check(database, shape.id, now_us)

    def _drop_backoffs(self, database: Database, model: str) -> None:
        routes = [route for route in self.traffic.read_backoffs(database) if route.model == model]
        self.traffic.drop_backoffs(database, routes)


class LedgerStore:
    """Prepares and saves the measurement of one queue entry, and afterwards holds what came of it."""

    def __init__(self, ledger: LedgerThread, tables: MeasuringTables, entry: QueueEntry) -> None:
        self.ledger = ledger
        self.tables = tables
        self.need = entry.need
        self._seen_backoff = entry.backoff
        self.changes: Sequence[ShapeChange] = ()
        self.backoff: Backoff | None = None
        self.is_news = False  # the backoff has another reason than the one before

    async def prepare_job(self) -> Job | None:
        return await self.ledger.run(self._prepare_job)

    async def save(self, measurement: Measurement, revealed: Revealed) -> None:
        """Store the measurement in the ledger. Retry for a minute if that fails, since it was paid for."""
        for _ in range(SAVING_TRIES):
            try:
                return await self.ledger.run(self._save, measurement, revealed)
            except LedgerError:
                await asyncio.sleep(SAVING_PAUSE_SECONDS)
        await self.ledger.run(self._save, measurement, revealed)

    def _prepare_job(self, database: Database) -> Job | None:
        """Return the job for the route as the ledger now stands, or None if it is no longer needed.

        For a full measurement it also updates `need`, and stores the declarations that the file's shapes
        imply.
        """
        tables = self.tables
        route = self.need.route
        demand = tables.read_demand(database)
        fresh = next((one for one in demand.needs if one.route == route), Need(route))
        was_tried = demand.backoffs.get(route) not in (None, self._seen_backoff)
        still_needed = fresh.gaps if self.need.gaps else fresh.due
        if was_tried or not still_needed:
            return None
        if is_check(self.need):
            checks = [shape for shape in self.need.due if shape in fresh.due]
            return Job([route], checks=checks) if checks else None
        self.need = fresh
        known = tables.read_known(database)
        shapes = known.list_shapes(route.model)
        declared = Declaration(**dict.fromkeys(tables.shapes.read_declared(database, route.model), True))
        declared = declared.add_earlier(shape for shape in shapes if shape in known.on_file)
        # A declaration that only a file's shape implies would be lost with that shape, so store it.
        tables.shapes.add_declared(database, route.model, declared.list_given())
        in_traffic = sorted({signature.pins for signature in fresh.signatures})
        return Job([route], shapes, declared, in_traffic, is_for_ledger=True)

    def _save(self, database: Database, measurement: Measurement, revealed: Revealed) -> None:
        """Store what a measurement showed: its stated cost, findings, shapes and backoff."""
        if revealed.stated:
            self.tables.traffic.note_stated(database, self.need.route, revealed.stated)
        for shape, finding in measurement.findings:
            self.tables.note_check(database, shape, finding)
        # A bad key or a lost ledger says nothing about the route, and a restart may fix it.
        if measurement.results and not (
            measurement.has_bad_key or isinstance(measurement.stopped_by, CutOff)
        ):
            self._save_shapes(database, measurement.results)
            self._save_backoff(database, measurement, len(revealed.deployments))

    def _save_shapes(self, database: Database, results: Sequence[RouteResult]) -> None:
        """Retire the shapes that the results disprove or replace, and confirm those that they measured."""
        tables = self.tables
        now_us = self.tables.clock()
        old = {
            key: one
            for key, one in tables.read_known(database).shapes.items()
            if one.route == self.need.route
        }
        update = apply_results(list(old.values()), tables.upstream, results)
        kept = {shape.id: shape for shape in update.shapes}
        measured = {result.deployment for result in results if result.shape}
        # Disproved shapes go first. If the gateway is killed in between, responses only pass unmarked.
        for shape_id in old.keys() - kept.keys():
            tables.shapes.retire(database, shape_id)
        for shape_id, shape in kept.items():
            if get_deployment(shape) in measured and shape not in update.idle:
                tables.shapes.confirm(database, shape, now_us, is_new=shape_id not in old)
        for shape in self.need.due:
            if shape in update.idle:
                tables.shapes.note_check(database, shape.id, now_us)
        self.changes = [change for change in update.changes if change.kind != "unconfirmed"]

    def _save_backoff(self, database: Database, measurement: Measurement, deployments: int) -> None:
        """Clear the route's backoff if new shapes closed all its gaps, and otherwise store a new one."""
        tables = self.tables
        need = self.need
        # Gaps that opened meanwhile are not among these, and get a try of their own.
        left = list_gaps([gap.traffic for gap in need.gaps], tables.read_known(database))
        if self.changes and not left and not measurement.has_failed:
            tables.traffic.drop_backoffs(database, [need.route])
            return
        earlier = tables.traffic.read_backoffs(database).get(need.route)
        continued = None if self.changes else earlier  # a change starts the count of tries again
        new = decide_backoff(need, measurement, left, continued, tables.clock())
        self.backoff = new = structs.replace(new, deployments=deployments)
        tables.traffic.put_backoff(database, need.route, new)
        self.is_news = not (
            earlier and earlier.cause == new.cause and (new.cause == "error" or earlier.why == new.why)
        )
