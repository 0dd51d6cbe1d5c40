"""What the real command spends, by the upstream's own account."""

import threading
import time
from contextlib import ExitStack

import pytest

from tests.support.ledgers import open_ledger
from tests.support.measuring import build_block, deployment
from tests.support.probed import WITH_KEY, ask, is_probe, run_upstream, wait_for_notice
from tests.support.process import run_command, serve, wait_until
from usage_gateway.ledger.spending import sum_spending
from usage_gateway.records.clock import read_clock

pytestmark = pytest.mark.slow

QUIET_SECONDS = 1


def list_probe_costs(upstream, member):
    return [member.price(truth) for truth in upstream.probe_truths]


@pytest.mark.parametrize(("model", "stream", "probes"), [("o1-pro", False, 0), ("alias", True, 1)])
def test_tiny_requests_to_a_dear_model_wait_for_traffic_that_is_worth_measuring(
    tmp_path, model, stream, probes
):
    member = deployment("a", dollars_per_million=150)
    ledger = ("--ledger", tmp_path / "ledger.db")
    with (
        run_upstream(member) as upstream,
        serve("--upstream", upstream.url, *ledger, env=WITH_KEY) as gateway,
    ):
        for _ in range(4):
            assert not ask(gateway, upstream, model, stream=stream, system=[])
        wait_for_notice(gateway, "waits until its model's traffic")
        time.sleep(QUIET_SECONDS)
        assert len(upstream.probes) == probes
        # At most the one `price` probe was sent: under 130 tokens, at $150 for a million.
        assert sum(list_probe_costs(upstream, member)) < 130 * 150 / 10**6
        assert "waits until its model's traffic" in run_command("shapes", *ledger).stdout
        for _ in range(25):
            ask(gateway, upstream, model, stream=stream)
        wait_for_notice(gateway, "shape added")
        wait_until(lambda: ask(gateway, upstream, model, stream=stream))


def start_gateway(stack, upstream, ledger, dollars):
    flags = ("--upstream", upstream.url, "--ledger", ledger, "--measure-dollars", dollars)
    return stack.enter_context(serve(*flags, env=WITH_KEY))


def make_busy(gateway, upstream, model):
    """Its one request costs more than measuring it would."""
    assert not ask(gateway, upstream, model, system=[build_block(30_000)])


def test_the_dollar_limit_holds_for_three_replicas(postgres):
    member = deployment("a", dollars_per_million=10)
    ledger = postgres.create_database()
    with run_upstream(member) as upstream, ExitStack() as stack:
        replicas = [start_gateway(stack, upstream, ledger, 1) for _ in range(3)]
        for number in range(30):  # 30 models x 11,400 tokens x $10 for a million would be over $3
            make_busy(replicas[number % 3], upstream, f"model-{number}")
        for gateway in replicas:
            wait_for_notice(gateway, "waits for room")
        wait_until(lambda: sum(list_probe_costs(upstream, member)) > 0.7)
        time.sleep(4)
        assert sum(list_probe_costs(upstream, member)) <= 1


def test_the_dollar_limit_holds_through_kill_9(ledger_flag):
    """Each gateway dies with a long probe unanswered, which the upstream still charges for."""
    member = deployment("a", dollars_per_million=10)
    has_come = threading.Event()
    is_dead = threading.Event()

    def hold_extended_probe(request):
        if is_probe(request) and "cache_control" in request.get("system", [{}])[-1]:
            has_come.set()
            is_dead.wait(20)

    with run_upstream(member) as upstream, ExitStack() as stack:
        upstream.intercept = hold_extended_probe
        for kills in range(8):
            has_come.clear()
            is_dead.clear()
            gateway = start_gateway(stack, upstream, ledger_flag, 0.45)
            if not kills:
                make_busy(gateway, upstream, "model")
            wait_until(lambda: has_come.is_set() or "waits for room" in gateway.stderr)  # noqa: B023
            if not has_come.is_set():
                break
            gateway.process.kill()
            gateway.process.wait(20)
            is_dead.set()
            with open_ledger(ledger_flag) as database:
                database.query("DELETE FROM leases")  # in place of waiting for it to lapse
                on_record = sum_spending(database, read_clock()).total.microdollars / 10**6
            wait_until(lambda: len(upstream.probe_truths) == len(upstream.probes))
            assert sum(list_probe_costs(upstream, member)) <= on_record <= 0.45
        assert 2 <= kills < 7
