"""Measuring whose cost shows only in its first probes: a hidden price, or a balanced group."""

import random

import pytest

from tests.support.measuring import deployment, doubling
from tests.support.wire import CREATION, MODEL, READ
from usage_gateway.demo.cache import PrefixCache
from usage_gateway.demo.simulator import Simulator, fold, refuse
from usage_gateway.measuring.queue import Wait

from .site import DAY, HOUR, SECOND, WHOLE

ONE_ROUTE_TOKENS = 11_400


def list_modes(probes):
    return ["stream" if one["stream"] else "json" for one in probes]


def build_group(size, shares_cache=False, **fields):
    cache = PrefixCache()
    reports = [fold(), fold(CREATION), fold(READ)]
    return [
        deployment(str(number), reports[number % 3], cache=cache if shares_cache else PrefixCache(), **fields)
        for number in range(size)
    ]


@pytest.mark.parametrize("stream", [False, True])
def test_a_hidden_price_stops_the_probes_until_the_traffic_is_worth_them(site, caplog, stream):
    site.upstream.put(deployment("a", dollars_per_million=150))
    site.ask("alias", times=4, words=10, stream=stream)
    assert site.work() == 1
    assert list_modes(site.upstream.probes) == ["json"]
    [entry] = site.read_queue()
    assert (entry.wait, round(entry.claim.rates.input * 10**6)) == (Wait.TRAFFIC, 150)
    assert (
        caplog.messages == [one for one in caplog.messages if "waits until its model's traffic" in one] != []
    )
    site.ask("alias", times=19, stream=stream)
    assert site.work(HOUR) == 0
    site.ask("alias", times=4, stream=stream)
    assert site.work() == WHOLE + 1
    assert site.ask("alias", stream=stream) == "normalized"


def test_a_hidden_price_does_not_hold_up_a_model_whose_traffic_was_worth_it_all_along(site):
    site.upstream.put(deployment("a", dollars_per_million=150))
    site.ask("alias", times=25, stream=True)
    site.work()
    assert site.ask("alias", stream=True) == "normalized"
    true_cost = sum(map(site.upstream.member.price, site.upstream.truths[1:-1]))
    assert site.spent.microdollars / 10**6 == pytest.approx(true_cost, rel=0.05)


def test_a_stated_price_outlives_the_traffic_that_it_was_kept_with(site):
    site.upstream.put(deployment("a", dollars_per_million=150))
    site.ask("alias", times=25, stream=True)
    site.work()
    site.now += 2 * DAY
    site.ask("alias", stream=True)
    assert site.work() == 0
    assert site.read_queue()[0].wait is Wait.TRAFFIC


def test_each_deployment_states_its_price_when_it_is_measured_and_when_it_is_checked(site):
    site.upstream.put(*build_group(3, dollars_per_million=1))
    for _ in range(2):
        site.records.clear()
        for _ in range(3):
            site.ask(stream=True)
        site.work()
        stated = [one.deployment for one in site.records if one.stated_cost]
        assert set(stated) == {"0", "1", "2"}
        assert site.records[0].mode == "json"
        site.now += DAY
    assert [finding.status for _, finding in site.measurements[0].findings] == ["same"] * 3
    assert len(site.records) == 3 * 3


def test_a_price_that_met_an_error_is_asked_for_again(site):
    site.upstream.put(deployment("a", dollars_per_million=150))
    site.ask("alias", stream=True)
    refusals = [refuse(404, "not yet")]
    site.upstream.intercept = lambda _: refusals and refusals.pop()
    site.work()
    assert list_modes(site.upstream.probes) == ["json", "stream", "json"]


def test_only_litellm_is_asked_for_a_price(site):
    site.ask(stream=True)
    site.work()
    assert list_modes(site.upstream.probes) == ["stream"] * WHOLE


def test_a_model_that_only_streams_is_measured_without_its_price(site):
    site.upstream.put(
        deployment("a"), intercept=lambda one: not one["stream"] and refuse(400, "streams only")
    )
    site.ask(stream=True)
    site.work()
    assert site.ask(stream=True) == "normalized"


@pytest.mark.parametrize("size", [3, pytest.param(12, marks=pytest.mark.slow)])
@pytest.mark.parametrize("shares_cache", [False, True])
@pytest.mark.parametrize(("is_random", "most_waste"), [(False, 1.3), (True, 4)])
def test_a_group_costs_about_its_size_to_measure_and_to_check(
    site, size, shares_cache, is_random, most_waste
):
    members = build_group(size, shares_cache)
    chance = random.Random(1)
    site.upstream.put(*members, pick=(lambda: chance.choice(members)) if is_random else None)
    site.ask(times=1000)
    site.work()
    assert len(site.known.list_in_force()) == size
    assert site.used < size * ONE_ROUTE_TOKENS * most_waste
    site.now += DAY + SECOND
    assert {site.ask() for _ in range(size * 8)} == {"normalized"}
    site.work()
    assert [finding.status for _, finding in site.measurements[0].findings] == ["same"] * size
    assert site.used < size * 3200 * most_waste * 1.2
    for shape in site.known.list_in_force():
        member = int(shape.headers["x-litellm-model-id"]) % 3
        assert [one == "folded" for one in shape.treatment] == [member == 1, member == 2]


def test_a_group_whose_cache_fills_late_is_waited_for_whoever_takes_the_repeats(site, waits, monkeypatch):
    monkeypatch.setattr("usage_gateway.demo.cache.monotonic", lambda: sum(waits))
    members = [deployment(name, cache=PrefixCache(fill_seconds=2.5)) for name in "abc"]
    chance = random.Random(2)
    site.upstream.put(pick=lambda: chance.choice(members))
    site.ask(times=100)
    site.work()
    assert len(site.known.list_in_force()) == 3


def test_a_large_group_with_little_traffic_waits_after_a_few_short_probes(site):
    site.upstream.put(*build_group(12))
    site.ask()
    site.work()
    assert site.used < 2000
    assert site.read_queue()[0].wait is Wait.TRAFFIC
    assert site.work(HOUR) == 0


def test_a_busy_group_leaves_room_for_other_models(site):
    site.tokens = 140_000
    group = build_group(3)
    other = Simulator()
    for stream in (False, True):
        site.upstream.put(*group)
        site.ask(times=1000, stream=stream)
        site.work()
        site.tokens = 110_000  # enough for the second route, and then for nothing else
    assert [entry.wait for entry in site.read_queue()] == [Wait.BUDGET]
    site.upstream.put(other)
    site.ask("other")
    assert site.work() == WHOLE


def test_traffic_that_shows_no_folding_does_not_take_the_place_of_a_check(site):
    """Fresh input below a bucket says nothing of the bucket's true size."""
    site.upstream.put(Simulator(fold()))
    site.ask()
    site.work()
    site.now += DAY
    site.upstream.put(Simulator(doubling(CREATION, READ, base=())))
    assert site.ask(MODEL) == "normalized"
    site.work(SECOND)
    assert not site.known.list_in_force()
