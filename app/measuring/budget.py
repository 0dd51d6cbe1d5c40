"""Keeps one measurement within the budget. Each probe is paid for, and has a row, before it is sent."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from secrets import token_hex
from typing import NamedTuple

from typing_extensions import override

from ..config.fields import BudgetSettings
from ..ledger import spending
from ..ledger.database import Database, LedgerError
from ..ledger.spending import Amount, Spent
from ..ledger.thread import LedgerThread
from ..prices.rates import Rates
from ..proxy.arrival import Arrival
from ..shapes.model import Route
from .costs import bound_probe, count_probe, find_model_rates
from .probe_records import ProbeRecorder
from .probes.prompts import Probe
from .probes.reading import ProbeExchange
from .probes.sender import Hooks, Stopped
from .traffic import read_stated_cost

RENEWAL_SECONDS = 1
RELEASE_PATIENCE_SECONDS = 1


class CutOff(Stopped):
    """The ledger failed, or another replica took the model over. That says nothing of the route."""


class Claim(NamedTuple):
    """What a measurement expects to spend."""

    model: str
    rates: Rates
    amount: Amount
    is_early: bool = False  # its model's traffic has not yet cost as much


def read_limit(settings: BudgetSettings) -> Amount:
    return Amount(settings.measure_budget, round(settings.measure_dollars * 10**6))


def is_within_limit(spent: Spent, limit: Amount, is_early: bool) -> bool:
    """A wildcard route answers any name that a caller makes up. Such names must leave half of the budget."""
    return spent.total.is_within(limit) and (not is_early or (spent.early + spent.early).is_within(limit))


class Budget(Hooks):
    def __init__(
        self,
        ledger: LedgerThread,
        recorder: ProbeRecorder,
        limit: Amount,
        claim: Claim,
        clock: Callable[[], int],
    ) -> None:
        self._ledger, self._recorder, self._limit, self._clock = ledger, recorder, limit, clock
        self._lease = spending.ModelLease(recorder.upstream.url, claim.model, token_hex(8))
        self._rates, self._left, self._is_early = claim.rates, claim.amount, claim.is_early
        self._arrival: Arrival | None = None

    @asynccontextmanager
    async def hold(self) -> AsyncIterator[bool]:
        """Gives whether the model is ours to measure, with enough of the budget to finish."""
        renewing = asyncio.create_task(self._keep_renewing())
        try:
            yield await self._ledger.run(self._take_lease)
        finally:
            renewing.cancel()
            with suppress(LedgerError, TimeoutError):  # then the lease lapses by itself
                async with asyncio.timeout(RELEASE_PATIENCE_SECONDS):
                    await self._ledger.run(spending.end_lease, self._lease)

    @override
    async def allow(self, route: Route, probe: Probe) -> bool:
        self._arrival, opening = self._recorder.begin(route, probe)
        with suppress(LedgerError):
            if not await self._ledger.run(self._reserve, opening.id, bound_probe(probe, self._rates)):
                return False
            if await self._recorder.open_row(opening):
                return True
            await self._ledger.run(self._note, opening.id, Amount())
        raise CutOff("the ledger can't be written")

    @override
    async def record(self, exchange: ProbeExchange) -> None:
        assert self._arrival
        record = self._recorder.end(self._arrival, exchange)
        if record.charges and (
            record.stated_cost or record.charges[0].alias
        ):  # a layer says what an alias is
            model = record.charges[0].model or self._lease.model
            self._rates = find_model_rates(self._lease.upstream, model, read_stated_cost(record))
        cost = count_probe(exchange.probe, record, self._rates)
        self._left -= cost
        with suppress(LedgerError):  # then the larger reservation stands
            await self._recorder.close_row(record)
            await self._ledger.run(self._note, record.id, cost)

    async def _keep_renewing(self) -> None:
        while True:
            await asyncio.sleep(RENEWAL_SECONDS)
            with suppress(LedgerError):
                await self._ledger.run(spending.renew_lease, self._lease, self._left)

    def _take_lease(self, database: Database) -> bool:
        is_ours = spending.take_lease(database, self._lease, self._left, self._is_early)
        return is_ours and self._fits(database, with_claims=True)

    def _reserve(self, database: Database, probe_id: str, amount: Amount) -> bool:
        if not spending.renew_lease(database, self._lease, self._left - amount):
            raise CutOff("another gateway has taken the model over")
        self._note(database, probe_id, amount)
        # Past its own claim, a measurement must also leave the others theirs.
        if self._fits(database, with_claims=not amount.is_within(self._left)):
            return True
        self._note(database, probe_id, Amount())
        return False

    def _note(self, database: Database, probe_id: str, amount: Amount) -> None:
        spending.note_spending(database, probe_id, self._clock(), amount, self._is_early)

    def _fits(self, database: Database, *, with_claims: bool) -> bool:
        spent = spending.sum_spending(database, self._clock(), with_claims=with_claims)
        return is_within_limit(spent, self._limit, self._is_early)
