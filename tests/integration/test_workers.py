"""`serve --workers` as an operator meets it. The tests of its ledger are in ledger/test_workers.py."""

import http.client
import json
import os
import signal
import socket
import subprocess
import threading
import time
from collections import Counter
from contextlib import ExitStack, closing

import psutil
import pytest

from tests.support import wire
from tests.support.ledgers import read_ledger
from tests.support.probed import WITH_KEY, read_metric, run_upstream, wait_for_notice
from tests.support.process import (
    COMMAND,
    clean_environment,
    list_workers,
    run_command,
    serve,
    wait_until,
)
from tests.support.sockets import begin, build_request, chunk, connect, exchange, head, read_until, response
from tests.support.workers import (
    connect_to,
    connect_to_each,
    find_holders,
    has_ended,
    is_marked,
    is_refusing,
    post,
    wait_for_new_worker,
)
from usage_gateway.demo.simulator import Simulator, fold

from .conftest import assert_clean
from .test_operations import COLD, MESSAGE, scrape

slow = pytest.mark.slow


@pytest.fixture
def ledger(tmp_path):
    return tmp_path / "ledger.db"


@pytest.fixture
def start(ledger):
    with ExitStack() as stack:

        def start(upstream, *flags, **how):
            how.setdefault("shapes", wire.both_modes(upstream.url))
            own = ("--upstream", upstream.url, "--workers", 2, "--ledger", ledger, "--metrics-port", 0)
            gateway = stack.enter_context(serve(*own, *flags, **how))
            stack.callback(assert_clean, gateway)
            return gateway

        yield start


@pytest.fixture
def simulated():
    with run_upstream() as upstream:
        yield upstream


@pytest.fixture
def may_finish(upstream):
    """The upstream's streams stay open until it is set."""
    event, rest = threading.Event(), chunk(wire.delta(COLD) + wire.STOP) + chunk(b"")
    upstream.answer(
        head("stream") + chunk(wire.start(COLD)), then=lambda call: event.wait(60) and call.send(rest)
    )
    yield event
    event.set()


def open_streams(gateway):
    streams = [post(connection, stream=True) for connection in connect_to_each(gateway)]
    for stream in streams:
        read_until(stream, b"message_start")
    return streams


def count_requests(gateway):
    return sum(value for key, value in scrape(gateway).items() if key[0] == "requests_total")


def test_two_workers_share_the_port_the_ledger_the_log_and_the_metrics(start, upstream, ledger):
    upstream.answer(MESSAGE)
    gateway = start(upstream)
    assert [is_marked(connection) for connection in connect_to_each(gateway)] == [True, True]
    wait_until(lambda: count_requests(gateway) == 2)
    assert sorted(gateway.log(2), key=lambda record: record["id"]) == read_ledger(ledger)
    notices = gateway.stderr.splitlines()
    assert len(notices) == len(set(notices)) and gateway.stderr.count("shape: ") == 2


def test_the_default_is_one_process(gateway):
    assert not psutil.Process(gateway.process.pid).children()


@slow
def test_a_burst_of_connections_is_spread(start, upstream):
    gateway = start(upstream)
    first, _ = gateway.list_workers()
    first.suspend()  # on one shared listener, the other would take them all
    with ExitStack() as stack:
        for _ in range(64):
            stack.enter_context(connect(gateway))
        time.sleep(1)
        first.resume()
        wait_until(lambda: len(find_holders(gateway)) == 64)
        shares = Counter(find_holders(gateway).values())
    assert len(shares) == 2 and min(shares.values()) >= 12


@slow
def test_a_bad_start_is_one_line_and_a_second_gateway_is_refused(start, upstream, tmp_path):
    running = start(upstream)
    (bad := tmp_path / "bad").write_text("{")
    for flags, cause in [
        (["--port", running.address[1]], "in use"),
        (["--metrics-port", running.address[1]], "can't serve metrics"),
        (["--shapes", bad], "not valid JSON"),
        (["--metrics-port", 0, "--prices", bad], "--prices"),
        (["--ledger", bad], "not a ledger"),
    ]:
        done = run_command("serve", "--upstream", upstream.url, "--port", 0, "--workers", 2, *flags)
        [line] = done.stderr.splitlines()
        assert (done.returncode, cause in line, "worker" in line.replace(str(bad), "")) == (2, True, False)


@pytest.fixture
def starting(upstream, tmp_path):
    """A gateway in a process group of its own, whose two workers have only just been spawned."""
    (shapes := tmp_path / "shapes.json").write_bytes(wire.shapes_file([]))
    flags = ["--upstream", upstream.url, "--port", "0", "--workers", "2", "--shapes", shapes]
    with subprocess.Popen(
        [*COMMAND, "serve", *flags],
        env=clean_environment(),
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            wait_until(lambda: len(list_workers(process)) == 2)
            process.workers, process.shapes_path = list_workers(process), shapes
            yield process
        finally:
            process.kill()


def read_notices_until(process, text, times=1):
    notices = ""
    while notices.count(text) < times:
        line = process.stderr.readline()
        assert line, notices
        notices += line
    return notices


@slow
@pytest.mark.parametrize("cause", ["it was killed by signal 9", "not valid JSON"])
def test_a_first_worker_that_cannot_start_stops_all(starting, cause):
    if "killed" in cause:
        starting.workers[0].kill()
    else:
        starting.shapes_path.write_text("{")
    [line] = starting.communicate(timeout=30)[1].splitlines()
    assert (starting.returncode, "could not start" in line, cause in line) == (2, True, True)
    assert all(map(has_ended, starting.workers))


@slow
def test_sighup_waits_for_workers_that_are_starting(starting):
    os.killpg(starting.pid, signal.SIGHUP)
    assert "replaced" not in read_notices_until(starting, "reloaded the shapes", 2)
    assert list_workers(starting) == starting.workers


@slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_stop_during_the_start_is_clean(starting, number):
    os.killpg(starting.pid, number)
    assert (starting.communicate(timeout=30)[1], starting.returncode) == ("", 0)


@slow
@pytest.mark.parametrize("workers", [1, 2])
def test_sighup_at_any_moment_of_the_exit_is_harmless(start, upstream, workers):
    process = start(upstream, "--workers", workers).process
    process.terminate()
    while process.poll() is None:
        process.send_signal(signal.SIGHUP)
        time.sleep(0.002)
    assert process.returncode == 0


@slow
def test_workers_that_are_starting_do_not_outlive_their_parent(starting):
    starting.kill()
    wait_until(lambda: all(map(has_ended, starting.workers)))


@slow
def test_sigterm_closes_the_port_and_drains_every_worker(start, upstream, may_finish, ledger):
    gateway = start(upstream)
    workers, streams = gateway.list_workers(), open_streams(gateway)
    idle = connect_to_each(gateway)
    gateway.process.terminate()
    wait_until(lambda: is_refusing(gateway))
    for connection in idle:
        connection.request("GET", "/readyz")
        assert json.load(connection.getresponse()) == {"status": "draining"}
    gateway.process.terminate()  # only a SIGINT ends them
    time.sleep(1.5)
    wait_until(lambda: read_metric(gateway, "open_streams") == 2)
    may_finish.set()
    assert all(b"message_stop" in stream.read() for stream in streams)
    assert gateway.process.wait(20) == 0 and all(map(has_ended, workers))
    assert [record["certainty"] for record in read_ledger(ledger)] == ["exact"] * 2


@slow
def test_ctrl_c_counts_once_and_a_second_one_ends_open_requests(start, upstream, may_finish, ledger):
    gateway = start(upstream, script="import os; os.setsid(); import usage_gateway.__main__")
    streams = open_streams(gateway)
    os.killpg(gateway.process.pid, signal.SIGINT)
    wait_for_notice(gateway, "draining open requests (1)", 2)
    for worker in gateway.list_workers():  # the terminal's signal may also come after the supervisor's
        worker.send_signal(signal.SIGINT)
    time.sleep(1.5)
    assert gateway.process.poll() is None and not gateway.stdout
    os.killpg(gateway.process.pid, signal.SIGINT)
    assert gateway.process.wait(20) == 0
    for stream in streams:
        with pytest.raises((http.client.IncompleteRead, ConnectionError)):
            stream.read()
    assert [record["certainty"] for record in read_ledger(ledger)] == ["partial"] * 2


@slow
def test_no_process_outlives_a_killed_parent(start, upstream, may_finish, ledger):
    gateway = start(upstream)
    children, streams = psutil.Process(gateway.process.pid).children(), open_streams(gateway)
    gateway.process.kill()
    wait_until(lambda: all(map(has_ended, children)), 10)
    assert [record["certainty"] for record in read_ledger(ledger)] == ["partial"] * len(streams)
    assert len(gateway.log()) == 2
    socket.create_server(gateway.address).close()


@slow
def test_a_dead_workers_connections_wait_for_its_replacement_and_no_counter_steps_back(start, upstream):
    def read_counters():
        return {key: n for key, n in scrape(gateway).items() if key[0].endswith(("_total", "_count"))}

    upstream.answer(MESSAGE)
    gateway = start(upstream)
    workers, seen = gateway.list_workers(), {}
    for answered in (20, 40):
        gateway.list_workers()[0].kill()
        wait_for_notice(gateway, "was killed by signal 9, and is replaced", answered // 20)
        for _ in range(20):
            assert exchange(gateway, build_request()).status == 200
            counters = read_counters()
            assert all(counters[key] >= before for key, before in seen.items())
            seen = counters
        wait_until(lambda answered=answered: count_requests(gateway) == answered)
    assert len(gateway.list_workers()) == 2 and workers[0] not in gateway.list_workers()
    assert gateway.stderr.count("listening on") == 1


@slow
def test_a_worker_that_is_told_to_stop_is_replaced_while_it_drains(start, upstream, may_finish):
    gateway = start(upstream)
    workers = gateway.list_workers()
    stream = post(connect_to(gateway, workers[0]), stream=True)
    workers[0].terminate()
    connect_to(gateway, wait_for_new_worker(gateway, workers)).close()
    may_finish.set()
    assert b"message_stop" in stream.read()
    wait_until(lambda: len(gateway.list_workers()) == 2)
    assert gateway.stderr.count("is replaced") == 1


@slow
def test_a_replacement_that_cannot_start_is_tried_again_after_a_pause(start, upstream):
    gateway = start(upstream)
    known = gateway.list_workers()
    known[0].kill()
    known.append(wait_for_new_worker(gateway, known))
    killed_at = time.monotonic()
    known[-1].kill()
    replacement = wait_for_new_worker(gateway, known)
    assert time.monotonic() - killed_at > 4 and "could not start" in gateway.stderr
    connect_to(gateway, replacement).close()


@slow
def test_a_replacement_starts_beside_a_bad_shapes_file(start, upstream):
    upstream.answer(MESSAGE)
    gateway = start(upstream)
    workers, good = gateway.list_workers(), gateway.shapes_path.read_bytes()
    gateway.shapes_path.write_text("{")
    workers[0].kill()
    connection = connect_to(gateway, wait_for_new_worker(gateway, workers))
    assert not is_marked(connection)
    wait_for_notice(gateway, "starting without the file's shapes")
    gateway.shapes_path.write_bytes(good)
    wait_until(lambda: is_marked(connection))


@slow
def test_a_withdrawal_reaches_the_other_worker_and_sighup_ends_it(start, simulated):
    gateway = start(simulated)
    workers = gateway.list_workers()
    first, second = connect_to_each(gateway)
    simulated.put(Simulator(fold()))
    assert not is_marked(first)
    simulated.put(Simulator())
    wait_until(lambda: not is_marked(second))
    wait_until(lambda: read_metric(gateway, "withdrawn_shapes") == 1)
    gateway.process.send_signal(signal.SIGHUP)
    wait_until(lambda: is_marked(first) and is_marked(second))
    assert gateway.list_workers() == workers


@slow
def test_workers_measure_a_route_once_from_one_budget(start, simulated, ledger_flag):
    gateway = start(simulated, "--ledger", ledger_flag, shapes=None, env=WITH_KEY)
    connections = connect_to_each(gateway)
    wait_until(lambda: all([is_marked(one) for one in connections]))  # noqa: C419
    time.sleep(4)  # a round, in which nothing more may be sent
    wait_until(lambda: read_metric(gateway, "measure_budget_used_tokens") == simulated.probe_tokens)
    assert len(simulated.probes) == 8
    assert read_metric(gateway, "measure_budget_tokens") == 2_000_000
    assert read_metric(gateway, "measure_budget_dollars") == 5
    assert read_metric(gateway, "measurements_total") == read_metric(gateway, "shapes") == 1


@slow
def test_the_metrics_are_those_of_one_process(start, upstream, tmp_path):
    stored = {"id": "r1", "model": "gpt-5", "status": "completed", "usage": {"input_tokens": 9}}
    stored["usage"]["output_tokens"] = 4

    def drive(gateway, connections):
        for connection, own_model in zip(connections, "ab", strict=True):
            upstream.answer(MESSAGE)
            marks = [is_marked(connection, model) for model in (wire.MODEL, "unmeasured", own_model)]
            assert marks == [True, False, False]
            upstream.answer(response(json.dumps(stored).encode()))
            connection.request("GET", "/v1/responses/r1")
            connection.getresponse().read()
        wait_until(lambda: count_requests(gateway) == 8 and read_metric(gateway, "unmarked_routes") == 3)
        # A worker's last status may be from the middle of a request.
        wait_until(lambda: read_metric(gateway, "buffered_bytes") == 0)
        return scrape(gateway)

    alone, together = start(upstream, "--workers", 1, "--ledger", tmp_path / "alone.db"), start(upstream)
    expected = drive(alone, [http.client.HTTPConnection(*alone.address)] * 2)
    found = drive(together, connect_to_each(together))
    assert found.keys() == expected.keys() and found["tokens_total", "input", "gpt-5"] == 9
    steady = [key for key in found if "seconds" not in key[0] and not key[0].startswith("process_")]
    assert {key: found[key] for key in steady} == pytest.approx({key: expected[key] for key in steady})
    assert found["process_max_fds",] == expected["process_max_fds",]
    processes = [psutil.Process(together.process.pid), *together.list_workers()]
    memory = sum(one.memory_info().rss for one in processes)
    assert found["process_resident_memory_bytes",] == pytest.approx(memory, rel=0.1)


@slow
def test_the_buffer_is_divided_among_the_workers(start, upstream, may_finish):
    gateway = start(upstream, "--buffer-mib", 8)
    worker, _ = gateway.list_workers()
    size = 3 * 2**20  # two would fit in the whole buffer
    with closing(connect_to(gateway, worker)) as first, closing(connect_to(gateway, worker)) as second:
        upload = build_request(body=b" " * (size - 1), framing=f"content-length: {size}")
        first.sock.sendall(upload)
        wait_until(lambda: read_metric(gateway, "buffered_bytes") >= size - 1)
        second.sock.sendall(upload)
        assert begin(second.sock).status == 503
