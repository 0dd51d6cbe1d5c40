"""Measures in the background of a gateway that has UGW_MEASURE_KEY, and logs each result."""

import asyncio
import logging
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress

from ..config.printable import make_printable
from ..ledger.database import Database, LedgerError
from ..ledger.spending import Amount, sum_spending
from .backoff import compute_wait_us
from .budget import CostsMoreThanClaimed
from .ledger_store import LedgerStore, MeasuringTables
from .measurer import Measurer
from .notices import describe_measurement, describe_wait
from .probes.driver import Measurement
from .probes.sender import KeyRefused
from .queue import QueueEntry, Wait, build_queue

AT_ONCE = 4
ROUND_SECONDS = 3
PAUSE_SECONDS = 0.2  # between two rounds, however much is happening
LONGEST_PAUSE_US = 900_000_000
ERROR_NOTICES = {"key": 1, "other": 100}  # the most that one process logs of each kind

logger = logging.getLogger(__name__)


class MeasuringLoop:
    """Keeps starting the measurements at the front of the queue, a few at a time."""

    def __init__(
        self,
        measurer: Measurer,
        tables: MeasuringTables,
        may_measure: Callable[[], bool] = lambda: True,
        on_measured: Callable[[], None] = lambda: None,
    ) -> None:
        self._measurer = measurer
        self._tables = tables
        self._may_measure = may_measure
        self._on_measured = on_measured
        self.under_way: dict[str, asyncio.Task[Measurement | None]] = {}  # by model
        self._key_refusals = self._paused_until_us = 0
        self._waits_told: set[Wait] = set()
        self._error_notices = Counter[str]()
        # For the metrics.
        self.spent = Amount()
        self.measurements = 0
        self.failures = 0

    @asynccontextmanager
    async def run(self, news: asyncio.Event) -> AsyncIterator[None]:
        """Run the loop while the context lasts. Set `news` to wake it when something may need measuring."""
        async with self._measurer.client:
            loop = asyncio.create_task(self._keep_going(news))
            try:
                yield
            finally:
                tasks = [loop, *self.under_way.values()]
                for task in tasks:
                    task.cancel()
                await asyncio.wait(tasks)

    async def start_round(self) -> None:
        """Start each queued measurement that need not wait, at most one for each model."""
        busy_models = set(self.under_way)
        queue = await self._measurer.ledger.run(self._read_queue)
        for entry in queue:
            # Models with little traffic may not take the last slot, which stays free for a busy one.
            has_place = len(self.under_way) < AT_ONCE - entry.claim.is_early
            if not entry.wait and has_place and entry.claim.model not in {*busy_models, *self.under_way}:
                store = LedgerStore(self._measurer.ledger, self._tables, entry)
                self.under_way[entry.claim.model] = asyncio.create_task(self._measure(entry, store))
        if not self.under_way:
            self._tell_of_waits(queue)

    async def _keep_going(self, news: asyncio.Event) -> None:
        """Start a round every few seconds, or sooner when `news` is set, until cancelled."""
        while True:
            news.clear()
            with self._outlast_failures():
                await self.start_round()
            await asyncio.sleep(PAUSE_SECONDS)
            with suppress(TimeoutError):
                async with asyncio.timeout(ROUND_SECONDS):
                    await news.wait()

    def _read_queue(self, database: Database) -> list[QueueEntry]:
        """Return the queue, or an empty one while measuring is paused or not allowed. Also update `spent`."""
        demand = self._tables.read_demand(database)
        self.spent = sum_spending(database, self._tables.budget_clock()).total
        if self._is_paused() or not self._may_measure():
            return []
        return build_queue(demand, self._measurer.limit)

    def _is_paused(self) -> bool:
        """Return whether a pause is running. One that ends too far ahead came from a wrong clock."""
        return 0 < self._paused_until_us - self._tables.clock() <= LONGEST_PAUSE_US

    async def _measure(self, entry: QueueEntry, store: LedgerStore) -> Measurement | None:
        """Measure one queue entry, log what came of it, and free its slot. Errors are not raised."""
        measurement = None
        with self._outlast_failures():
            if measurement := await self._measurer.measure(entry.claim, store):
                self._report(measurement, store)
        del self.under_way[entry.claim.model]
        self._on_measured()
        return measurement

    @contextmanager
    def _outlast_failures(self) -> Iterator[None]:
        """Swallow the block's errors. After any but a ledger's, log it and pause measuring."""
        try:
            yield
        except LedgerError:
            pass  # the gateway has logged it, and a later round finds the route again
        except Exception:
            # Without a pause, a fault of ours would be repeated until the budget is spent.
            self._paused_until_us = self._tables.clock() + LONGEST_PAUSE_US
            logger.exception("measuring failed, and pauses for 15 minutes; please report this error")

    def _report(self, measurement: Measurement, store: LedgerStore) -> None:
        """Count a finished measurement for the metrics, log its notices, and pause if the key was refused."""
        if isinstance(measurement.stopped_by, CostsMoreThanClaimed) and not (
            store.changes or measurement.findings
        ):
            return  # if the route now waits, the next round says so
        self.measurements += 1
        self.failures += measurement.has_failed
        if measurement.has_bad_key:
            self._pause_for_key(measurement)
            return
        if measurement.findings or any(result.samples for result in measurement.results):
            self._key_refusals = 0
        if store.is_news and store.backoff and store.backoff.cause == "error":
            # Errors cost no tokens, so nothing else bounds their notices. A refused key gets only one.
            kind = "key" if isinstance(measurement.stopped_by, KeyRefused) else "other"
            self._error_notices[kind] += 1
            store.is_news = self._error_notices[kind] <= ERROR_NOTICES[kind]
        for notice in describe_measurement(measurement, store):
            _tell(notice)

    def _pause_for_key(self, measurement: Measurement) -> None:
        """Pause measuring after a refused key, for longer each time. Only the first refusal is logged."""
        if not self._key_refusals:
            _tell(
                f"nothing can be measured until UGW_MEASURE_KEY holds a valid key: {measurement.stopped_by}"
            )
        if not self._is_paused():
            self._key_refusals += 1
            wait_us = min(compute_wait_us(self._key_refusals), LONGEST_PAUSE_US)
            self._paused_until_us = self._tables.clock() + wait_us

    def _tell_of_waits(self, queue: list[QueueEntry]) -> None:
        """Log that routes wait for traffic or for budget: once for each cause, for as long as it lasts."""
        firsts: dict[Wait, QueueEntry] = {}
        for entry in queue:
            if entry.wait is Wait.TRAFFIC or entry.wait is Wait.BUDGET:
                firsts.setdefault(entry.wait, entry)
        for wait in firsts.keys() - self._waits_told:
            entry = firsts[wait]
            _tell(f"{entry.need.route} {describe_wait(entry)}. `usage-gateway shapes` lists all that wait")
        self._waits_told = set(firsts)


def _tell(notice: str) -> None:
    """Log a notice for the operator, with control characters escaped."""
    logger.warning("%s", make_printable(notice))
