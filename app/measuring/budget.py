"""Keeps one measurement within the budget. Each probe's cost is reserved, and its row opened, beforehand."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from secrets import token_hex
from typing import NamedTuple

from typing_extensions import override

from ..config.fields import BudgetSettings
from ..ledger import spending
from ..ledger.database import Database, LedgerError
from ..ledger.spending import Amount, Spent
from ..ledger.thread import LedgerThread
from ..ledger.traffic import StatedCost
from ..prices.rates import Rates
from ..proxy.arrival import Arrival
from ..records.record import Record
from ..shapes.model import Route
from .costs import bills_no_writes, bound_probe, count_probe, find_model_rates
from .probe_records import ProbeRecorder
from .probes.prompts import Probe
from .probes.reading import ProbeExchange
from .probes.sender import Hooks, Stopped
from .traffic import read_stated_cost

EARLY_SHARE = 0.5
GROUP_SHARE = 0.8
RENEWAL_SECONDS = 1
RELEASE_TIMEOUT_SECONDS = 1


class CutOff(Stopped):
    """Measuring stopped because the ledger failed, or another replica took the model over.

    That says nothing about the route.
    """


class CostsMoreThanClaimed(Stopped):
    """Probes showed a higher price or a larger group than was claimed, so the queue decides anew."""


class Claim(NamedTuple):
    """What a measurement expects to spend."""

    model: str
    rates: Rates
    amount: Amount
    is_early: bool = False  # the model's traffic has so far cost less than this measurement will
    deployments: int = 1
    # Works the amount out again for other rates and deployments. None if an operator asked to measure.
    estimate: Callable[[Rates, int], Amount] | None = None
    ceiling_microdollars: int = 0  # at a higher estimate, the queue would have decided otherwise


@dataclass
class Revealed:
    """What probes have shown of their own cost."""

    stated: StatedCost | None = None  # by the dearest deployment, for a `price` probe
    deployments: set[str] = field(default_factory=set)


def read_limit(settings: BudgetSettings) -> Amount:
    """Return the 24-hour limit that --measure-budget and --measure-dollars set."""
    return Amount(settings.measure_budget, round(settings.measure_dollars * 10**6))


def is_within_limit(spent: Spent, limit: Amount, claim: Claim) -> bool:
    """Return whether `spent` stays inside the share of the limit that this claim may use."""
    # A wildcard route answers any name that a caller makes up. Such names must leave half of the budget.
    if claim.is_early and not spent.early.is_within(limit * EARLY_SHARE):
        return False
    # The routes of one large group could take all of it.
    if claim.estimate and claim.deployments > 1:
        return spent.total.is_within(limit * GROUP_SHARE)
    return spent.total.is_within(limit)


class ProbeBudget(Hooks):
    """Holds one model's lease, and reserves, records and counts the cost of each of its probes."""

    def __init__(
        self,
        ledger: LedgerThread,
        recorder: ProbeRecorder,
        limit: Amount,
        claim: Claim,
        clock: Callable[[], int],
    ) -> None:
        self._ledger = ledger
        self._recorder = recorder
        self._limit = limit
        self._clock = clock
        self._lease = spending.ModelLease(recorder.upstream.url, claim.model, token_hex(8))
        self._claim = claim
        self._rates = claim.rates
        self._left = claim.amount
        self.revealed = Revealed()
        self._has_price = False
        self._arrival: Arrival | None = None
        self._writes_are_free: set[bool] = set()  # by the answers so far

    @asynccontextmanager
    async def hold(self) -> AsyncIterator[bool]:
        """Hold the model's lease for the block. Yield whether we got it, with enough budget to finish."""
        renewing = asyncio.create_task(self._keep_renewing())
        try:
            yield await self._ledger.run(self._take_lease)
        finally:
            renewing.cancel()
            with suppress(LedgerError, TimeoutError):  # then the lease lapses by itself
                async with asyncio.timeout(RELEASE_TIMEOUT_SECONDS):
                    await self._ledger.run(spending.end_lease, self._lease)

    @override
    async def allow(self, route: Route, probe: Probe) -> bool:
        """Reserve the probe's cost and open its row. Return False if the budget has no room for it.

        Raise CutOff if the ledger fails, and CostsMoreThanClaimed if the estimate has grown too far.
        """
        self._arrival = self._recorder.begin(route, probe)
        opening = self._arrival.record
        with suppress(LedgerError):
            await self._raise_claim()
            if not await self._ledger.run(self._reserve, opening.id, bound_probe(probe, self._rates)):
                return False
            if await self._recorder.open_row(opening):
                return True
            await self._ledger.run(self._note, opening.id, Amount())
        raise CutOff("the ledger can't be written")

    @override
    async def record(self, exchange: ProbeExchange) -> None:
        """Store the probe's record, and replace its reservation with what it really cost.

        It also notes what the answer shows of the model's rates, deployments and cache writes.
        """
        assert self._arrival
        record = self._recorder.end(self._arrival, exchange)
        self._learn_price(exchange.probe, record)
        if record.deployment and record.status == 200:
            self.revealed.deployments.add(record.deployment)
        self._writes_are_free |= {bills_no_writes(self._lease.upstream, one) for one in record.charges}
        cost = count_probe(exchange.probe, record, self._rates)
        self._left -= cost
        with suppress(LedgerError):  # then the larger reservation stands
            await self._recorder.close_row(record)
            await self._ledger.run(self._note, record.id, cost)

    @override
    def has_free_writes(self) -> bool:
        return self._writes_are_free == {True}

    def _learn_price(self, probe: Probe, record: Record) -> None:
        """Take the model's rates from a probe for which LiteLLM named the real model or stated a cost.

        Of several deployments, the most expensive one sets the rates.
        """
        if record.charges and (record.stated_cost or record.charges[0].alias):
            model = record.charges[0].model or self._lease.model
            stated = read_stated_cost(record)
            rates = find_model_rates(self._lease.upstream, model, stated)
            if not self._has_price or rates.input > self._rates.input:
                self._rates = rates
                self._has_price = True
                if probe.name == "price":
                    self.revealed.stated = stated

    async def _raise_claim(self) -> None:
        """Increase the claim if the probes have shown higher rates or more deployments.

        Raise CostsMoreThanClaimed if the new amount passes the claim's ceiling, or does not fit the budget.
        """
        claim = self._claim
        if not claim.estimate:
            return
        deployments = max(claim.deployments, len(self.revealed.deployments))
        rates = self._rates if self.revealed.stated else claim.rates
        amount = claim.estimate(rates, deployments)
        if not amount.is_within(claim.amount):
            self._claim = claim._replace(amount=amount, deployments=deployments)
            self._left += amount - claim.amount
            is_over_ceiling = amount.microdollars > claim.ceiling_microdollars
            if is_over_ceiling or not await self._ledger.run(self._take_lease):
                raise CostsMoreThanClaimed(
                    "its first probes showed that measuring costs more than was expected"
                )

    async def _keep_renewing(self) -> None:
        """Renew the model's lease every RENEWAL_SECONDS until cancelled, and ignore the ledger's errors."""
        while True:
            await asyncio.sleep(RENEWAL_SECONDS)
            with suppress(LedgerError):
                await self._ledger.run(spending.renew_lease, self._lease, self._left)

    def _take_lease(self, database: Database) -> bool:
        """Take the model's lease, and return whether we have it and all claims fit the budget.

        It also deletes old probes' spending from the ledger.
        """
        is_ours = spending.take_lease(database, self._lease, self._left, self._claim.is_early)
        spending.tidy_spending(database, self._clock())
        return is_ours and self._fits(database, with_claims=True)

    def _reserve(self, database: Database, probe_id: str, amount: Amount) -> bool:
        """Store `amount` as spent on the probe, and return True. If it does not fit, undo that."""
        if not spending.renew_lease(database, self._lease, self._left - amount):
            raise CutOff("another gateway has taken the model over")
        self._note(database, probe_id, amount)
        # A measurement that exceeds its own claim must leave room for the claims of the others.
        if self._fits(database, with_claims=not amount.is_within(self._left)):
            return True
        self._note(database, probe_id, Amount())
        return False

    def _note(self, database: Database, probe_id: str, amount: Amount) -> None:
        """Store `amount` as the probe's cost."""
        spending.note_spending(database, probe_id, self._clock(), amount, self._claim.is_early)

    def _fits(self, database: Database, *, with_claims: bool) -> bool:
        """Return whether the last 24 hours' spending, with or without open claims, is within the limit."""
        spent = spending.sum_spending(database, self._clock(), with_claims=with_claims)
        return is_within_limit(spent, self._limit, self._claim)
