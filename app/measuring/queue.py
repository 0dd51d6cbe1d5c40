"""Which needs get probes now, and what the others wait for. No I/O.

A route is measured once its model's traffic has cost as much as the measuring would, dearest traffic first.
Cheap measuring need not wait for that. It is then *early*, and gets at most half of either budget.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from enum import Enum, auto
from functools import partial
from typing import NamedTuple

from ..ledger.spending import Amount, Spent
from ..ledger.traffic import Backoff, RouteTraffic, StatedCost
from ..prices.rates import Rates
from ..records.clock import DAY_US
from ..records.record import TEXT_LIMIT
from ..shapes.model import Route
from .backoff import UNFINISHED, is_backing_off
from .budget import Claim, is_within_limit
from .costs import estimate_checking, estimate_measuring, find_model_rates, price_tokens
from .needs import Need
from .probes.check import can_check

CHEAP_MICRODOLLARS = 500_000
MOST_DEPLOYMENTS_EXPECTED = 4  # from traffic alone, which also shows those that are gone


class Wait(Enum):
    """Why a route in the queue is not measured now."""

    NAME = auto()  # the model's name is not printable, or so long that records keep only its start
    LEASE = auto()  # the model is being measured already
    BACKOFF = auto()  # the route was tried a short while ago
    TRAFFIC = auto()  # the model's traffic has not yet cost as much as measuring would
    BUDGET = auto()  # the last 24 hours' probes have left too little


class Demand(NamedTuple):
    """What the ledger says of one upstream at one moment."""

    upstream: str
    now_us: int
    needs: Sequence[Need]
    traffic: Sequence[RouteTraffic]
    stated: Mapping[str, StatedCost]  # the latest for each model, however old
    backoffs: Mapping[Route, Backoff]
    leased_models: Collection[str]
    spent: Spent  # with what the measurements under way still expect to spend


class QueueEntry(NamedTuple):
    need: Need
    claim: Claim
    traffic_microdollars: int  # of its model
    backoff: Backoff | None
    wait: Wait | None


def is_check(need: Need) -> bool:
    """Return whether the cheap check (two probes for each shape) will do, in place of a full measurement."""
    return not need.gaps and all(map(can_check, need.due))


def build_queue(demand: Demand, limit: Amount, *, is_asked: bool = False) -> list[QueueEntry]:
    """Return an entry for each need, with its cost and what it waits for, most expensive traffic first.

    If an operator asked for it (`is_asked`), nothing waits for traffic or for a backoff.
    """
    traffic_costs, rates = _price_traffic(demand)
    queue = []
    for whole in sorted(demand.needs, key=lambda need: -traffic_costs[need.route.model]):
        model = whole.route.model
        backoff = demand.backoffs.get(whole.route)
        entries = []
        own_rates = rates.get(model) or find_model_rates(demand.upstream, model, demand.stated.get(model))
        for need in _list_parts(whole):
            estimate = partial(_estimate, need)
            deployments = _count_deployments(need, backoff, demand.now_us)
            claim = Claim(model, own_rates, estimate(own_rates, deployments), deployments=deployments)
            if not is_asked:
                is_early = traffic_costs[model] < claim.amount.microdollars
                ceiling = CHEAP_MICRODOLLARS - 1 if is_early else traffic_costs[model]
                claim = claim._replace(is_early=is_early, estimate=estimate, ceiling_microdollars=ceiling)
            binding_backoff = None if is_asked else backoff
            wait = _find_wait(need, claim, binding_backoff, demand, limit)
            entries.append(QueueEntry(need, claim, traffic_costs[model], backoff, wait))
        queue.append(next((entry for entry in entries if not entry.wait), entries[0]))
    return queue


def _list_parts(need: Need) -> Iterator[Need]:
    """Yield the need, and then its daily checks alone, which may go ahead while the rest has to wait."""
    yield need
    checks = need._replace(gaps=())
    if need.gaps and need.due and is_check(checks):
        yield checks


def _estimate(need: Need, rates: Rates, deployments: int) -> Amount:
    """Return the likely cost of the need's check or full measurement."""
    if is_check(need):
        return estimate_checking(need.due, rates, deployments)
    return estimate_measuring([need.route], rates, deployments)


def _count_deployments(need: Need, backoff: Backoff | None, now_us: int) -> int:
    """Return how many deployments the probes will likely meet, by the traffic and the last try."""
    in_traffic = min(len({signature.pins for signature in need.signatures}), MOST_DEPLOYMENTS_EXPECTED)
    probed = backoff.deployments if backoff and now_us < backoff.tried_us + DAY_US else 0
    expected = len(need.due) if is_check(need) else in_traffic
    return max(expected, probed, 1)


def _find_wait(
    need: Need, claim: Claim, backoff: Backoff | None, demand: Demand, limit: Amount
) -> Wait | None:
    """Return what the need must wait for, or None if it can be measured now."""
    if len(claim.model) >= TEXT_LIMIT or not claim.model.isprintable():
        return Wait.NAME
    if claim.model in demand.leased_models:
        return Wait.LEASE
    if (
        backoff
        and (backoff.cause in UNFINISHED or not is_check(need))
        and is_backing_off(need, backoff, demand.now_us)
    ):
        return Wait.BACKOFF
    if claim.estimate and claim.amount.microdollars > claim.ceiling_microdollars:
        return Wait.TRAFFIC
    fits = is_within_limit(demand.spent.add(claim.amount, claim.is_early), limit, claim)
    return None if fits else Wait.BUDGET


def _price_traffic(demand: Demand) -> tuple[Counter[str], dict[str, Rates]]:
    """Return each model's traffic in microdollars, and the rates of its most expensive deployment."""
    costs = Counter[str]()
    dearest = dict[str, Rates]()
    for one in demand.traffic:
        model = one.route.model
        stated = one.stated or demand.stated.get(model)
        rates = find_model_rates(demand.upstream, one.charged_model or model, stated)
        costs[model] += price_tokens(rates, one.tokens)
        if model not in dearest or rates.input > dearest[model].input:
            dearest[model] = rates
    return costs, dearest
