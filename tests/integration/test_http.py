"""Connections, redirects and limits, against the real process or the real transport."""

import asyncio
import json
import resource
import socket
import threading
import time
from contextlib import ExitStack

import httpx
import psutil
import pytest

from tests.integration.conftest import assert_clean
from tests.integration.test_operations import scrape
from tests.support import wire
from tests.support.process import serve, wait_until
from tests.support.sockets import (
    CHAT,
    ENDPOINTS,
    MESSAGES,
    Call,
    begin,
    break_off,
    build_request,
    chunk,
    connect,
    exchange,
    hang_up,
    head,
    response,
    scripted_upstream,
)
from usage_gateway.config.settings import Settings
from usage_gateway.wire import transport
from usage_gateway.wire.transport import UpstreamTransport

COLD = wire.usage("19357/19349/-")


@pytest.fixture(scope="module")
def small(upstream):
    """A gateway with little memory, before an upstream with a base path."""
    url = f"{upstream.url}/team/a"
    with serve(
        "--upstream", url, "--buffer-mib", 8, "--metrics-port", 0, shapes=wire.both_modes(url)
    ) as process:
        yield process
        assert_clean(process)


@pytest.mark.parametrize("path", [*ENDPOINTS, "/v1/models"])
def test_the_upstreams_base_path_goes_on_the_wire(small, upstream, path):
    upstream.answer(response(b"{}"))
    exchange(small, build_request(f"{path}?a=1"))
    assert upstream.requests == [f"POST /team/a{path}?a=1 HTTP/1.1"]


@pytest.mark.parametrize(
    ("location", "expected"),
    [
        ("{url}/team/a/v1/messages?beta=true", "/v1/messages?beta=true"),
        ("/team/a/v1/messages", "/v1/messages"),
        ("{url}/team/a/v10", None),
        ("{url}/login", None),
        ("//other.test/team/a/v1/messages", None),
        ("https://files.test/team/a/v1/messages", None),
    ],
)
def test_a_redirect_to_the_upstream_leads_back_to_the_gateway(small, upstream, location, expected):
    location = location.format(url=upstream.url)
    upstream.answer(response(b"", "json", f"location: {location}", status="307 Moved"))
    assert exchange(small, build_request("/v1/messages/")).getheader("location") == (expected or location)


@pytest.mark.parametrize("path", ENDPOINTS)
def test_an_http_1_0_client_gets_a_plain_body(gateway, upstream, path):
    events = [wire.start(COLD), wire.text("Hi"), wire.delta(COLD), wire.STOP, b""]
    upstream.answer(head("stream"), then=lambda call: [call.send(chunk(event)) for event in events])
    with connect(gateway, build_request(path).replace(b"HTTP/1.1", b"HTTP/1.0")) as connection:
        top, _, body = connection.makefile("rb").read().partition(b"\r\n\r\n")
    assert b"chunked" not in top
    assert (body.startswith(b"event: "), body.endswith(wire.STOP), b"\r" in body) == (True, True, False)


def test_an_http_1_0_client_can_tell_a_broken_body_from_a_whole_one(gateway, upstream):
    upstream.answer(head("stream") + chunk(wire.start(COLD)), then=break_off)
    request = build_request().replace(b"HTTP/1.1", b"HTTP/1.0")
    with connect(gateway, request) as connection, pytest.raises(ConnectionResetError):
        connection.makefile("rb").read()


def assert_an_early_refusal_is_heard(gateway, upstream, path):
    def refuse(call):
        call.send(head(status="429 Slow", length=2))
        time.sleep(0.0003)
        call.send(b"{}")
        break_off(call)

    upstream.play(refuse)
    request = build_request(path, bytes(5_000_000))
    assert [exchange(gateway, request).status for _ in range(10)] == [429] * 10


@pytest.mark.parametrize("path", [MESSAGES, CHAT])
def test_an_upstream_that_answers_and_closes_in_mid_upload_is_heard(gateway, upstream, path):
    assert_an_early_refusal_is_heard(gateway, upstream, path)


def test_a_client_that_wants_its_connection_closed_gets_an_early_answer_too(gateway):
    request = build_request(
        MESSAGES, bytes(20_000_000), "connection: close", framing="content-length: 99000000"
    )
    assert exchange(gateway, request).status == 413


def test_a_body_with_the_identity_coding_ends_with_its_connection(gateway, upstream):
    upstream.answer(b"HTTP/1.1 200 OK\r\ntransfer-encoding: identity\r\n\r\nall", then=hang_up)
    assert exchange(gateway, build_request("/v1/files")).body == b"all"


def test_uploads_share_one_budget_and_small_requests_are_still_served(small, upstream):
    upstream.answer(response(b"{}"))
    request = build_request(MESSAGES, bytes(3 * 2**20))
    with connect(small, request[:-1]) as first, connect(small, request[:-1]) as second:
        wait_until(lambda: scrape(small)[("buffered_bytes",)] == 6 * 2**20 - 2)
        chunked = build_request(
            MESSAGES, chunk(bytes(3 * 2**20)) + chunk(b""), framing="transfer-encoding: chunked"
        )
        for refused in (exchange(small, request), exchange(small, chunked)):
            assert (refused.status, refused.getheader("retry-after"), upstream.requests) == (503, "1", [])
        assert exchange(small, build_request()).status == 200
        assert exchange(small, build_request(CHAT, bytes(3 * 2**20))).status == 200
        for connection in (first, second):
            connection.sendall(b"\0")
            assert begin(connection).status == 200
    wait_until(lambda: scrape(small)[("buffered_bytes",)] == 0)
    assert exchange(small, build_request(MESSAGES, bytes(9 * 2**20))).status == 200


def test_a_response_that_there_is_no_room_for_passes_unmarked_with_its_counts(small, upstream):
    body = json.dumps(wire.message(COLD, "x" * 4 * 2**20)).encode()
    upstream.answer(response(body))
    with connect(small, build_request(MESSAGES, bytes(5 * 2**20))[:-1]):
        wait_until(lambda: scrape(small)[("buffered_bytes",)] == 5 * 2**20 - 1)
        assert exchange(small, build_request()).body == body
        line = wait_until(lambda: [line for line in small.log() if line["certainty"] == "unverified"])[-1]
    assert wire.counts(line["charges"][0]) == (8, 19349, 0, 2)
    wait_until(lambda: scrape(small)[("buffered_bytes",)] == 0)
    assert wire.MARKER.encode() in exchange(small, build_request()).body


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
def test_running_out_of_descriptors_is_told_and_resets_nobody(small):
    watched = psutil.Process(small.process.pid)
    limits = watched.rlimit(resource.RLIMIT_NOFILE)
    watched.rlimit(resource.RLIMIT_NOFILE, (watched.num_fds() + 2, limits[1]))
    with ExitStack() as stack:
        request = b"GET /healthz HTTP/1.1\r\n\r\n"
        connections = [stack.enter_context(connect(small, request)) for _ in range(30)]
        try:
            wait_until(lambda: "new connections must wait (Too many open files)" in small.stderr)
        finally:
            watched.rlimit(resource.RLIMIT_NOFILE, limits)
        assert [begin(connection).status for connection in connections] == [200] * 30
    assert scrape(small)[("accept_failures_total",)] > 0


def test_a_request_may_think_for_an_hour():
    assert Settings(upstream="http://llm.test").read_timeout >= 3600


@pytest.mark.anyio
class TestTransport:
    """Under a plain httpx client, as `measure` uses it."""

    @pytest.fixture
    async def client(self, upstream):
        async with httpx.AsyncClient(
            transport=UpstreamTransport(upstream.url), base_url=upstream.url
        ) as client:
            yield client

    async def list_ports(self, client, upstream, monkeypatch, pauses, *lines):
        """The source port of each request, with the pool's clock moved on before it."""
        ports, now = [], time.monotonic()
        upstream.answer(
            response(b"{}", "json", *lines), then=lambda call: ports.append(call.client_address[1])
        )
        for number, pause in enumerate(pauses, start=1):
            now += pause
            monkeypatch.setattr(transport, "monotonic", lambda now=now: now)
            await client.post(MESSAGES)
            wait_until(lambda number=number: len(ports) == number)
        return [ports.index(port) for port in ports]

    async def test_it_carries_whole_and_streamed_bodies(self, client, upstream):
        async def pieces():
            yield b"in "
            yield b"pieces"

        upstream.play(lambda call: call.send(response(call.read_body(), "stream")))
        assert (await client.post(f"{MESSAGES}?a=b", json={"a": 1})).json() == {"a": 1}
        assert (await client.post(MESSAGES, content=pieces())).text == "in pieces"
        assert upstream.requests[0] == "POST /v1/messages?a=b HTTP/1.1"

    async def test_no_answer_spoils_the_next_one_on_its_connection(self, client, upstream):
        answers = [
            ("POST", head("stream") + chunk(b"ok") + b"0\r\nconnection: close\r\n\r\n"),
            ("HEAD", response(b"ok").removesuffix(b"ok")),
            ("POST", response(b"ok")),
        ]
        for method, answer in answers * 2:
            upstream.answer(answer)
            assert (await client.request(method, MESSAGES)).text == ("" if method == "HEAD" else "ok")

    async def test_it_keeps_the_clients_read_timeout(self, client, upstream):
        upstream.answer(b"", then=Call.wait_for_close)
        with pytest.raises(httpx.ReadTimeout):
            await client.post(MESSAGES, timeout=0.05)
        assert await asyncio.to_thread(upstream.closed.wait, 10)

    @pytest.mark.parametrize(
        ("lines", "expected"), [([], [0, 0, 0, 3]), (["Keep-Alive: timeout=2"], [0, 0, 2, 3])]
    )
    async def test_an_idle_connection_is_dropped_in_time(
        self, client, upstream, monkeypatch, lines, expected
    ):
        assert await self.list_ports(client, upstream, monkeypatch, [0, 0.5, 1.5, 4.5], *lines) == expected

    async def test_a_busy_connection_is_replaced_after_a_minute(self, client, upstream, monkeypatch):
        assert await self.list_ports(client, upstream, monkeypatch, [0] + [3.5] * 19) == [0] * 18 + [18] * 2

    async def test_a_shortcut_never_overtakes_a_chunk_that_is_being_handled(self, client, upstream):
        upstream.answer(head("stream") + chunk(b"first"), then=Call.wait_for_close)
        async with client.stream("POST", MESSAGES) as answer:
            connection, taken = answer.stream._stream.connection, []
            connection.shortcut = lambda data: taken.append(data) or True
            assert await connection.read_chunk() == b"first"
            connection.data_received(chunk(b"second"))
            assert await connection.read_chunk() == b"second"
            waiting = asyncio.create_task(connection.read_chunk())
            await asyncio.sleep(0)
            connection.data_received(chunk(b"third"))
            connection.data_received(chunk(b""))
            with pytest.raises(StopAsyncIteration):
                await waiting
            assert taken == [b"third"]

    async def test_its_sockets_use_tcp_keep_alive(self, client, upstream):
        upstream.answer(response(b"{}"))
        async with client.stream("POST", MESSAGES) as answer:
            plain = answer.stream._stream.connection.transport.get_extra_info("socket")
            assert plain.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
            assert plain.getsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE) <= 120


@pytest.mark.slow
def test_a_request_that_meets_the_shutdown_is_served_and_readiness_fails():
    may_finish = threading.Event()
    with scripted_upstream() as upstream, serve("--upstream", upstream.url) as gateway:
        upstream.answer(b"", then=lambda call: may_finish.wait(20) and call.send(response(b"{}")))
        with connect(gateway, build_request()) as busy, connect(gateway) as idle, connect(gateway) as probe:
            wait_until(lambda: upstream.received)
            assert httpx.get(f"{gateway.url}/readyz").status_code == 200
            gateway.process.terminate()
            wait_until(lambda: "draining" in gateway.stderr)
            idle.sendall(build_request())
            probe.sendall(b"GET /readyz HTTP/1.1\r\n\r\n")
            may_finish.set()
            answers = [begin(connection) for connection in (busy, idle, probe)]
        assert [(one.status, one.getheader("connection")) for one in answers] == [
            (status, "close") for status in (200, 200, 503)
        ]
        assert gateway.process.wait(20) == 0


@pytest.mark.parametrize("seconds", [0.05, pytest.param(3, marks=pytest.mark.slow)])
@pytest.mark.parametrize("path", ENDPOINTS)
def test_a_client_that_half_closes_gets_its_answer(gateway, upstream, path, seconds):
    def answer_late(call):
        call.read_body()
        time.sleep(seconds)
        call.send(response(b'{"late":true}'))

    upstream.play(answer_late)
    with connect(gateway, build_request(path)) as connection, connection.makefile("rb") as reader:
        connection.shutdown(socket.SHUT_WR)
        answer = reader.read()
    assert answer.startswith(b"HTTP/1.1 200 OK\r\n")
    assert answer.endswith(b'\r\n\r\n{"late":true}')


def test_a_client_that_half_closes_and_then_leaves_closes_the_upstream_request(gateway, upstream):
    upstream.answer(b"", then=Call.wait_for_close)
    with connect(gateway, build_request()) as connection:
        connection.shutdown(socket.SHUT_WR)
        wait_until(lambda: upstream.received)
        assert not upstream.closed.wait(0.1)
    assert upstream.closed.wait(1)
