"""The one way to measure. `measure`, `measure --missing` and `serve` differ only in claims and stores."""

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
from .budget import Budget, Claim, Revealed
from .clock import read_steady_clock
from .probe_records import ProbeRecorder
from .probes.driver import Job, Measurement, run_job
from .probes.sender import ProbeProgress, ProbeSender


class Store(Protocol):
    """Where one measurement's shapes come from, and where they go."""

    async def prepare_job(self) -> Job | None:
        """It is asked under the model's lease. None if another gateway has just done the work."""

    async def save(self, measurement: Measurement, revealed: Revealed) -> None: ...


@dataclass(frozen=True)
class Measurer:
    client: httpx.AsyncClient
    recorder: ProbeRecorder
    ledger: LedgerThread  # where the budget is kept
    limit: Amount
    progress: ProbeProgress = field(default_factory=ProbeProgress)
    clock: Callable[[], int] = read_steady_clock

    async def measure(self, claim: Claim, store: Store) -> Measurement | None:
        """None if the claim does not fit, or the model is another's. Raises LedgerError."""
        budget = Budget(self.ledger, self.recorder, self.limit, claim, self.clock)
        async with budget.hold() as is_ours:
            if not is_ours or not (job := await store.prepare_job()):
                return None
            url, headers = self.recorder.upstream.url, self.recorder.headers
            measurement = await run_job(ProbeSender(self.client, url, headers, budget, self.progress), job)
            await store.save(measurement, budget.revealed)
        return measurement

    async def measure_all(self, work: Sequence[tuple[Claim, Store]], *, at_once: int) -> None:
        """Each store has its result as soon as it is done, so a cancellation loses only those under way."""
        slots = asyncio.Semaphore(at_once)

        async def measure(claim: Claim, store: Store) -> None:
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
    """For a command, which has no gateway to write its probes' rows."""

    async def store(record: Record) -> bool:
        await ledger.run(store_records, [record])
        return True

    transport = UpstreamTransport(url)
    recorder = ProbeRecorder(Upstream(f"{url}/v1", transport, Registry(Catalog(None))), headers, store, store)
    async with httpx.AsyncClient(transport=transport, trust_env=False) as client:
        yield Measurer(client, recorder, ledger, limit, progress or ProbeProgress())
