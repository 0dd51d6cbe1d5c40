import pytest

from tests.support import wire
from tests.support.core import URL
from tests.support.ledgers import fill_ledger
from tests.support.measuring import altered, deployment, dropping, when
from tests.support.probed import is_probe
from tests.support.reports import read_report
from tests.support.wire import CREATION, MODEL, READ
from usage_gateway.cli.main import main
from usage_gateway.demo.cache import PrefixCache
from usage_gateway.demo.simulator import Simulator, fold, refuse
from usage_gateway.measuring.notices import describe_wait
from usage_gateway.measuring.probes.check import Finding
from usage_gateway.measuring.probes.fit import Declaration
from usage_gateway.measuring.queue import Wait
from usage_gateway.shapes.known import KnownShapes, ShapeStatus, StoredShapes
from usage_gateway.shapes.model import Shape

from .site import DAY, HOUR, SECOND, WHOLE, Site


def list_treatments(site):
    return sorted(tuple(shape.treatment) for shape in site.known.list_in_force())


def test_the_dearest_traffic_comes_first_and_early_measuring_leaves_a_place_free(site):
    for model, times in {
        "a": 1,
        "b": 30,
        "c": 2,
        "d": 1,
        "e": 1,
        "x" * 256: 99,
        "claude-haiku-4-5": 3,
    }.items():
        site.ask(model, times)
    site.ask("long prompt", words=20_000)
    site.work()
    assert site.rounds == [["b", "long prompt", "c"], ["a", "d", "e"], ["claude-haiku-4-5"]]


def test_a_model_has_one_measurement_at_a_time(site):
    site.ask()
    [entry] = site.read_queue()
    assert sorted(map(bool, site.measure(entry, entry))) == [False, True]
    assert site.measure(entry) == [None]
    assert len(site.upstream.probes) == WHOLE
    assert site.used == site.upstream.probe_tokens
    assert {(one.tenant, one.certainty) for one in site.records} == {("usage-gateway", "unverified")}


def test_a_route_that_another_replica_has_just_failed_on_is_not_tried_again(site):
    site.upstream.put(Simulator(has_writes=False))
    site.ask()
    [entry] = site.read_queue()
    assert site.measure(entry)[0].has_failed
    assert site.measure(entry) == [None]


def test_a_shape_in_use_gets_two_probes_a_day_and_an_idle_one_gets_none(site):
    site.ask()
    assert site.work() == WHOLE
    assert site.ask() == "normalized"
    assert site.work(DAY - HOUR) == 0
    site.ask()
    assert site.work(HOUR) == 2
    assert site.used < 3500
    assert site.work(HOUR) == site.work(2 * DAY) == 0
    site.ask()
    assert site.work() == 2


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        (fold(), fold(CREATION, READ), [("folded", "folded")]),
        (fold(), fold(READ), [("excluded", "folded")]),
        (fold(CREATION), fold(), [("excluded", "excluded")]),
        (fold(CREATION), dropping(READ), []),
    ],
)
def test_a_shape_that_fails_its_check_is_replaced_or_gone(site, before, after, expected):
    site.upstream.put(Simulator(before))
    site.ask()
    site.work()
    site.now += DAY
    site.ask()
    site.upstream.put(Simulator(after))
    assert site.work(SECOND) == 2 + (WHOLE if expected else 5)
    assert list_treatments(site) == expected


def change_upstream_before_its_check(site):
    """The budget then allows the check, and no measurement."""
    site.ask()
    site.work()
    site.now += DAY
    site.ask()
    site.upstream.put(Simulator(fold(CREATION, READ)))
    site.tokens = 20_000


def test_a_failed_check_withdraws_at_once_though_the_budget_allows_no_measurement(site):
    change_upstream_before_its_check(site)
    assert site.work(SECOND) == 2
    assert list_treatments(site) == []


def test_a_shape_that_failed_its_check_is_checked_again_as_soon_as_it_is_restored(site):
    change_upstream_before_its_check(site)
    site.work(SECOND)
    site.tables.shapes.end_withdrawals(site.database)
    site.work(SECOND)
    assert list_treatments(site) == []


def test_a_check_that_passes_does_not_end_a_withdrawal_that_came_meanwhile(site):
    site.ask()
    site.work()
    [shape] = site.known.shapes.values()
    site.tables.shapes.withdraw(site.database, shape.id, site.now)
    site.tables.note_check(site.database, shape, Finding("same", ""))
    assert list_treatments(site) == []


def test_each_deployment_of_a_group_is_checked_and_an_idle_shape_stays(site):
    site.upstream.put(deployment("a"), deployment("b", fold()))
    site.ask()
    site.work()
    both = [("excluded", "excluded"), ("folded", "excluded")]
    assert list_treatments(site) == both
    site.now += DAY
    assert site.ask() == site.ask() == "normalized"
    site.work(SECOND)
    assert [finding.status for _, finding in site.measurements[0].findings] == ["same", "same"]
    site.now += DAY
    site.ask()
    site.upstream.put(deployment("a", version="1.91.0"))
    assert site.work(SECOND) == 2
    assert list_treatments(site) == both


def test_a_refused_route_is_left_alone_for_a_day_or_until_it_changes(site, caplog):
    site.upstream.put(deployment("a", has_writes=False))
    site.ask()
    assert site.work()
    assert caplog.text.count("is left alone") == 1
    site.ask()
    assert not site.work(DAY - HOUR)
    site.ask()
    assert site.work(HOUR)
    assert caplog.text.count("is left alone") == 1
    site.upstream.put(deployment("b", has_writes=False))
    site.ask()
    assert site.work(SECOND)
    assert list_treatments(site) == []
    site.tables.declare(site.database, MODEL, Declaration(no_cache_writes=True))
    site.work()
    assert list_treatments(site) == [("unseen", "excluded")]


def test_a_new_usage_key_ends_the_wait_of_a_refused_route(site):
    site.upstream.put(Simulator(has_writes=False))
    site.ask()
    site.work()
    site.upstream.put(Simulator())
    site.ask()
    assert site.work() == WHOLE


def test_traffic_of_a_deployment_that_is_gone_costs_one_measurement_and_holds_up_no_other(site, caplog):
    for gone, now in (("a", "b"), ("c", "d")):
        site.upstream.put(deployment(gone))
        site.ask()
        site.upstream.put(deployment(now))
        site.work()
        assert (len(site.measurements), caplog.text.count("shape added")) == (1, 1)
        caplog.clear()
    assert site.work(HOUR) == 0


def test_traffic_that_probes_cannot_imitate_is_measured_twice_and_then_left_alone(site):
    extra = altered(lambda usage: usage | {"service_tier": "standard"})
    site.upstream.put(Simulator(when(is_probe, extra)))
    sent = []
    for _ in range(4):
        site.now += HOUR
        site.ask()
        sent.append(site.work())
    assert sent == [WHOLE, WHOLE, 0, 0]
    assert "lacks service_tier" in site.tables.traffic.read_backoffs(site.database).popitem()[1].why


def test_pins_that_never_settle_do_not_spend_the_budget(site):
    for name in range(12):
        site.upstream.put(deployment(str(name)), intercept=lambda one: is_probe(one) and refuse(404, "no"))
        site.ask()
        site.work()
    assert len(site.upstream.probes) == 8 * 2  # `price` and `short`


def test_errors_back_off_and_cost_nothing(site):
    site.ask()
    site.upstream.intercept = lambda _: refuse(429, "slow down")
    tried = [seconds for seconds in range(0, 140, 10) if site.work(10 * SECOND)]
    assert tried == [0, 10, 40, 130]
    assert site.used == 0
    site.upstream.intercept = lambda _: None
    assert site.work(270 * SECOND) == WHOLE


def test_the_word_in_a_files_shape_outlives_that_shape(site):
    site.on_file = [
        Shape.model_validate(wire.shape(URL, creation="unseen", headers={"x-litellm-version": "1"}))
    ]
    for name in ("a", "b"):
        site.upstream.put(deployment(name, has_writes=False))
        site.ask()
        site.work()
        site.on_file = []
    assert list_treatments(site) == [("unseen", "excluded")] * 2


def test_a_gpt_model_with_free_writes_needs_no_word_and_leaves_none_for_its_successor(site):
    outcomes = []
    for name in ("openai/gpt-5.4", "openai/gpt-5.6-sol", "hosted_vllm/gpt-5.4", "openai/gpt-5-mini"):
        served = deployment(name, has_writes=False)
        served.headers["x-litellm-model-name"] = name
        site.upstream.put(served)
        site.ask()
        site.work()
        outcomes.append(site.ask())
    assert outcomes == ["normalized", "upstream_changed", "upstream_changed", "normalized"]


@pytest.mark.parametrize("limit", [{"tokens": 80_000}, {"dollars": 0.4}])
def test_cheap_measuring_need_not_wait_and_gets_half_of_either_budget_for_24_hours(site, limit):
    vars(site).update(limit)
    for number in range(6):
        site.ask(f"made up {number}")
    assert site.work() == 2 * WHOLE
    assert {entry.wait for entry in site.read_queue()} == {Wait.BUDGET}
    assert "only half" in describe_wait(site.read_queue()[0])
    site.ask(times=30)
    assert site.work(HOUR) == WHOLE
    site.ask("made up 5")
    assert site.work(DAY - HOUR - SECOND) == 0
    assert site.work(2 * SECOND) == WHOLE


@pytest.mark.parametrize(
    ("model", "headers"),
    [
        ("o1-pro", {}),
        ("alias", {"x-litellm-model-name": "openai/o1-pro"}),
        ("unlisted", {"x-litellm-response-cost": "0.19"}),
    ],
)
def test_a_dear_model_waits_until_its_traffic_has_cost_as_much_as_measuring(site, model, headers):
    site.upstream.put(Simulator(headers=headers))
    site.dollars = 50
    site.ask(model, times=20)
    [entry] = site.read_queue()
    # Each model costs about $150 for a million input tokens, which is 150 microdollars for one.
    # The 20 requests have over 1,200 tokens each, and measuring is expected to take under 30,000.
    assert 20 * 1200 * 150 < entry.traffic_microdollars < entry.claim.amount.microdollars < 30_000 * 150
    assert "waits until its model's traffic ($3." in describe_wait(entry)
    assert site.work() == 0
    site.ask(model, times=4)
    assert site.work() == WHOLE


def test_probes_count_at_their_price_with_their_output(site):
    site.ask("unlisted")
    site.work()
    probes = site.upstream.truths[1:]
    # An unlisted model counts at $5 and $25 for a million tokens, which is 5 and 25 microdollars for one.
    assert site.spent.microdollars == sum(5 * one.prompt_tokens + 25 * one.output_tokens for one in probes)
    before = site.spent.microdollars
    site.ask()
    site.work()
    rates = (5, 6.25, 0.5, 25)  # the listed model's input, cache writes, cache reads and output
    probes = site.upstream.truths[-WHOLE:]
    true_cost = sum(rate * count for one in probes for rate, count in zip(rates, one, strict=True))
    assert site.spent.microdollars - before == pytest.approx(true_cost, abs=WHOLE)


def test_a_price_that_only_the_probes_reveal_stops_them_inside_the_budget(site):
    site.ask("unlisted", times=30)
    site.upstream.put(Simulator(headers={"x-litellm-response-cost": "0.5"}))
    assert 0 < site.work() < WHOLE
    # Each probe costs the stated $0.50, and the budget is $5.
    assert site.spent.microdollars == 500_000 * len(site.upstream.probes) <= 5 * 10**6


def test_a_route_that_costs_more_than_expected_stops_inside_the_budget(site):
    site.tokens = 30_000
    site.upstream.put(deployment("a", cache=PrefixCache(minimum=4096)))
    site.ask(times=200)
    site.work()
    assert 20_000 < site.upstream.probe_tokens == site.used <= site.tokens
    assert site.work(HOUR) == 0


def test_no_probe_is_sent_without_its_row(site):
    site.ask()
    site.can_write_rows = False
    site.measure(*site.read_queue())
    assert (site.upstream.probes, site.used) == ([], 0)
    site.can_write_rows = True
    assert site.work() == WHOLE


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
    learnt = StoredShapes(
        {shapes["learnt"].id: shapes["learnt"]}, {shapes["file"].id: ShapeStatus(**standing)}
    )
    assert list(KnownShapes(URL, [shapes["file"]], learnt).catalog.measured) == [shapes[winner].id]


@pytest.mark.parametrize(
    ("table", "damage"),
    [
        ("shapes", "body = substr(body, 9)"),
        ("shapes", "body = CAST(x'ff' AS TEXT)"),
        ("shapes", "withdrawn_us = 'soon'"),
        ("traffic", "kind = '['"),
    ],
)
def test_a_damaged_row_gets_a_notice_and_the_rest_works(tmp_path, waits, caplog, capsys, table, damage):
    with Site(ledger := str(tmp_path / "ledger.db")) as site:
        for model in ("damaged", "sound"):
            site.ask(model)
        site.work(HOUR)
        site.database.query(
            f"UPDATE {table} SET {damage} WHERE {'body' if table == 'shapes' else 'route'} LIKE '%damaged%'"
        )
        fill_ledger(ledger, site.records)
    with Site(ledger) as site:
        site.now += HOUR
        assert site.ask("sound") == "normalized"
        assert main(["shapes", "--ledger", ledger]) == 0
        assert f"the row of `{table}` with" in caplog.text
        assert "sound (json)" in capsys.readouterr().out
        assert read_report(ledger, since="2020-01-01")["total"]["settled_requests"] >= WHOLE
        site.ask("damaged")
        site.work()
        assert site.ask("damaged") == "normalized"
