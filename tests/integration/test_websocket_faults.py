"""Sockets under slow readers, oversized messages, silence, signals and numbers."""

import resource
import socket
import struct
import threading
import time
from contextlib import ExitStack, contextmanager, suppress

import apsw
import psutil
import pytest
from websockets.exceptions import ConnectionClosed

from tests.integration.conftest import assert_clean, read_memory
from tests.integration.test_tls import AUTHORITY, build_server_context, tunnel
from tests.integration.test_websocket import REALTIME, SWITCHING, UPGRADE, paths
from tests.support.ledgers import read_ledger
from tests.support.process import serve, wait_until
from tests.support.sockets import RESPONSES, build_request, connect, scripted_upstream
from tests.support.websockets import (
    TIMEOUT_SECONDS,
    create,
    created,
    delta,
    ended,
    error,
    pass_on,
    read_close,
    socket_upstream,
    steered,
)

pytestmark = pytest.mark.slow  # each test starts a gateway of its own

MIB = 2**20
sides = pytest.mark.parametrize("side", [0, 1], ids=["client", "upstream"])


@pytest.fixture(scope="module")
def vendor():
    with socket_upstream(compression=None) as upstream:
        yield upstream


@contextmanager
def start(upstream, *flags, env=None):
    with serve("--upstream", upstream.url, *flags, env=env) as gateway:
        yield gateway
        assert_clean(gateway)


def list_certainties(records):
    return [record["certainty"] for record in records if record["endpoint"] == RESPONSES]


def begin_frame(sender, length, *, is_masked):
    """Sends only the header of a text frame."""
    sender.socket.sendall(struct.pack("!BBQ", 0x81, 127 | 0x80 * is_masked, length) + b"mask" * is_masked)


@paths
@sides
def test_a_slow_reader_holds_the_sender_back_and_loses_nothing(vendor, path, side):
    messages, sent = [delta(f"{number} " + "x" * 20_000) for number in range(5000)], []

    def flood():
        for message in messages:
            sender.send(message)
            sent.append(None)
        sender.socket.shutdown(socket.SHUT_WR)

    def has_stopped():
        before = len(sent)
        time.sleep(0.5)
        return len(sent) == before

    with start(vendor) as gateway, vendor.open(gateway.url, path) as ends:
        sender, receiver = ends[1 - side], ends[side]
        rest = read_memory(gateway, "VmRSS")
        threading.Thread(target=flood, daemon=True).start()
        wait_until(has_stopped)
        assert len(sent) < len(messages) / 2
        assert all(receiver.recv(TIMEOUT_SECONDS) == message for message in messages)
        assert read_close(receiver) is None
        assert read_memory(gateway, "VmHWM") - rest < 10 * MIB


@paths
@sides
def test_an_oversized_message_is_refused_by_its_header(vendor, path, side):
    with start(vendor) as gateway, vendor.open(gateway.url, path) as (client, server):
        pass_on(client, server, create())
        begin_frame((client, server)[side], 64 * MIB + 1, is_masked=side == 0)
        reason = "usage-gateway: a message on the socket is over the limit of 64 MiB"
        assert [read_close(client), read_close(server)] == [(1009, reason), (1001, reason)]
        record = gateway.log(2 if path == RESPONSES else 1)[-1]
        assert (record["certainty"], "64 MiB" in record["reason"]) == ("unknown", True)


def test_fragments_count_towards_the_limit(vendor):
    with start(vendor) as gateway, vendor.open(gateway.url) as (client, server):
        with suppress(ConnectionClosed):
            client.send(["x" * MIB] * 65)
        assert (read_close(client)[0], read_close(server)[0]) == (1009, 1001)


def test_a_large_request_and_a_large_answer_are_billed(vendor):
    with start(vendor) as gateway, vendor.open(gateway.url) as (client, server):
        rest = read_memory(gateway, "VmRSS")
        pass_on(client, server, create(input="x" * 60 * MIB))
        pass_on(server, client, created("resp_1"), ended("resp_1", instructions="x" * 60 * MIB))
        assert list_certainties(gateway.log(2)) == ["exact"]
        assert read_memory(gateway, "VmHWM") - rest < 200 * MIB
        wait_until(lambda: read_memory(gateway, "VmRSS") - rest < 30 * MIB)


def test_a_message_waits_for_room_in_the_buffer(vendor):
    message = create(input="x" * 30 * MIB)
    with start(vendor, "--buffer-mib=64") as gateway, vendor.open(gateway.url) as (client, server):
        with vendor.open(gateway.url) as (hog, hogs_server):
            begin_frame(hog, 50 * MIB, is_masked=True)
            pass_on(hogs_server, hog, "so the header has been read")
            threading.Thread(target=client.send, args=[message], daemon=True).start()
            with pytest.raises(TimeoutError):
                server.recv(1)
            hog.socket.shutdown(socket.SHUT_RDWR)
        assert server.recv(TIMEOUT_SECONDS) == message


def test_only_silence_that_somebody_waits_on_is_timed_out(vendor):
    with start(vendor, "--read-timeout=2") as gateway, ExitStack() as stack:
        idle, unread, silent, stalled = (
            stack.enter_context(vendor.open(gateway.url, path))
            for path in (RESPONSES, REALTIME, RESPONSES, RESPONSES)
        )
        pass_on(*idle, create())
        for message in (created("resp_1"), *[delta()] * 6, ended("resp_1")):
            time.sleep(0.4)
            pass_on(*idle[::-1], message)
        pass_on(*silent, create())
        begin_frame(stalled[0], 1000, is_masked=True)
        code, reason = read_close(silent[0])
        assert (code, "--read-timeout" in reason) == (1011, True)
        assert read_close(stalled[0]) == (1008, "usage-gateway: the client stalled")
        time.sleep(3)
        for ends in (idle, unread):
            pass_on(*ends, "still here")
        assert list_certainties(gateway.log(5)) == ["exact", "unknown"]


@pytest.mark.parametrize("workers", [1, 2])
def test_draining_lets_a_running_response_finish(vendor, tmp_path, workers):
    with (
        start(vendor, f"--ledger={tmp_path / 'ledger.db'}", "--workers", workers) as gateway,
        vendor.open(gateway.url) as idle,
        vendor.open(gateway.url) as (client, server),
    ):
        pass_on(client, server, create())
        pass_on(server, client, created("resp_1"))
        gateway.process.terminate()
        assert [read_close(end)[0] for end in idle] == [1012, 1001]
        time.sleep(1)
        pass_on(server, client, delta(), ended("resp_1"))
        assert (read_close(client)[0], read_close(server)[0]) == (1012, 1001)
        assert gateway.process.wait(TIMEOUT_SECONDS) == 0
    assert list_certainties(read_ledger(tmp_path / "ledger.db")) == ["exact"]


@pytest.mark.parametrize(
    ("before", "after", "responses"),
    [
        (steered("accepted", "resp_1"), [ended("resp_1"), created("resp_2"), ended("resp_2")], 2),
        (error(400), [ended("resp_1")], 1),
    ],
    ids=["a successor", "an error for another message"],
)
def test_draining_waits_for_all_that_may_still_come(vendor, before, after, responses):
    with (
        start(vendor) as gateway,
        vendor.open(gateway.url) as idle,
        vendor.open(gateway.url) as (client, server),
    ):
        pass_on(client, server, create())
        pass_on(server, client, created("resp_1"), before)
        gateway.process.terminate()
        assert read_close(idle[0])[0] == 1012
        pass_on(server, client, *after)
        assert read_close(client)[0] == 1012
        assert list_certainties(gateway.log(2 + responses)) == ["exact"] * responses


@paths
def test_the_drain_timeout_closes_a_socket_and_records_it(vendor, tmp_path, path):
    with (
        start(vendor, f"--ledger={tmp_path / 'ledger.db'}", "--drain-timeout=3") as gateway,
        vendor.open(gateway.url, path) as (client, server),
    ):
        pass_on(client, server, create())
        gateway.process.terminate()
        wait_until(lambda: "draining open requests" in gateway.stderr)
        pass_on(server, client, created("resp_1"))
        assert read_close(client)[0] == 1012
        assert gateway.process.wait(TIMEOUT_SECONDS) == 0
    last = read_ledger(tmp_path / "ledger.db")[-1]
    assert (last["certainty"], "shut down" in last["reason"]) == ("unknown", True)


def test_a_kill_loses_no_row_and_no_counts_that_a_client_has(vendor, tmp_path):
    with (
        start(vendor, f"--ledger={tmp_path / 'ledger.db'}") as gateway,
        vendor.open(gateway.url, REALTIME),
        vendor.open(gateway.url) as (client, server),
    ):
        pass_on(client, server, create("a"), create("b"))
        pass_on(server, client, created("resp_1", "a"), ended("resp_1", 5, "a"))
        gateway.process.kill()
        gateway.process.wait()
    rows = read_ledger(tmp_path / "ledger.db")
    assert [row["certainty"] for row in rows] == ["unknown", "free", "exact", "unknown"]
    assert rows[2]["charges"][0]["output_tokens"] == 5


def test_a_request_and_a_last_event_wait_for_the_ledger(vendor, tmp_path):
    path = tmp_path / "ledger.db"
    with start(vendor, f"--ledger={path}") as gateway, vendor.open(gateway.url) as (client, server):
        pass_on(server, client, "so the handshake has its record")
        database = apsw.Connection(str(path))
        database.set_busy_timeout(TIMEOUT_SECONDS * 1000)
        for sender, receiver, message in [(client, server, create()), (server, client, ended("resp_1"))]:
            database.execute("BEGIN IMMEDIATE")
            sender.send(message)
            with pytest.raises(TimeoutError):
                receiver.recv(0.5)
            database.execute("ROLLBACK")
            assert receiver.recv(TIMEOUT_SECONDS) == message
        database.execute("BEGIN IMMEDIATE")
        client.send(create())
        assert (read_close(client)[0], read_close(server)[0]) == (1013, 1001)
        database.close()
        assert list_certainties(gateway.log(3)) == ["exact", "free"]


@pytest.mark.parametrize("has_proxy", [False, True])
def test_a_tls_upstream(has_proxy):
    with (
        socket_upstream(ssl=build_server_context("127.0.0.1")) as vendor,
        scripted_upstream() as proxy,
        AUTHORITY.cert_pem.tempfile() as authority,
    ):
        proxy.play(tunnel)
        env = {"SSL_CERT_FILE": authority} | ({"HTTPS_PROXY": proxy.url} if has_proxy else {})
        with start(vendor, env=env) as gateway, vendor.open(gateway.url) as (client, server):
            pass_on(client, server, create(input="x" * 3 * MIB))
            pass_on(server, client, created("resp_1"), delta("x" * 3 * MIB), delta(), ended("resp_1"))
            server.close(4000, "bye")
            assert read_close(client) == (4000, "bye")
            assert list_certainties(gateway.log(2)) == ["exact"]
        assert len(proxy.received) == has_proxy


def test_2000_idle_sockets_take_little_memory_and_leave_nothing_behind(upstream):
    def open_and_close():
        with ExitStack() as stack:
            for _ in range(2000):
                client = stack.enter_context(connect(gateway, request))
                assert client.recv(1000).startswith(b"HTTP/1.1 101")
            held = read_memory(gateway, "VmRSS")
        wait_until(lambda: psutil.Process(gateway.process.pid).num_fds() < 100)
        return held

    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    request = build_request(RESPONSES, b"", *UPGRADE, method="GET")
    upstream.answer(SWITCHING, then=lambda call: call.wait_for_close())
    with start(upstream) as gateway:
        rest = read_memory(gateway, "VmRSS")
        first, second = open_and_close(), open_and_close()
    assert first - rest < 2000 * 50_000
    assert second - first < (first - rest) / 4
