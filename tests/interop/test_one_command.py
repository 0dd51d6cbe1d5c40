"""`serve` measures real LiteLLM by itself, and nobody types another command."""

import re
import time
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest

from tests.support.postgres import run_postgres
from tests.support.process import serve, wait_until
from tests.support.wire import COUNTS, counts

from .bills import compute_cost, run_report, sum_counts
from .documented import run_claude_code
from .litellm_proxy import ANTHROPIC
from .relay import run_relay
from .user import (
    KEY,
    MODES,
    PATIENT_COMMAND,
    WITH_MEASURE_KEY,
    ask,
    build_prompt,
    build_prompts,
    get_counts,
    get_marker,
    open_site,
)

pytestmark = pytest.mark.interop

VERSION, NEXT_VERSION = "1.88.6", "1.91.0"
MARKED_WITHIN_SECONDS = 60
QUIET_SECONDS = 4  # Longer than a gateway takes to look for work again.
# With no flag, Claude Code takes its default. It also chooses which model each alias means.
CLAUDE_CODE_MODELS = ([], ["--model=sonnet"], ["--model=haiku"])


def list_probes(backend, model):
    return [call for call in backend.calls if call.model == model and call.is_probe]


def is_marked(site, backend, model):
    """Sends one cold stream down the wildcard route. Fails if a marked count is not the truth."""
    usage = ask(site.client, f"wild/{model}", build_prompts()["cold"], "stream")
    truth = next(call.truth for call in reversed(backend.calls) if not call.is_probe)
    assert not get_marker(usage) or get_counts(usage) == truth
    return bool(get_marker(usage))


def use_claude_code(gateway, backend, home):
    """Runs it once on each model, and returns the records. Fails if a marked count is not the truth."""

    def list_records(session):
        return [record for record in gateway.log() if record["session"] == session]

    def run(flags):
        before = len(backend.calls)
        output = run_claude_code(gateway.url, home, *flags)
        calls = [call for call in backend.calls[before:] if not call.is_probe]
        assert calls[0].truth.written  # Without a write, every treatment would give the truth.
        wait_until(lambda: len(list_records(output["session_id"])) == len(calls))
        records = list_records(output["session_id"])
        for record, call in zip(records, calls, strict=True):
            assert record["outcome"] != "normalized" or counts(record["usage"]) == call.truth
        if are_marked(records):
            assert [output["usage"][key] for key in COUNTS] == sum_counts(calls)
        return records

    return [record for flags in CLAUDE_CODE_MODELS for record in run(flags)]


def are_marked(records):
    return all(record["outcome"] == "normalized" for record in records)


def test_claude_code_stays_billable_through_a_new_key_an_upgrade_and_a_rollback(
    proxies, backend, tmp_path, monkeypatch
):
    first, upgraded = (proxies.get_url(one, is_counter_off=True) for one in (VERSION, NEXT_VERSION))
    rotated = proxies.get_url(VERSION, is_reconfigured=True, is_counter_off=True)
    folder, home, start = tmp_path / "empty", tmp_path / "home", len(backend.calls)
    folder.mkdir()
    home.mkdir()
    monkeypatch.chdir(folder)
    state = {"XDG_STATE_HOME": str(tmp_path / "state")}

    with (
        run_relay(first) as upstream,
        serve("--upstream", upstream.url, env=WITH_MEASURE_KEY | state, script=PATIENT_COMMAND) as gateway,
    ):
        for url, outcome in [
            (first, "no_shape"),
            (rotated, "upstream_changed"),
            (upgraded, "upstream_changed"),
        ]:
            upstream.switch(url)
            deadline = time.monotonic() + MARKED_WITHIN_SECONDS
            records = use_claude_code(gateway, backend, home)
            assert records[0]["outcome"] == outcome
            while not are_marked(records):
                records = use_claude_code(gateway, backend, home)
                assert time.monotonic() < deadline, gateway.stderr

        upstream.switch(rotated)
        rollback = len(backend.calls)
        assert are_marked(use_claude_code(gateway, backend, home)), gateway.stderr
        assert not any(call.is_probe for call in backend.calls[rollback:])
        assert KEY not in gateway.stdout + gateway.stderr

    # LiteLLM knows no price for a vLLM backend, so only the operator can say what it costs.
    calls, prices = backend.calls[start:], tmp_path / "prices.toml"
    models = {call.model for call in calls}
    prices.write_text("".join(f'[models."{one}"]\nlike = "anthropic/{one}"\n' for one in models))
    total = run_report("--prices", prices, env=state)["total"]
    assert len(models) == len(CLAUDE_CODE_MODELS)
    assert (total["requests"], total["settled_requests"] > 0) == (len(calls), True)
    assert Decimal("0.99") * compute_cost(calls) <= Decimal(total["exact_cost"])
    assert Decimal(total["cost"]) == compute_cost(calls)
    assert not list(folder.iterdir())


def test_the_price_probe_makes_the_streams_of_an_alias_exact(proxies, tmp_path):
    ledger = ("--ledger", tmp_path / "ledger.db")
    with open_site(proxies.get_url(VERSION), *ledger, env=WITH_MEASURE_KEY) as site:
        wait_until(
            lambda: get_marker(ask(site.client, ANTHROPIC, build_prompts()["cold"], "stream")),
            MARKED_WITHIN_SECONDS,
        )
        first = next(one for one in site.gateway.log() if one["tenant"] == "usage-gateway")
        assert (first["mode"], first["stated_cost"] > 0) == ("json", True)
        site.gateway.process.terminate()
        site.gateway.process.wait(30)
    total = run_report(*ledger)["total"]
    assert Decimal(total["exact_cost"]) >= Decimal("0.99") * Decimal(total["cost"]) > 0


@pytest.fixture(scope="module")
def postgres():
    with run_postgres() as server:
        yield server


@pytest.fixture
def replicas(proxies, postgres):
    arguments = proxies.get_url(VERSION), "--ledger", postgres.create_database()
    with (
        open_site(*arguments, env=WITH_MEASURE_KEY) as one,
        open_site(*arguments, env=WITH_MEASURE_KEY) as other,
    ):
        yield one, other


def test_two_replicas_send_one_set_of_probes(replicas, proxies, backend):
    with open_site(proxies.get_url(VERSION), env=WITH_MEASURE_KEY) as alone:
        wait_until(lambda: is_marked(alone, backend, "alone"), MARKED_WITHIN_SECONDS)
    wait_until(lambda: sum(is_marked(one, backend, "shared") for one in replicas) == 2, MARKED_WITHIN_SECONDS)
    time.sleep(QUIET_SECONDS)
    assert len(list_probes(backend, "shared")) == len(list_probes(backend, "alone")) > 0


def test_a_replica_killed_while_it_measures_blocks_nobody(replicas, backend, monkeypatch):
    def find_measurer():
        return next((one for one in replicas if '"usage-gateway"' in one.gateway.stdout), None)

    with monkeypatch.context() as patch:
        patch.setattr(backend, "usage_delay_seconds", 1)  # The measurement must outlast the kill.
        assert not is_marked(replicas[0], backend, "orphan")
        doomed = wait_until(find_measurer)
        doomed.gateway.process.kill()
        doomed.gateway.process.wait()
    assert "shape added" not in doomed.gateway.stderr
    [survivor] = [one for one in replicas if one is not doomed]
    wait_until(lambda: "shape added" in survivor.gateway.stderr, MARKED_WITHIN_SECONDS)
    wait_until(lambda: is_marked(survivor, backend, "orphan"))


def test_a_thousand_made_up_names_leave_the_budget_for_a_busy_model(proxies, backend):
    budget, start = 200_000, len(backend.calls)
    with open_site(proxies.get_url(VERSION), "--measure-budget", budget, env=WITH_MEASURE_KEY) as site:

        def make_up(number):
            ask(site.client, f"wild/made-up-{number}", build_prompt("Be brief."), "json")

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(make_up, range(1000)))
        wait_until(lambda: "waits for its share" in site.gateway.stderr)
        wait_until(lambda: is_marked(site, backend, "busy"), MARKED_WITHIN_SECONDS)
        time.sleep(QUIET_SECONDS)
    probes = [call for call in backend.calls[start:] if call.is_probe]
    assert any(call.model.startswith("made-up") for call in probes)
    fresh, written, read, _ = sum_counts(probes)
    assert fresh + written + read <= budget


def test_without_the_key_the_upstream_sees_only_what_callers_sent(proxies, backend):
    """The gateway has a working key in its environment and in each request, and must use neither."""
    start = len(backend.calls)
    with (
        run_relay(proxies.get_url(VERSION)) as upstream,
        open_site(upstream.url, env={"ANTHROPIC_API_KEY": KEY}) as site,
    ):
        for mode in MODES:
            assert site.ask("wild/unmeasured", build_prompts()["cold"], mode).record["outcome"] == "no_shape"
        time.sleep(QUIET_SECONDS)
    assert re.findall(rb"[A-Z]+ /\S* HTTP/1.1", upstream.heard) == [b"POST /v1/messages HTTP/1.1"] * len(
        MODES
    )
    assert len(backend.calls) - start == len(MODES)
