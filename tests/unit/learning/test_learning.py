import asyncio

import pytest

from tests.support import wire
from tests.support.core import URL
from tests.support.learning import is_probe
from tests.support.measuring import altered, deployment, dropping, when
from tests.support.wire import CREATION, MODEL, READ
from usage_gateway.demo.simulator import Simulator, fold, refuse
from usage_gateway.learning import budget
from usage_gateway.learning.knowledge import Knowledge
from usage_gateway.ledger.learnt import Learnt, Standing
from usage_gateway.measure.check import Finding
from usage_gateway.measure.fit import Word
from usage_gateway.shapes.model import Shape

from .desk import DAY, HOUR, SECOND, Desk

WHOLE = 9  # the probes of one route's measurement


@pytest.fixture
def desk(ledger_flag, waits):
    desk = Desk(ledger_flag)
    with desk.database:
        yield desk


def list_treatments(desk):
    knowledge = desk.knowledge
    in_force = (key for key in knowledge.catalog.measured if not knowledge.get_standing(key).withdrawn_us)
    return sorted(tuple(knowledge.shapes[key].treatment) for key in in_force)


def test_the_busiest_route_comes_first_and_a_model_has_one_attempt_at_a_time(desk):
    for model, times in {"a": 1, "b": 30, "c": 2, "d": 1, "e": 1, "x" * 256: 99}.items():
        desk.ask(model, times)
    desk.ask("long prompt", words=20_000)
    assert [need.route.model for need in desk.choose().chosen] == ["b", "long prompt", "c"]

    need = desk.choose().chosen[0]
    attempts = asyncio.run(desk.attempt([need, need]))
    assert sorted(len(one.results) for one in attempts) == [0, 1]
    assert not asyncio.run(desk.attempt([need]))[0].results
    assert len(desk.upstream.probes) == WHOLE
    assert desk.used == desk.upstream.probe_tokens
    assert {(one.tenant, one.certainty) for one in desk.records} == {("usage-gateway", "unverified")}


def test_a_shape_in_use_gets_two_probes_a_day_and_an_idle_one_gets_none(desk):
    desk.ask()
    assert desk.work() == WHOLE
    assert desk.ask() == "normalized"
    assert desk.work(DAY - HOUR) == 0
    desk.ask()
    assert desk.work(HOUR) == 2
    assert desk.used < 3500
    assert desk.work(HOUR) == desk.work(2 * DAY) == 0
    desk.ask()
    assert desk.work() == 2


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        (fold(), fold(CREATION, READ), [("folded", "folded")]),
        (fold(), fold(READ), [("excluded", "folded")]),
        (fold(CREATION), fold(), [("excluded", "excluded")]),
        (fold(CREATION), dropping(READ), []),
    ],
)
def test_a_shape_that_fails_its_check_is_replaced_or_gone(desk, before, after, expected):
    desk.upstream.put(Simulator(before))
    desk.ask()
    desk.work()
    desk.now += DAY
    desk.ask()
    desk.upstream.put(Simulator(after))
    assert desk.work(SECOND) > WHOLE - 1
    assert list_treatments(desk) == expected


def test_a_failed_check_withdraws_at_once_though_the_budget_allows_no_measurement(desk):
    desk.ask()
    desk.work()
    desk.now += DAY
    desk.ask()
    desk.upstream.put(Simulator(fold(CREATION, READ)))
    desk.limit = 10_000
    assert desk.work(SECOND) == 2
    assert list_treatments(desk) == []


def test_a_shape_that_failed_its_check_is_checked_again_as_soon_as_it_is_restored(desk):
    desk.ask()
    desk.work()
    desk.now += DAY
    desk.ask()
    desk.upstream.put(Simulator(fold(CREATION, READ)))
    desk.limit = 10_000
    desk.work(SECOND)
    desk.notebook.shapes.end_withdrawals(desk.database)
    desk.work(SECOND)
    assert list_treatments(desk) == []


def test_a_check_that_passes_does_not_end_a_withdrawal_that_came_meanwhile(desk):
    desk.ask()
    desk.work()
    [shape] = desk.knowledge.shapes.values()
    desk.notebook.shapes.withdraw(desk.database, shape.id, desk.now)
    desk.notebook.note_check(desk.database, shape, Finding("same", ""))
    assert list_treatments(desk) == []


def test_each_deployment_of_a_group_is_checked_and_an_idle_shape_stays(desk):
    desk.upstream.put(deployment("a"), deployment("b", fold()))
    desk.ask()
    desk.work()
    both = [("excluded", "excluded"), ("folded", "excluded")]
    assert list_treatments(desk) == both
    desk.now += DAY
    assert desk.ask() == desk.ask() == "normalized"
    desk.work(SECOND)
    assert [finding.status for _, finding in desk.attempts[0].findings] == ["same", "same"]
    desk.now += DAY
    desk.ask()
    desk.upstream.put(deployment("a", version="1.91.0"))
    assert desk.work(SECOND) == 1
    assert list_treatments(desk) == both


def test_a_refused_route_is_left_alone_for_a_day_or_until_it_changes(desk):
    desk.upstream.put(deployment("a", has_writes=False))
    desk.ask()
    assert desk.work()
    assert desk.attempts[0].lesson.is_news
    desk.ask()
    assert not desk.work(DAY - HOUR)
    desk.ask()
    assert desk.work(HOUR)
    assert not desk.attempts[0].lesson.is_news
    desk.upstream.put(deployment("b", has_writes=False))
    desk.ask()
    assert desk.work(SECOND)
    assert list_treatments(desk) == []
    desk.notebook.give_word(desk.database, MODEL, Word(no_cache_writes=True))
    desk.work()
    assert list_treatments(desk) == [("unseen", "excluded")]


def test_a_new_usage_key_ends_the_wait_of_a_refused_route(desk):
    desk.upstream.put(Simulator(has_writes=False))
    desk.ask()
    desk.work()
    desk.upstream.put(Simulator())
    desk.ask()
    assert desk.work() == WHOLE


def test_traffic_of_a_deployment_that_is_gone_costs_one_measurement_and_holds_up_no_other(desk):
    for gone, now in (("a", "b"), ("c", "d")):
        desk.upstream.put(deployment(gone))
        desk.ask()
        desk.upstream.put(deployment(now))
        desk.work()
        assert [len(one.lesson.changes) for one in desk.attempts] == [1]
    assert desk.work(HOUR) == 0


def test_traffic_that_probes_cannot_imitate_is_measured_twice_and_then_left_alone(desk):
    extra = altered(lambda usage: usage | {"service_tier": "standard"})
    desk.upstream.put(Simulator(when(is_probe, extra)))
    sent = []
    for _ in range(4):
        desk.now += HOUR
        desk.ask()
        sent.append(desk.work())
    assert sent == [WHOLE, WHOLE, 0, 0]
    assert "lacks service_tier" in desk.notebook.routes.read_holds(desk.database).popitem()[1].why


def test_pins_that_never_settle_do_not_spend_the_budget(desk):
    for name in range(12):
        desk.upstream.put(deployment(str(name)), intercept=lambda one: is_probe(one) and refuse(404, "no"))
        desk.ask()
        desk.work()
    assert len(desk.upstream.probes) == 8


def test_errors_back_off_and_cost_nothing(desk):
    desk.ask()
    desk.upstream.intercept = lambda _: refuse(429, "slow down")
    tried = [seconds for seconds in range(0, 140, 10) if desk.work(10 * SECOND)]
    assert tried == [0, 10, 40, 130]
    assert desk.used == 0
    desk.upstream.intercept = lambda _: None
    assert desk.work(270 * SECOND) == WHOLE


def test_the_word_in_a_files_shape_outlives_that_shape(desk):
    desk.on_file = [
        Shape.model_validate(wire.shape(URL, creation="unseen", headers={"x-litellm-version": "1"}))
    ]
    for name in ("a", "b"):
        desk.upstream.put(deployment(name, has_writes=False))
        desk.ask()
        desk.work()
        desk.on_file = []
    assert list_treatments(desk) == [("unseen", "excluded")] * 2


def test_quiet_names_get_a_quarter_of_the_budget_for_24_hours(desk):
    desk.limit = 180_000
    for number in range(6):
        desk.ask(f"made up {number}")
    assert desk.work() == WHOLE
    desk.ask(times=5)
    assert desk.work(HOUR) == WHOLE
    desk.ask("made up 5")
    assert desk.work(DAY - HOUR - SECOND) == 0
    assert desk.work(2 * SECOND) == WHOLE


def test_a_group_that_costs_more_than_expected_stops_inside_the_budget(desk):
    desk.limit = 30_000
    desk.upstream.put(*(deployment(name) for name in "abc"))
    desk.ask(times=200)
    desk.work()
    assert 20_000 < desk.upstream.probe_tokens == desk.used <= desk.limit
    assert desk.work(HOUR) == 0


def test_no_probe_is_sent_without_its_row(desk):
    desk.ask()
    desk.can_write_rows = False
    asyncio.run(desk.attempt(desk.choose().chosen))
    assert (desk.upstream.probes, desk.used) == ([], 0)
    desk.can_write_rows = True
    assert desk.work() == WHOLE


@pytest.mark.parametrize(
    ("spent", "tier", "limit", "fits"),
    [
        ({0: 250}, 0, 1000, True),
        ({0: 251}, 0, 1000, False),
        ({0: 250, 1: 250}, 1, 1000, True),
        ({0: 100, 3: 801}, 0, 1000, False),
        ({3: 901}, 3, 1000, False),
        ({3: 900, 4: 100}, 4, 1000, True),
        ({3: 900, 4: 101}, 4, 1000, False),
        ({0: 100}, 0, 200, True),
        ({0: 100}, 0, 199, False),
        ({1: 100}, 1, 100, True),
        ({1: 100}, 1, 99, False),
    ],
)
def test_each_tier_keeps_to_its_share(spent, tier, limit, fits):
    assert budget.fits(spent, tier, 100, limit) is fits


@pytest.mark.parametrize(
    ("file_date", "standing", "winner"),
    [("2027-01-01", {}, "learnt"), (None, {}, "learnt"), ("2027-03-01", {}, "file"),
     ("2027-03-01", {"is_replaced": 1}, "learnt"), ("2027-01-01", {"confirmed_us": 2**62}, "file")],
)  # fmt: skip
def test_the_later_measurement_wins_and_a_replaced_shape_stays_out(file_date, standing, winner):
    shapes = {
        "file": Shape.model_validate(wire.shape(URL) | {"measured_at": file_date}),
        "learnt": Shape.model_validate(wire.shape(URL, creation="excluded") | {"measured_at": "2027-02-01"}),
    }
    learnt = Learnt({shapes["learnt"].id: shapes["learnt"]}, {shapes["file"].id: Standing(**standing)})
    assert list(Knowledge(URL, [shapes["file"]], learnt).catalog.measured) == [shapes[winner].id]
