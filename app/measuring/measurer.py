"""Runs measurements. `measure`, `measure --missing` and `serve` differ only in their claims and stores."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Protocol

import httpx

from ..ledger.records import store_records
from ..ledger.spending import Amount
from ..ledger.thread import LedgerThread
from ..proxy.upstream import Upstream
from ..records.record import Record
from ..shapes.catalog import Catalog
from ..shapes.registry import Registry
from ..wire.transport import UpstreamTransport
from .budget import Claim, ProbeBudget, Revealed
from .clock import read_steady_clock
from .probe_records import ProbeRecorder
from .probes.driver import Job, Measurement, run_job
from .probes.sender import ProbeProgress, ProbeSender


class MeasurementStore(Protocol):
    """Where one measurement's shapes come from, and where they go."""

    async def prepare_job(self) -> Job | None:
        """Return what to measure, or None if another gateway has just done it. The lease is held."""

    async def save(self, measurement: Measurement, revealed: Revealed) -> None:
        """Keep the measurement, and what its probes showed about their cost."""


@dataclass(frozen=True)
class Measurer:
    client: httpx.AsyncClient
    recorder: ProbeRecorder
    ledger: LedgerThread  # where the budget is kept
    limit: Amount
    progress: ProbeProgress = field(default_factory=ProbeProgress)
    clock: Callable[[], int] = read_steady_clock

    async def measure(self, claim: Claim, store: MeasurementStore) -> Measurement | None:
        """Measure the store's job within the budget, save the result there, and return it.

        Return None if the claim does not fit, another gateway has the model, or nothing is left to do. Raise
        LedgerError if the ledger fails.
        """
        budget = ProbeBudget(self.ledger, self.recorder, self.limit, claim, self.clock)
        async with budget.hold() as is_ours:
            if not is_ours:
                return None
            job = await store.prepare_job()
            if not job:
                return None
            url = self.recorder.upstream.url
            headers = self.recorder.headers
            measurement = await run_job(ProbeSender(self.client, url, headers, budget, self.progress), job)
            await store.save(measurement, budget.revealed)
        return measurement

    async def measure_all(self, work: Sequence[tuple[Claim, MeasurementStore]], *, at_once: int) -> None:
        """Run each measurement, `at_once` at a time. A cancellation loses only those under way."""
        slots = asyncio.Semaphore(at_once)

        async def measure(claim: Claim, store: MeasurementStore) -> None:
            async with slots:
                await self.measure(claim, store)

        async with asyncio.TaskGroup() as tasks:
            for claim, store in work:
                tasks.create_task(measure(claim, store))


@asynccontextmanager
async def open_measurer(
    url: str,
    headers: dict[str, str],
    ledger: LedgerThread,
    limit: Amount,
    progress: ProbeProgress | None = None,
) -> AsyncIterator[Measurer]:
    """Yield a Measurer for a command: it has its own HTTP client, and stores its probes' records itself."""

    async def store(record: Record) -> bool:
        await ledger.run(store_records, [record])
        return True

    transport = UpstreamTransport(url)
    recorder = ProbeRecorder(Upstream(f"{url}/v1", transport, Registry(Catalog(None))), headers, store, store)
    async with httpx.AsyncClient(transport=transport, trust_env=False) as client:
        yield Measurer(client, recorder, ledger, limit, progress or ProbeProgress())
