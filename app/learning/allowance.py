"""One attempt's lease and its part of the budget. A probe is paid for and has a row before it goes."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from secrets import token_hex

from typing_extensions import override

from ..ledger import spending
from ..ledger.database import Database, LedgerError
from ..ledger.errands import Errands
from ..measure.probes import ON_CHAT, Probe
from ..measure.reading import Exchange
from ..measure.sender import Hooks
from ..proxy.arrival import Arrival
from ..shapes.model import Route
from ..telemetry.record import Record
from ..usage.buckets import has_prompt, keep_counts
from ..usage.charges import Certainty
from . import budget
from .needs import Need
from .notebook import Notebook
from .probe_records import ProbeRecorder

RENEWAL_SECONDS = 1
RELEASE_PATIENCE_SECONDS = 1


@dataclass(frozen=True)
class Books:
    """Where probes are accounted for."""

    errands: Errands
    notebook: Notebook
    limit: int
    recorder: ProbeRecorder
    open_row: Callable[[Record], Awaitable[bool]]  # says whether the row is committed
    close_row: Callable[[Record], Awaitable[object]]


class Allowance(Hooks):
    def __init__(self, books: Books, need: Need) -> None:
        self._books, self._clock = books, books.notebook.clock
        self._lease = spending.Lease(books.notebook.upstream, need.route.model, token_hex(8))
        self._tier, self._cost = budget.choose_tier(need), budget.estimate_need(need)
        self._claim = self._cost  # what is left of it
        self._arrival: Arrival | None = None
        self.was_cut_off = False  # by the ledger or by another replica, and through no fault of the route

    @asynccontextmanager
    async def hold(self) -> AsyncIterator[bool]:
        """Gives whether the model is ours to measure, with enough of the budget to finish."""
        renewing = asyncio.create_task(self._keep_renewing())
        try:
            yield await self._books.errands.run(self._take)
        finally:
            renewing.cancel()
            with suppress(LedgerError, TimeoutError):  # then the lease lapses by itself
                async with asyncio.timeout(RELEASE_PATIENCE_SECONDS):
                    await self._books.errands.run(spending.end_lease, self._lease)

    @override
    async def allow(self, route: Route, probe: Probe) -> bool:
        books = self._books
        self._arrival, opening = books.recorder.begin(route, probe)
        try:
            if not await books.errands.run(self._reserve, opening.id, budget.bound_tokens(probe)):
                return False
            if await books.open_row(opening):
                return True
            await books.errands.run(self._correct, opening.id, 0)
        except LedgerError:
            pass
        self.was_cut_off = True
        return False

    @override
    async def record(self, exchange: Exchange) -> None:
        assert self._arrival
        record = self._books.recorder.end(self._arrival, exchange)
        tokens, counts = budget.bound_tokens(exchange.probe), keep_counts(record.upstream_usage)
        if record.certainty is Certainty.FREE:
            tokens = 0
        elif exchange.probe.name in ON_CHAT:
            tokens = counts.get("prompt_tokens") or tokens
        elif has_prompt(counts):
            tokens = budget.count_tokens(exchange.probe, counts)
        self._claim = max(self._claim - tokens, 0)
        with suppress(LedgerError):  # then the larger reservation stands
            await self._books.close_row(record)
            await self._books.errands.run(self._correct, record.id, tokens)

    async def _keep_renewing(self) -> None:
        while True:
            await asyncio.sleep(RENEWAL_SECONDS)
            with suppress(LedgerError):
                await self._books.errands.run(spending.renew_lease, self._lease, self._claim)

    def _take(self, database: Database) -> bool:
        return spending.take_lease(database, self._lease, self._tier, self._claim) and self._fits(database)

    def _reserve(self, database: Database, probe_id: str, tokens: int) -> bool:
        if not spending.renew_lease(database, self._lease, max(self._claim - tokens, 0)):
            self.was_cut_off = True
            return False
        self._correct(database, probe_id, tokens)
        spent = spending.sum_spending(database, self._clock(), with_claims=False)
        # Past its estimate, a measurement may take only what a new one could.
        if spent.total() <= self._books.limit and (tokens <= self._claim or self._fits(database)):
            return True
        self._correct(database, probe_id, 0)
        return False

    def _correct(self, database: Database, probe_id: str, tokens: int) -> None:
        spending.note_spending(database, probe_id, self._clock(), self._tier, tokens)

    def _fits(self, database: Database) -> bool:
        spent = spending.sum_spending(database, self._clock(), with_claims=True)
        return budget.fits(spent, self._tier, self._cost, self._books.limit)
