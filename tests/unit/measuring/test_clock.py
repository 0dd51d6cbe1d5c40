"""The clock is wrong for a while, and then right again."""

import asyncio

import pytest

from tests.support.core import URL
from tests.support.measuring import deployment
from tests.support.probed import is_probe
from usage_gateway.demo.simulator import Simulator, refuse
from usage_gateway.ledger.spending import Amount, ModelLease, take_lease
from usage_gateway.measuring.background import MeasuringLoop
from usage_gateway.measuring.clock import SteadyClock
from usage_gateway.measuring.queue import Wait

from .site import DAY, HOUR, SECOND, WHOLE

YEAR = 365 * DAY
MINUTE = 60 * SECOND


def measure(site, model):
    site.ask(model, times=30)
    return site.work()


@pytest.mark.parametrize("step", [YEAR, -YEAR])
def test_spending_from_before_and_during_a_step_counts_for_a_day(site, step):
    """As for a gateway that was started meanwhile, and so has seen no step."""
    measure(site, "before")
    one_route = site.used
    site.now += step
    measure(site, "during")
    site.now -= step
    measure(site, "after")
    assert site.used == one_route * (3 if step > 0 else 2)
    site.now += DAY + MINUTE
    assert measure(site, "next day") >= WHOLE
    assert site.used < 2 * one_route


def test_a_running_gateway_gets_no_new_budget_from_a_step(site):
    elapsed = SECOND
    site.tokens = 30_000
    site.budget_clock = SteadyClock(lambda: site.now, lambda: elapsed)
    assert measure(site, "before") == WHOLE
    site.now += YEAR
    assert measure(site, "during") == 0
    assert [entry.wait for entry in site.read_queue()] == [Wait.BUDGET]
    elapsed += 11 * MINUTE  # so the step was no mistake
    assert site.work() == WHOLE


@pytest.mark.parametrize("intercept", [lambda _: None, lambda one: is_probe(one) and refuse(404, "no")])
def test_a_backoff_from_the_future_holds_nothing_back(site, intercept):
    site.upstream.put(Simulator(has_writes=False), intercept=intercept)
    site.now += YEAR
    site.ask()
    assert site.work()
    site.now -= YEAR
    site.upstream.intercept = lambda _: None
    site.ask()
    assert site.work()
    assert site.work() == 0


def test_a_pause_from_the_future_is_over(site):
    async def run():
        loop = MeasuringLoop(site.build_measurer(), site.tables)
        for step in (YEAR, -YEAR):
            site.now += step
            await loop.start_round()
            await asyncio.gather(*loop.under_way.values())
            site.upstream.intercept = lambda _: None

    site.now += YEAR
    site.ask()
    site.now -= YEAR
    site.upstream.intercept = lambda _: refuse(401, "no")
    asyncio.run(run())
    assert len(site.upstream.probes) == 1 + WHOLE


def test_a_shape_from_the_future_is_checked_at_once_and_then_daily(site):
    site.now += YEAR
    site.ask()
    site.work()
    site.now -= YEAR
    for _ in range(2):
        assert site.ask() == "normalized"
        assert (site.work(), site.work()) == (2, 0)
        [status] = site.known.stored.statuses.values()
        assert status.confirmed_us == status.checked_us == site.now
        site.now += DAY


def test_traffic_from_the_future_grows_old(site):
    site.upstream.put(deployment("gone"))
    site.now += YEAR
    site.ask()
    site.now -= YEAR
    site.ask("other")
    assert max(one.last_us for one in site.tables.traffic.read_traffic(site.database)) == site.now
    assert site.work(DAY + HOUR) == 0


def test_a_lease_from_the_future_has_lapsed(site):
    site.ask("m")
    take_lease(site.database, ModelLease(URL, "m", "dead"), Amount(site.tokens), False)
    assert site.work() == 0
    site.database.query(f"UPDATE leases SET until_us = until_us + {YEAR}")
    assert site.work() == WHOLE
