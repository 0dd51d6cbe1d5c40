"""Two gateways on one ledger."""

import json
import signal
import time
from contextlib import ExitStack

import pytest

from tests.support import wire
from tests.support.probed import WITH_KEY, ask, is_probe, read_metric, run_upstream, wait_for_notice
from tests.support.process import serve, wait_until
from usage_gateway.demo.simulator import Simulator, fold, refuse

pytestmark = pytest.mark.slow


@pytest.fixture
def upstream():
    with run_upstream() as upstream:
        yield upstream


@pytest.fixture
def start(upstream):
    with ExitStack() as stack:
        flags = ("--upstream", upstream.url, "--metrics-port", 0, "--ledger")
        yield lambda *more, **how: stack.enter_context(serve(*flags, *more, **how))


def stall_long_probes(request):
    if is_probe(request) and len(str(request)) > 5000:
        response = refuse(429, "slow down")
        response.headers["retry-after"] = "2"
        return response
    return None


def test_replicas_send_one_set_of_probes_and_share_the_shape_and_the_budget(start, upstream, ledger_flag):
    replicas = [start(ledger_flag, env=WITH_KEY) for _ in range(2)]
    wait_until(lambda: all([ask(one, upstream) for one in replicas]))  # noqa: C419
    time.sleep(4)  # a round, in which nothing more may be sent
    wait_until(
        lambda: all(
            read_metric(one, "measure_budget_used_tokens") == upstream.probe_tokens for one in replicas
        )
    )
    assert len(upstream.probes) == 8
    assert ask(start(ledger_flag), upstream)


def test_a_replica_killed_while_it_measures_blocks_nobody(start, upstream, ledger_flag):
    # The budget is too small for two claims.
    flags = (ledger_flag, "--measure-budget", 40_000)
    doomed = start(*flags, env=WITH_KEY)
    upstream.intercept = stall_long_probes
    for _ in range(20):  # they cost as much as the measuring
        assert not ask(doomed, upstream)
    wait_until(lambda: len(upstream.probes) >= 3)
    survivor = start(*flags, env=WITH_KEY)
    doomed.process.kill()
    killed_at = time.monotonic()
    upstream.intercept = lambda request: None
    wait_until(lambda: ask(survivor, upstream))
    assert time.monotonic() - killed_at < 15


def test_a_withdrawal_is_shared_outlives_a_restart_and_ends_with_sighup(start, upstream, ledger_flag):
    shapes = [wire.shape(upstream.url)]
    first, second = (start(ledger_flag, shapes=shapes) for _ in range(2))
    upstream.put(Simulator(fold()))
    assert not ask(first, upstream)
    upstream.put(Simulator())
    wait_until(lambda: not ask(second, upstream), 10)
    third = start(ledger_flag, shapes=shapes)
    assert not ask(third, upstream)
    second.process.send_signal(signal.SIGHUP)
    wait_until(lambda: all(ask(one, upstream) for one in (first, second, third)), 10)
    upstream.put(Simulator(fold()))
    assert not ask(second, upstream)
    upstream.put(Simulator())
    wait_until(lambda: not ask(first, upstream), 10)
    assert not upstream.probes


def test_an_outage_keeps_the_shapes_and_stops_the_probes(start, upstream, postgres):
    gateway = start(postgres.create_database(), env=WITH_KEY)
    wait_until(lambda: ask(gateway, upstream))
    sent = len(upstream.probes)
    postgres.stop("immediate")
    wait_for_notice(gateway, "measuring is paused")
    assert not ask(gateway, upstream, "new")
    time.sleep(2)
    assert ask(gateway, upstream)
    assert len(upstream.probes) == sent
    postgres.start()
    wait_for_notice(gateway, "measured new (json)")


def test_a_withdrawal_outlives_saving_the_file_in_another_way(start, upstream, ledger_flag):
    shape = wire.shape(upstream.url)
    gateway = start(ledger_flag, shapes=[shape])
    upstream.put(Simulator(fold()))
    assert not ask(gateway, upstream)
    gateway.process.terminate()
    gateway.process.wait(30)
    upstream.put(Simulator())
    assert not ask(start(ledger_flag, shapes=[json.loads(json.dumps(shape, sort_keys=True))]), upstream)
