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
from ..ledger.traffic import Backoff, StatedCost, Traffic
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
    NAME = auto()  # a record keeps only the start of a long name
    LEASE = auto()
    BACKOFF = auto()
    TRAFFIC = auto()
    BUDGET = auto()


class Demand(NamedTuple):
    """What the ledger says of one upstream at one moment."""

    upstream: str
    now_us: int
    needs: Sequence[Need]
    traffic: Sequence[Traffic]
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
    """Whether two probes for each shape will do. Otherwise the route is measured in full."""
    return not need.gaps and all(map(can_check, need.due))


def build_queue(demand: Demand, limit: Amount, *, is_asked: bool = False) -> list[QueueEntry]:
    """An operator who asks for it waits for no traffic and no backoff."""
    traffic_costs, rates = _price_traffic(demand)
    queue = []
    for whole in sorted(demand.needs, key=lambda need: -traffic_costs[need.route.model]):
        model, backoff, entries = whole.route.model, demand.backoffs.get(whole.route), []
        own_rates = rates.get(model) or find_model_rates(demand.upstream, model, demand.stated.get(model))
        for need in _list_parts(whole):
            estimate, deployments = partial(_estimate, need), _count_deployments(need, backoff, demand.now_us)
            claim = Claim(model, own_rates, estimate(own_rates, deployments), deployments=deployments)
            if not is_asked:
                is_early = traffic_costs[model] < claim.amount.microdollars
                ceiling = CHEAP_MICRODOLLARS - 1 if is_early else traffic_costs[model]
                claim = claim._replace(is_early=is_early, estimate=estimate, ceiling_microdollars=ceiling)
            wait = _find_wait(need, claim, None if is_asked else backoff, demand, limit)
            entries.append(QueueEntry(need, claim, traffic_costs[model], backoff, wait))
        queue.append(next((entry for entry in entries if not entry.wait), entries[0]))
    return queue


def _list_parts(need: Need) -> Iterator[Need]:
    """A deployment that has to wait must not keep the others of its group from being checked."""
    yield need
    if need.gaps and need.due and is_check(checks := need._replace(gaps=())):
        yield checks


def _estimate(need: Need, rates: Rates, deployments: int) -> Amount:
    if is_check(need):
        return estimate_checking(need.due, rates, deployments)
    return estimate_measuring([need.route], rates, deployments)


def _count_deployments(need: Need, backoff: Backoff | None, now_us: int) -> int:
    in_traffic = min(len({signature.pins for signature in need.signatures}), MOST_DEPLOYMENTS_EXPECTED)
    probed = backoff.deployments if backoff and now_us < backoff.tried_us + DAY_US else 0
    return max(len(need.due) if is_check(need) else in_traffic, probed, 1)


def _find_wait(
    need: Need, claim: Claim, backoff: Backoff | None, demand: Demand, limit: Amount
) -> Wait | None:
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
    """What each model's traffic has cost, and its rates. A balanced group has those of its dearest member."""
    costs, dearest = Counter[str](), dict[str, Rates]()
    for one in demand.traffic:
        model = one.route.model
        stated = one.stated or demand.stated.get(model)
        rates = find_model_rates(demand.upstream, one.charged_model or model, stated)
        costs[model] += price_tokens(rates, one.tokens)
        if model not in dearest or rates.input > dearest[model].input:
            dearest[model] = rates
    return costs, dearest
