"""More work than one gateway can take at once. Run with `pytest -m heavy`."""

import asyncio
import json
import threading
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress

import pytest
import uvloop

from tests.integration.conftest import read_memory
from tests.support import wire
from tests.support.process import serve, wait_until
from tests.support.sockets import (
    CHAT,
    MESSAGES,
    begin,
    build_request,
    chunk,
    connect,
    exchange,
    head,
    response,
)

pytestmark = pytest.mark.heavy

COLD = wire.usage("19357/19349/-")
ANSWER = response(json.dumps(wire.message(COLD)).encode())
HEALTH = b"GET /healthz HTTP/1.1\r\n\r\n"
LOAD_SECONDS = 60  # the most that a load runs, whatever becomes of its test


@pytest.fixture
def gateway(fresh_gateway):
    return fresh_gateway


def measure_peak(process):
    return read_memory(process, "VmHWM") / 10**6


@pytest.mark.parametrize("path", [MESSAGES, CHAT])
def test_a_hundred_unfinished_uploads(gateway, upstream, path):
    upstream.play(lambda call: sum(map(len, call.read_pieces())) and call.send(ANSWER))
    request = build_request(path, json.dumps(wire.request(system="x" * 30 * 10**6)).encode())
    with ExitStack() as stack:
        connections = [stack.enter_context(connect(gateway, memoryview(request)[:-1])) for _ in range(100)]
        assert exchange(gateway, build_request()).status == 200
        for connection in connections:
            connection.sendall(request[-1:])
        statuses = Counter(begin(connection).status for connection in connections)
    assert statuses.keys() == ({200, 503} if path == MESSAGES else {200})
    assert len(upstream.requests) == statuses[200] + 1
    assert measure_peak(gateway) < 750


@pytest.mark.parametrize("path", [MESSAGES, CHAT])
@pytest.mark.parametrize("is_chunked", [False, True])
def test_fifty_unread_responses(gateway, upstream, path, is_chunked):
    words = "x" * 20 * 10**6
    body = json.dumps(wire.message(COLD, words)).encode()
    large = head("json") + chunk(body) + chunk(b"") if is_chunked else response(body)
    upstream.answer(b"", then=lambda call: call.connection.settimeout(120) or call.send(large))
    with ExitStack() as stack:
        answers = [
            begin(one)
            for one in [stack.enter_context(connect(gateway, build_request(path))) for _ in range(50)]
        ]
        upstream.answer(ANSWER)
        assert wire.MARKER.encode() in exchange(gateway, build_request()).body
        for answer in answers:
            message = json.loads(answer.read())
            assert message["content"][0]["text"] == words
            assert message["usage"] == COLD or wire.counts(message["usage"]) == (8, 19349, 0, 2)
    assert all(line["charges"] for line in gateway.log(51))
    assert measure_peak(gateway) < 750


@pytest.mark.parametrize("path", [MESSAGES, CHAT])
@pytest.mark.parametrize(
    "members",
    [
        lambda: b'"system":"' + b"\\ud83d\\ude00" * 2_500_000 + b'\\ud83d"',
        lambda: b",".join(b'"%x":0' % number for number in range(5_000_000)),
        lambda: b'"tools":[' + b"{}," * 10_000_000 + b"{}]",
        lambda: b'"system":[' + b'{"cache_control":null,"type":"base64","data":""},' * 600_000 + b"0]",
    ],
    ids=["emoji", "keys", "tools", "blocks"],
)
def test_an_awkward_body_takes_little_memory_and_processor_time(gateway, upstream, path, members):
    upstream.play(lambda call: sum(map(len, call.read_pieces())) and call.send(ANSWER))
    assert exchange(gateway, build_request(path, b'{%s,"model":"m"}' % members())).status == 200
    assert gateway.log(1)[0]["model"] == "m"
    assert measure_peak(gateway) < 250


class Load:
    """Keep-alive clients that ask without pause, and an upstream that answers at once, in one thread."""

    def __init__(self):
        self.results = Counter()
        self._loop = uvloop.new_event_loop()
        self._server = self._loop.run_until_complete(
            asyncio.start_server(self._answer, "127.0.0.1", 0, backlog=2048)
        )
        self.url = f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"

    @contextmanager
    def run(self, gateway, clients):
        async def ask_all():
            await asyncio.wait(
                [asyncio.create_task(self._ask(gateway)) for _ in range(clients)], timeout=LOAD_SECONDS
            )
            # The upstream shares this loop, and the test's own requests may still need it.
            await asyncio.to_thread(is_over.wait)

        is_over = threading.Event()
        thread = threading.Thread(target=self._loop.run_until_complete, args=(ask_all(),))
        thread.start()
        try:
            wait_until(lambda: self.results[200] > 5 * clients)
            yield
        finally:
            gateway.process.terminate()
            is_over.set()
            thread.join()
            self._server.close()

    async def _answer(self, reader, writer):
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while await reader.readuntil(b'"Hi"}]}'):
                writer.write(ANSWER)

    async def _ask(self, gateway):
        reader, writer = await asyncio.open_connection(*gateway.address)
        try:
            top = b""
            while b"connection: close" not in top:
                writer.write(build_request())
                top = await reader.readuntil(b"\r\n\r\n")
                await reader.readexactly(int(top.partition(b"content-length: ")[2].split()[0]))
                self.results[int(top.split()[1])] += 1
        except (asyncio.IncompleteReadError, ConnectionError):
            self.results["reset"] += 1
        writer.close()


def test_new_connections_are_taken_together_and_sigterm_resets_no_request():
    load = Load()
    with serve("--upstream", load.url) as process, ExitStack() as stack:
        with load.run(process, clients=200):
            connections = [stack.enter_context(connect(process)) for _ in range(200)]
            before = load.results[200]
            assert exchange(process, HEALTH).status == 200
            # With one accept in each turn of the loop, the busy clients would get 200 turns in first.
            assert load.results[200] - before < 200 * 30
            connections = [stack.enter_context(connect(process, build_request())) for _ in range(100)]
            process.process.terminate()
            assert {begin(connection).status for connection in connections} <= {200, 503}
        assert load.results.keys() <= {200, 503}
        assert process.process.wait(20) == 0
