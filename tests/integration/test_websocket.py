"""A WebSocket works through the gateway as it does without it."""

import socket
import struct

import pytest
from websockets.exceptions import InvalidStatus
from websockets.frames import Frame, Opcode

from tests.integration.conftest import assert_clean
from tests.support.core import load_registry
from tests.support.process import serve, wait_until
from tests.support.sockets import KEY, RESPONSES, build_request, connect, exchange, response
from tests.support.websockets import (
    MODEL,
    TIMEOUT_SECONDS,
    create,
    created,
    delta,
    ended,
    open_socket,
    pass_on,
    read_close,
    socket_upstream,
)
from usage_gateway.config.settings import Settings
from usage_gateway.server.app import create_app, create_gateway
from usage_gateway.wire.background import run_server
from usage_gateway.wire.server import Server

REALTIME = "/v1/realtime?model=gpt-realtime"
UPGRADE = ("connection: Upgrade", "upgrade: websocket")
SWITCHING = b"HTTP/1.1 101 Switching Protocols\r\nconnection: upgrade\r\nupgrade: websocket\r\n\r\n"
paths = pytest.mark.parametrize("path", [RESPONSES, REALTIME])


@pytest.fixture(scope="module")
def vendor():
    def add_header(connection, request, answer):
        answer.headers["x-codex-turn-state"] = "abc"

    def choose(connection, offered):
        return offered[0] if offered else None

    with socket_upstream(process_response=add_header, select_subprotocol=choose, max_queue=None) as upstream:
        yield upstream


@pytest.fixture(scope="module")
def _shared_proxy(vendor):
    with serve("--upstream", vendor.url, "--tenant-header=x-tenant", "--tag-header=x-job") as process:
        yield process


@pytest.fixture
def proxy(_shared_proxy):
    yield _shared_proxy
    assert_clean(_shared_proxy)


def read_records(proxy, tenant, count):
    def find():
        records = [record for record in proxy.log() if record["tenant"] == tenant]
        return records if len(records) >= count else None

    return wait_until(find)


@paths
def test_the_handshakes_headers_pass_both_ways(proxy, vendor, path):
    with vendor.open(proxy.url, path, {"openai-beta": "x"}, subprotocols=["realtime"]) as (client, server):
        sent = server.request.headers
        assert (server.request.path, sent["authorization"]) == (path, f"Bearer {KEY}")
        assert (sent["openai-beta"], client.response.headers["x-codex-turn-state"]) == ("x", "abc")
        assert client.subprotocol == "realtime"
        assert ("sec-websocket-extensions" in client.response.headers) == (path == REALTIME)


@paths
@pytest.mark.parametrize("compression", [None, "deflate"])
def test_messages_pass_unchanged_and_in_order(proxy, vendor, path, compression):
    sizes = (0, 1, 125, 126, 65_535, 65_536, 700_000)
    messages = [*("x" * size for size in sizes), "é😀", b"\x00\xff", "{not json", *map(delta, range(300))]
    with vendor.open(proxy.url, path, compression=compression, max_queue=None) as ends:
        for sender, receiver in (ends, ends[::-1]):
            for message in messages:
                sender.send(message)
            assert sender.ping().wait(TIMEOUT_SECONDS)
            assert [receiver.recv(TIMEOUT_SECONDS) for _ in messages] == messages


@paths
@pytest.mark.parametrize("closer", [0, 1], ids=["client", "upstream"])
def test_a_close_code_and_its_reason_pass(proxy, vendor, path, closer):
    with vendor.open(proxy.url, path) as ends:
        ends[closer].close(4321, "Tschüss")
        assert [read_close(end) for end in ends] == [(4321, "Tschüss")] * 2


@paths
@pytest.mark.parametrize("cutter", [0, 1], ids=["client", "upstream"])
@pytest.mark.parametrize("resets", [False, True])
def test_a_cut_passes_as_a_cut(proxy, vendor, path, cutter, resets):
    tenant = f"cut {path} {cutter} {resets}"
    with vendor.open(proxy.url, path, {"x-tenant": tenant}) as (client, server):
        pass_on(client, server, create())
        pass_on(server, client, created("resp_1"), delta())
        ends = client, server
        ends[cutter].socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", resets, 0))
        ends[cutter].socket.shutdown(socket.SHUT_RD if resets else socket.SHUT_RDWR)
        assert read_close(ends[1 - cutter]) is None
    last = read_records(proxy, tenant, 2 if path == RESPONSES else 1)[-1]
    assert last["certainty"] == "unknown"
    if path == RESPONSES:
        assert ["the client left", "it closed the socket"][cutter] in last["reason"]


@pytest.mark.parametrize("path", [RESPONSES, "/responses"])
def test_each_response_is_one_record(proxy, vendor, path):
    headers = {"x-tenant": path, "x-job": "nightly", "session-id": "s1"}
    with vendor.open(proxy.url, path, headers) as (client, server):
        for number in (1, 2):
            pass_on(client, server, create(service_tier="flex"))
            pass_on(server, client, created(f"resp_{number}"), delta(), ended(f"resp_{number}", number))
    handshake, *records = read_records(proxy, path, 3)
    assert (handshake["status"], handshake["certainty"]) == (101, "free")
    shared = {"endpoint": RESPONSES, "mode": "stream", "status": 200, "certainty": "exact", "model": MODEL}
    shared |= {"session": "s1", "tags": {"x-job": "nightly"}, "key_hash": handshake["key_hash"]}
    for number, record in enumerate(records, start=1):
        assert shared.items() <= record.items()
        assert [*record["usage"].values()] == [60, 0, 40, number]
        assert (record["response_id"], record["asked"]["service_tier"]) == (f"resp_{number}", "flex")
        assert record["key_hash"] and record["fingerprints"]
    assert len(records) == 2


def test_fragments_are_read_as_one_message_and_a_ping_passes_between_them(proxy, vendor):
    def split(sender, text):
        yield text[:9]
        yield text[9:20]
        with sender.protocol_mutex:
            pong = Frame(Opcode.PONG, b"").serialize(mask=sender is client)
            sender.socket.sendall(pong)
        yield text[20:]

    with vendor.open(proxy.url, headers={"x-tenant": "fragments"}) as (client, server):
        for sender, receiver, text in [(client, server, create()), (server, client, ended("resp_1"))]:
            sender.send(split(sender, text))
            assert receiver.recv(TIMEOUT_SECONDS) == text
    record = read_records(proxy, "fragments", 2)[1]
    assert (record["model"], record["certainty"], record["usage"]["output_tokens"]) == (MODEL, "exact", 7)


def test_another_socket_has_one_unknown_record(proxy, vendor):
    with vendor.open(proxy.url, REALTIME, {"x-tenant": "realtime"}) as (client, server):
        pass_on(client, server, create())
        pass_on(server, client, created("resp_1"), ended("resp_1"))
    [record] = read_records(proxy, "realtime", 1)
    assert (record["path"], record["status"], record["certainty"]) == ("/v1/realtime", 101, "unknown")
    assert "can't count this endpoint" in record["caveat"]


def test_a_closed_path_stays_closed(proxy):
    with pytest.raises(InvalidStatus, match="404"):
        open_socket(proxy.url, "/admin")


def test_a_refusal_is_the_upstreams(gateway, upstream):
    upstream.answer(response(b'{"error": "no"}', "json", "x-why: key", status="401 Unauthorized"))
    answer = exchange(gateway, build_request(RESPONSES, b"", *UPGRADE, method="GET"))
    assert (answer.status, answer.headers["x-why"], answer.body) == (401, "key", b'{"error": "no"}')
    assert upstream.received[0][1]["upgrade"] == "websocket"


@pytest.mark.parametrize(
    ("request_bytes", "answer"),
    [
        (build_request(RESPONSES, b"", method="GET"), SWITCHING),
        (build_request(RESPONSES, b"{}", *UPGRADE), SWITCHING),
        (build_request(RESPONSES, b"", *UPGRADE, method="GET"), SWITCHING.replace(b"websocket", b"h2c")),
    ],
    ids=["not asked for", "a POST", "another protocol"],
)
def test_any_other_switch_gives_502(gateway, upstream, request_bytes, answer):
    upstream.answer(answer)
    assert exchange(gateway, request_bytes).status == 502


def test_frames_that_come_with_the_101_and_a_close_are_not_lost(gateway, upstream):
    frames = b"\x81\x02Hi\x88\x02\x03\xf0"
    upstream.answer(SWITCHING + frames, then=lambda call: call.connection.shutdown(socket.SHUT_WR))
    request = build_request(RESPONSES, b"", *UPGRADE, method="GET")
    with connect(gateway, request) as connection, connection.makefile("rb") as received:
        assert received.read().partition(b"\r\n\r\n")[2] == frames


def test_middleware_sees_the_handshake(vendor):
    app = create_app(create_gateway(Settings(upstream=vendor.url), load_registry(vendor.url, [])))

    @app.middleware("http")
    async def add_header(request, call_next):
        answer = await call_next(request)
        answer.headers["x-seen"] = request.url.path
        return answer

    with run_server(Server(app, 1)) as url, vendor.open(url) as (client, server):
        assert client.response.headers["x-seen"] == RESPONSES
        pass_on(client, server, create())
        pass_on(server, client, created("resp_1"), delta(), ended("resp_1"))
