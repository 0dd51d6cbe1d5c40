"""Keeps this gateway and its ledger in step: traffic and withdrawals go in, and shapes come out.

It runs with or without the key. While the ledger is out of reach, the shapes in force stay as they are.
A withdrawal is written at once, and a gateway that is marking responses looks for those of others more often.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from copy import copy
from functools import partial
from time import monotonic

from ..config.ledger import Location
from ..ledger.database import Database, LedgerError
from ..ledger.serving import open_beside_writer
from ..ledger.shapes import ShapesTable
from ..ledger.thread import LedgerThread
from ..ledger.traffic import RouteTraffic, TrafficTable
from ..measuring.needs import list_gaps
from ..measuring.traffic import TrafficCounter, add_up
from ..records.clock import read_clock
from ..shapes.known import ShapeStatus, StoredShapes
from ..shapes.model import Shape
from ..usage.verdicts import Outcome, Verdict
from .shape_reload import ShapesInForce

ROUND_SECONDS = 0.5
BUSY_ROUND_SECONDS = 0.1
BUSY_SECONDS = 60  # after the last response that met a shape
MARKED_TRAFFIC_SECONDS = 3  # between writes of marked traffic, which can delay a request's commit
FAULT_PAUSE_SECONDS = 10
RECENT_US = 3_600_000_000
SYNC_TIMEOUT_SECONDS = 3  # at the start and at the end

logger = logging.getLogger(__name__)


class ShapeSync:
    def __init__(self, upstream: str, shapes: ShapesInForce, location: Location | None) -> None:
        """Subscribe to the registry's verdicts, and start a thread for the ledger if it has a `location`."""
        self._shapes = shapes
        self._registry = shapes.registry
        self._shapes_table = ShapesTable(upstream)
        self._traffic_table = TrafficTable(upstream)
        self.ledger = LedgerThread(partial(open_beside_writer, location)) if location else None
        self.counter = TrafficCounter()
        self.news = asyncio.Event()  # set when something may need measuring
        self._hurry = asyncio.Event()
        self._recent: list[RouteTraffic] = []
        self._unwritten: list[RouteTraffic] = []
        self._written_at = 0.0
        self._stored = StoredShapes()
        self._shared_withdrawals: set[str] = set()
        self._shared_restorations = 0
        self._is_failing = False
        self._busy_until = self._traffic_due_at = 0.0
        self._registry.on_verdict = self._take_verdict

    def get_file_shapes(self) -> Sequence[Shape]:
        return self._shapes.known.on_file

    def hurry(self) -> None:
        """Sync now, and wake the measuring loop. It is called after a measurement."""
        self._traffic_due_at = 0
        self._hurry.set()
        self.news.set()

    def list_unmarked_routes(self) -> set[str]:
        """Return the routes used in the last hour that no shape covers. Any thread may call it."""
        now_us = read_clock()
        recent = [one for one in self._recent if abs(now_us - one.last_us) <= RECENT_US]
        known = self._shapes.known
        if not self.ledger:  # with no ledger, only the registry knows of withdrawals
            statuses = dict.fromkeys(self._registry.list_withdrawn(), ShapeStatus(withdrawn_us=now_us))
            known = copy(known)
            known.stored = StoredShapes({}, statuses)
        return {repr(gap.traffic.route) for gap in list_gaps(recent, known)}

    @asynccontextmanager
    async def run(self) -> AsyncIterator[None]:
        """Sync with the ledger at the start, in the background until the block ends, and once more then."""
        await self._sync_briefly()  # so that the first request meets the learnt shapes
        task = asyncio.create_task(self._keep_syncing())
        try:
            yield
        finally:
            task.cancel()
            self._written_at = self._traffic_due_at = 0
            await self._sync_briefly()
            if self.ledger:
                self.ledger.close()

    def _take_verdict(self, verdict: Verdict) -> None:
        """Sync more often while responses meet shapes, and at once if one contradicts its shape."""
        now = monotonic()
        if verdict.contradicts_shape or now > self._busy_until:
            self._hurry.set()
        self._busy_until = now + BUSY_SECONDS

    async def _sync_briefly(self) -> None:
        """Sync once, but give up after SYNC_TIMEOUT_SECONDS."""
        with suppress(TimeoutError):
            async with asyncio.timeout(SYNC_TIMEOUT_SECONDS):
                await self._sync()

    async def _keep_syncing(self) -> None:
        """Sync with the ledger in a loop, more often while responses are being marked."""
        while True:
            is_busy = monotonic() < self._busy_until and not self._is_failing
            pause = BUSY_ROUND_SECONDS if is_busy else ROUND_SECONDS
            with suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await self._hurry.wait()
            self._hurry.clear()
            try:
                await self._sync()
            except Exception:  # the withdrawals of other gateways must not stop coming for good
                logger.exception("internal error in sharing shapes with the ledger, which keeps trying")
                await asyncio.sleep(FAULT_PAUSE_SECONDS)

    async def _sync(self) -> None:
        """Exchange shapes and withdrawals with the ledger once, and write the traffic if it is due."""
        # Traffic keeps the slower pace, since each write can make a request's commit wait.
        is_traffic_due = monotonic() >= self._traffic_due_at
        if is_traffic_due:
            self._traffic_due_at = monotonic() + ROUND_SECONDS - BUSY_ROUND_SECONDS
            if traffic := self.counter.drain():
                self._recent = add_up([*self._recent, *traffic])
                self._unwritten = add_up([*self._unwritten, *traffic])
        if not self.ledger:
            return
        try:
            await self._sync_shapes(self.ledger)
            if is_traffic_due:
                await self._write_traffic(self.ledger)
        except LedgerError as error:
            if not self._is_failing:
                logger.warning(
                    "measuring is paused, and the shapes stay as they are, until the ledger works again: %s",
                    error,
                )
            self._is_failing = True
        else:
            self._is_failing = False

    async def _write_traffic(self, ledger: LedgerThread) -> None:
        """Write the counted traffic to the ledger: now if any was unmarked, and else every few seconds."""
        has_unmarked = any(one.kind.outcome is not Outcome.NORMALIZED for one in self._unwritten)
        if has_unmarked or (self._unwritten and monotonic() > self._written_at + MARKED_TRAFFIC_SECONDS):
            await ledger.run(self._traffic_table.add_traffic, self._unwritten)
            self._unwritten = []
            self._written_at = monotonic()
            if has_unmarked:
                self.news.set()

    async def _sync_shapes(self, ledger: LedgerThread) -> None:
        """Write this process's withdrawals and restorations, and put the ledger's shapes in force."""
        restorations = self._shapes.restorations
        if restorations != self._shared_restorations:
            await ledger.run(self._restore)
            self._shared_restorations = restorations
        withdrawn = self._registry.list_withdrawn() - self._shared_withdrawals
        stored = await ledger.run(self._exchange, withdrawn)
        self._shared_withdrawals |= withdrawn
        if stored is not self._stored:
            await self._shapes.take_learnt(stored)
            self._end_suspensions(stored)
            self.news.set()

    def _end_suspensions(self, stored: StoredShapes) -> None:
        """Put back in use the shapes that the ledger shows as confirmed again or no longer withdrawn."""
        for shape_id, status in stored.statuses.items():
            if status.confirmed_us != self._stored.statuses.get(shape_id, ShapeStatus()).confirmed_us:
                self._registry.end_suspicion(shape_id)
        shared = {shape_id for shape_id, status in stored.statuses.items() if status.withdrawn_us}
        for shape_id in self._shared_withdrawals - shared:
            self._registry.end_withdrawal(shape_id)
        self._stored = stored
        self._shared_withdrawals = shared

    def _exchange(self, database: Database, withdrawn: set[str]) -> StoredShapes:
        """Write these withdrawals to the ledger, and return the shapes that it stores."""
        for shape_id in withdrawn:
            self._shapes_table.withdraw(database, shape_id, read_clock())
        return self._shapes_table.read(database, self.get_file_shapes())

    def _restore(self, database: Database) -> None:
        """End all withdrawals in the ledger, and clear the waits after failed measurements."""
        self._shapes_table.end_withdrawals(database)
        self._traffic_table.drop_backoffs(database, self._traffic_table.read_backoffs(database))
