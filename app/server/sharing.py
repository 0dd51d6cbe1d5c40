"""Keeps this gateway and its ledger in step: traffic and withdrawals go in, and shapes come out.

It runs with or without the key. While the ledger is out of reach, the shapes in force stay as they are.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from copy import copy
from time import monotonic

from ..config.ledger import Location
from ..learning.knowledge import read_clock
from ..learning.needs import list_gaps
from ..learning.traffic import TrafficCounter, add_up
from ..ledger.database import Database, LedgerError
from ..ledger.errands import Errands
from ..ledger.learnt import Learnt, ShapeStore, Standing
from ..ledger.routes import RouteStore, Traffic
from ..shapes.model import Shape
from .reloading import ShapesInForce

ROUND_SECONDS = 0.5
MARKED_TRAFFIC_SECONDS = 3  # it is in no hurry, and each write can make a request's commit wait
FAULT_PAUSE_SECONDS = 10
RECENT_US = 3_600_000_000
PATIENCE_SECONDS = 3  # at the start and at the end

logger = logging.getLogger(__name__)


class Sharing:
    def __init__(self, upstream: str, shapes: ShapesInForce, location: Location | None) -> None:
        self._shapes, self._registry = shapes, shapes.registry
        self._shape_store, self._route_store = ShapeStore(upstream), RouteStore(upstream)
        self.errands = Errands(location) if location else None
        self.counter = TrafficCounter()
        self.news = asyncio.Event()  # set when something may need measuring
        self._hurry = asyncio.Event()
        self._recent: list[Traffic] = []
        self._unwritten: list[Traffic] = []
        self._written_at = 0.0
        self._learnt = Learnt()
        self._shared_withdrawals: set[str] = set()
        self._shared_restorations = 0
        self._is_failing = False

    def get_file_shapes(self) -> Sequence[Shape]:
        return self._shapes.knowledge.on_file

    def hurry(self) -> None:
        self._hurry.set()

    def count_unmarked_routes(self) -> int:
        """Any thread may ask."""
        since_us = read_clock() - RECENT_US
        recent = [one for one in self._recent if one.last_us >= since_us]
        knowledge = self._shapes.knowledge
        if not self.errands:  # with no ledger, only the registry knows of withdrawals
            standings = dict.fromkeys(self._registry.list_withdrawn(), Standing(withdrawn_us=since_us))
            knowledge = copy(knowledge)
            knowledge.learnt = Learnt({}, standings)
        return len({gap.traffic.route for gap in list_gaps(recent, knowledge)})

    @asynccontextmanager
    async def run(self) -> AsyncIterator[None]:
        await self._share_briefly()  # so that the first request meets the learnt shapes
        task = asyncio.create_task(self._keep_sharing())
        try:
            yield
        finally:
            task.cancel()
            self._written_at = 0
            await self._share_briefly()
            if self.errands:
                self.errands.close()

    async def _share_briefly(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(PATIENCE_SECONDS):
                await self._share()

    async def _keep_sharing(self) -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(ROUND_SECONDS):
                    await self._hurry.wait()
            self._hurry.clear()
            try:
                await self._share()
            except Exception:  # the withdrawals of other gateways must not stop coming for good
                logger.exception("sharing with the ledger failed")
                await asyncio.sleep(FAULT_PAUSE_SECONDS)

    async def _share(self) -> None:
        if traffic := self.counter.drain():
            self._recent = add_up([*self._recent, *traffic])
            self._unwritten = add_up([*self._unwritten, *traffic])
        if not self.errands:
            return
        try:
            await self._share_shapes(self.errands)
            await self._write_traffic(self.errands)
        except LedgerError as error:
            if not self._is_failing:
                logger.warning("the shapes stay as they are, and nothing is measured, for now: %s", error)
            self._is_failing = True
        else:
            self._is_failing = False

    async def _write_traffic(self, errands: Errands) -> None:
        has_unmarked = any(not one.kind.shape_name for one in self._unwritten)
        if has_unmarked or (self._unwritten and monotonic() > self._written_at + MARKED_TRAFFIC_SECONDS):
            await errands.run(self._route_store.add_traffic, self._unwritten)
            self._unwritten, self._written_at = [], monotonic()
            if has_unmarked:
                self.news.set()

    async def _share_shapes(self, errands: Errands) -> None:
        restorations = self._shapes.restorations
        if restorations != self._shared_restorations:
            await errands.run(self._restore)
            self._shared_restorations = restorations
        withdrawn = self._registry.list_withdrawn() - self._shared_withdrawals
        learnt = await errands.run(self._exchange, withdrawn)
        self._shared_withdrawals |= withdrawn
        if learnt is not self._learnt:
            await self._shapes.take_learnt(learnt)
            self._end_suspensions(learnt)
            self.news.set()

    def _end_suspensions(self, learnt: Learnt) -> None:
        for shape_id, standing in learnt.standings.items():
            if standing.confirmed_us != self._learnt.standings.get(shape_id, Standing()).confirmed_us:
                self._registry.end_suspicion(shape_id)
        shared = {shape_id for shape_id, standing in learnt.standings.items() if standing.withdrawn_us}
        for shape_id in self._shared_withdrawals - shared:
            self._registry.end_withdrawal(shape_id)
        self._learnt, self._shared_withdrawals = learnt, shared

    def _exchange(self, database: Database, withdrawn: set[str]) -> Learnt:
        for shape_id in withdrawn:
            self._shape_store.withdraw(database, shape_id, read_clock())
        return self._shape_store.read(database)

    def _restore(self, database: Database) -> None:
        self._shape_store.end_withdrawals(database)
        self._route_store.drop_holds(database, self._route_store.read_holds(database))
