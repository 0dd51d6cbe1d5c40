"""The real command, with the key, before the simulator."""

import random
import signal
import time

import httpx
import pytest

from tests.support import wire
from tests.support.ledgers import open_ledger, read_ledger
from tests.support.measuring import build_block, deployment
from tests.support.probed import KEY, WITH_KEY, ask, is_probe, read_metric, run_upstream, wait_for_notice
from tests.support.process import run_command, serve, wait_until
from tests.support.wire import CREATION, MARKER_KEY, MODEL
from usage_gateway.demo.simulator import Simulator, fold, refuse

pytestmark = pytest.mark.slow


def test_a_route_is_measured_from_its_traffic_and_again_when_its_pins_change(ledger_flag):
    first = deployment("first")
    with run_upstream(first) as upstream:
        flags = ("--upstream", upstream.url, "--ledger", ledger_flag, "--metrics-port", 0)
        with serve(*flags, env=WITH_KEY) as gateway:
            assert not ask(gateway, upstream, stream=True)
            wait_until(lambda: read_metric(gateway, "shapes") == 1)
            assert ask(gateway, upstream, stream=True)
            assert {(one["stream"], "thinking" in one) for one in upstream.probes if "system" in one} == {
                (True, False)
            }

            upstream.put(deployment("second"))
            assert not ask(gateway, upstream, stream=True)
            wait_until(lambda: read_metric(gateway, "shapes") == 2)
            assert ask(gateway, upstream, stream=True)
            upstream.put(first)
            assert ask(gateway, upstream, stream=True)

            wait_until(lambda: read_metric(gateway, "measure_budget_used_tokens") == upstream.probe_tokens)
            assert read_metric(gateway, "measure_budget_tokens") == 2_000_000
            wait_until(lambda: read_metric(gateway, "measurements_total") == 2)
            assert read_metric(gateway, "unmarked_routes") == 0
            records = gateway.log(len(upstream.truths))
            assert sum(one["tenant"] == "usage-gateway" for one in records) == len(upstream.probes)
            wait_until(lambda: sum(one["complete"] for one in read_ledger(ledger_flag)) == len(records))
            assert "The gateway will measure it" in gateway.stderr
            assert "usage-gateway measure" not in gateway.stderr
            assert "not a setting" not in gateway.stderr
            with open_ledger(ledger_flag) as database:
                rows = [database.query(f"SELECT * FROM {one}") for one in ("records", "shapes", "traffic")]
            assert KEY not in gateway.stderr + gateway.stdout + str(rows)


def test_a_route_that_cannot_be_measured_gets_one_notice_and_then_the_operators_word(tmp_path):
    ledger = tmp_path / "ledger.db"
    with run_upstream(deployment("first", has_writes=False)) as upstream:
        flags = ("--upstream", upstream.url, "--ledger", ledger)
        with serve(*flags, env=WITH_KEY) as gateway:
            system = [build_block(1200)]
            assert not ask(gateway, upstream, system=system)
            wait_for_notice(gateway, "is left alone")
            sent = len(upstream.probes)
            assert not ask(gateway, upstream, system=system)  # a read brings another usage key
            let_it_decide(gateway, upstream)
            assert gateway.stderr.count(f"{MODEL} (json) can't be measured") == 1
        with serve(*flags, env=WITH_KEY) as gateway:
            assert not ask(gateway, upstream)
            let_it_decide(gateway, upstream, model="another")
            assert count_probes(upstream) == sent
            listing = ("shapes", "--ledger", ledger, "--model", MODEL)
            assert "or until the upstream's release" in run_command(*listing).stdout
            assert "or until its pins or traits change" in run_command(*listing, "--json").stdout
            told = run_command(*listing, "--no-cache-writes")
            assert told.returncode == 0
            wait_until(lambda: ask(gateway, upstream))

            # A write contradicts the word, and so takes the model's only shape away.
            upstream.put(deployment("first"))
            assert not ask(gateway, upstream)
            wait_until(lambda: ask(gateway, upstream))
            upstream.put(deployment("second", has_writes=False))
            wait_until(lambda: ask(gateway, upstream))


def count_probes(upstream, model=MODEL):
    return sum(one["model"] == model for one in upstream.probes)


def let_it_decide(gateway, upstream, model="other"):
    """Once a later route has been tried, the gateway has decided on all the traffic before it."""
    ask(gateway, upstream, model)
    wait_for_notice(gateway, f"{model} (json) can't be measured")


@pytest.mark.parametrize(("status", "most_probes"), [(401, 4), (403, 8)])
def test_a_refused_key_gives_one_notice_and_a_pause(status, most_probes):
    with run_upstream() as upstream, serve("--upstream", upstream.url, env=WITH_KEY) as gateway:
        upstream.intercept = lambda request: is_probe(request) and refuse(status, f"bad key {KEY}")
        for number in range(8):
            assert not ask(gateway, upstream, f"model-{number}")
        wait_for_notice(gateway, "refused the key")
        time.sleep(2)
        assert len(upstream.probes) <= most_probes
        assert gateway.stderr.count("refused the key") == 1
        assert KEY not in gateway.stderr + gateway.stdout


def test_an_error_is_tried_again_later_and_never_shows_the_key(tmp_path):
    flags = ("--ledger", tmp_path / "ledger.db", "--metrics-port", 0)
    with run_upstream() as upstream, serve("--upstream", upstream.url, *flags, env=WITH_KEY) as gateway:
        upstream.intercept = lambda request: is_probe(request) and refuse(404, f"nothing for {KEY}")
        asked_at = time.monotonic()
        assert not ask(gateway, upstream)
        wait_for_notice(gateway, "is tried again from")
        upstream.intercept = lambda request: None
        assert read_metric(gateway, "measurement_failures_total") == 1
        assert read_metric(gateway, "unmarked_routes") == 1
        assert KEY not in gateway.stderr + gateway.stdout + run_command("shapes", *flags[:2]).stdout
        wait_for_notice(gateway, "shape added")
        assert time.monotonic() - asked_at > 10


def test_a_balanced_group_gets_a_shape_for_each_deployment():
    members = [deployment("folding"), deployment("exclusive", fold())]
    with run_upstream(*members) as upstream, serve("--upstream", upstream.url, env=WITH_KEY) as gateway:
        chance = random.Random(1)
        upstream.pick = lambda: chance.choice(members)
        assert not ask(gateway, upstream)
        wait_for_notice(gateway, "shape added", times=2)
        wait_until(lambda: ask(gateway, upstream))
        assert all(ask(gateway, upstream) for _ in range(20))


@pytest.mark.parametrize("has_changed", [True, False])
def test_a_suspicion_of_drift_ends_with_a_measurement(has_changed):
    with (
        run_upstream(Simulator(fold())) as upstream,
        serve("--upstream", upstream.url, env=WITH_KEY) as gateway,
    ):
        wait_until(lambda: ask(gateway, upstream))
        assert all(ask(gateway, upstream) for _ in range(5))
        if has_changed:
            upstream.put(Simulator(fold(CREATION)))

        def ask_suspiciously():
            uncached = [] if has_changed else [build_block(1300, is_cacheable=False)]
            request = wire.request(system=[build_block(1200), *uncached])
            return MARKER_KEY in httpx.post(f"{gateway.url}/v1/messages", json=request).json()["usage"]

        wait_until(lambda: not ask_suspiciously())
        wait_until(ask_suspiciously)
        wait_for_notice(gateway, "shape changed" if has_changed else "counts as before")
        assert ask(gateway, upstream)


def test_a_measurement_wins_over_the_file_also_after_a_restart(tmp_path):
    with run_upstream(Simulator(fold())) as upstream:
        flags = ("--upstream", upstream.url, "--ledger", tmp_path / "ledger.db")
        stale = [wire.shape(upstream.url) | {"measured_at": "2099-01-01T00:00:00Z"}]
        with serve(*flags, shapes=stale, env=WITH_KEY) as gateway:
            written = gateway.shapes_path.read_bytes()
            wait_until(lambda: ask(gateway, upstream))
            assert gateway.shapes_path.read_bytes() == written
        with serve(*flags, shapes=stale) as gateway:
            assert ask(gateway, upstream)
            gateway.process.send_signal(signal.SIGHUP)
            wait_for_notice(gateway, "reloaded")
            assert ask(gateway, upstream)


def test_a_withdrawn_route_counts_as_unmarked_with_no_ledger():
    with run_upstream(Simulator(fold())) as upstream:
        flags = ("--upstream", upstream.url, "--ledger", "off", "--metrics-port", 0)
        with serve(*flags, shapes=[wire.shape(upstream.url)]) as gateway:
            assert not ask(gateway, upstream)
            wait_until(lambda: read_metric(gateway, "unmarked_routes") == 1)
            gateway.process.send_signal(signal.SIGHUP)
            wait_until(lambda: read_metric(gateway, "unmarked_routes") == 0)


def test_a_thousand_made_up_names_leave_the_budget_for_a_busy_model(tmp_path):
    budget = 200_000
    own_tenant = {"x-tenant": "usage-gateway"}
    with run_upstream() as upstream:
        flags = ("--upstream", upstream.url, "--ledger", tmp_path / "ledger.db", "--measure-budget", budget)
        with serve(*flags, "--tenant-header", "x-tenant", env=WITH_KEY) as gateway:
            for number in range(1000):
                ask(gateway, upstream, f"made-up-{number}", system=[], headers=own_tenant)
            wait_for_notice(gateway, "waits for its share")
            assert 0 < upstream.probe_tokens <= budget / 2
        with serve(*flags, "--tenant-header", "x-tenant", env=WITH_KEY) as gateway:
            for number in range(1000, 2500):
                ask(gateway, upstream, f"made-up-{number}", system=[])
            assert upstream.probe_tokens <= budget / 2
            wait_until(lambda: ask(gateway, upstream, headers=own_tenant))
        assert upstream.probe_tokens <= budget * 0.7
    with open_ledger(tmp_path / "ledger.db") as database:
        assert database.query("SELECT count(*) FROM traffic")[0][0] <= 2000
