"""Which needs get probes now, and what the others wait for. No I/O.

A route is measured once its model's traffic has cost as much as the measuring would, dearest traffic first.
Cheap measuring need not wait for that. It is then *early*, and gets at most half of either budget.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple

from ..ledger.spending import Amount, Spent
from ..ledger.traffic import Backoff, Traffic
from ..prices.rates import Rates
from ..records.record import TEXT_LIMIT
from ..shapes.model import Route
from .backoff import is_backing_off
from .budget import Claim, is_within_limit
from .costs import estimate_checking, estimate_measuring, find_model_rates, price_tokens
from .needs import Need
from .probes.check import can_check

CHEAP_MICRODOLLARS = 500_000


class Wait(Enum):
    NAME = (
        auto()
    )  # a record keeps only the start of a long name, and a probe must ask for the very same model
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
        own_rates = rates.get(model) or find_model_rates(demand.upstream, model)
        for need in _list_parts(whole):
            amount = _estimate(need, own_rates)
            claim = Claim(
                model, own_rates, amount, traffic_costs[model] < amount.microdollars and not is_asked
            )
            wait = _find_wait(need, claim, None if is_asked else backoff, demand, limit)
            entries.append(QueueEntry(need, claim, traffic_costs[model], backoff, wait))
        queue.append(next((entry for entry in entries if not entry.wait), entries[0]))
    return queue


def _list_parts(need: Need) -> Iterator[Need]:
    """A deployment that has to wait must not keep the others of its group from being checked."""
    yield need
    if need.gaps and need.due and is_check(checks := need._replace(gaps=())):
        yield checks


def _estimate(need: Need, rates: Rates) -> Amount:
    if is_check(need):
        return estimate_checking(need.due, rates)
    return estimate_measuring(
        [need.route], rates, len({signature.pins for signature in need.signatures}) or 1
    )


def _find_wait(
    need: Need, claim: Claim, backoff: Backoff | None, demand: Demand, limit: Amount
) -> Wait | None:
    if len(claim.model) >= TEXT_LIMIT or not claim.model.isprintable():
        return Wait.NAME
    if claim.model in demand.leased_models:
        return Wait.LEASE
    holds_back = backoff and (backoff.cause == "error" or not is_check(need))
    if holds_back and is_backing_off(need, backoff, demand.now_us):
        return Wait.BACKOFF
    if claim.is_early and claim.amount.microdollars >= CHEAP_MICRODOLLARS:
        return Wait.TRAFFIC
    fits = is_within_limit(demand.spent.add(claim.amount, claim.is_early), limit, claim.is_early)
    return None if fits else Wait.BUDGET


def _price_traffic(demand: Demand) -> tuple[Counter[str], dict[str, Rates]]:
    """What each model's traffic has cost, and its rates. A balanced group has those of its dearest member."""
    stated = {one.route.model: one.stated for one in sorted(demand.traffic, key=_get_last_us) if one.stated}
    costs, dearest = Counter[str](), dict[str, Rates]()
    for one in demand.traffic:
        model = one.route.model
        rates = find_model_rates(demand.upstream, one.charged_model or model, one.stated or stated.get(model))
        costs[model] += price_tokens(rates, one.tokens)
        if model not in dearest or rates.input > dearest[model].input:
            dearest[model] = rates
    return costs, dearest


def _get_last_us(traffic: Traffic) -> int:
    return traffic.last_us
