"""Large bodies, and the limits that take seconds to reach. Run with `pytest -m heavy`."""

import hashlib
import json
import socket
import time

import psutil
import pytest

from tests.integration.conftest import read_memory
from tests.support import wire
from tests.support.process import serve, wait_until
from tests.support.sockets import (
    ENDPOINTS,
    MESSAGES,
    Call,
    begin,
    build_request,
    chunk,
    connect,
    exchange,
    head,
    read_until,
    response,
)

pytestmark = pytest.mark.heavy

MB = 2**20
COLD = wire.usage("19357/19349/-")
MESSAGE = json.dumps(wire.message(COLD)).encode()


@pytest.fixture
def gateway(fresh_gateway):
    return fresh_gateway


def measure_growth(gateway, field="VmHWM"):
    return (read_memory(gateway, field) - gateway.rest) / MB


def hash_pieces(pieces):
    digest = hashlib.sha256()
    for piece in pieces:
        digest.update(piece)
    return digest.hexdigest()


def read_pieces(answer):
    return iter(lambda: answer.read(MB), b"")


def test_a_32_mb_request_works(gateway, upstream):
    upstream.answer(response(MESSAGE))
    body = json.dumps(wire.request(system="x" * 32 * MB)).encode()
    assert json.loads(exchange(gateway, build_request(MESSAGES, body)).body)["usage"]["input_tokens"] == 8
    assert upstream.received[0][2] == body


@pytest.mark.parametrize(("path", "most_mb"), [("/v1/files", 10), ("/v1/responses", 150)])
def test_a_200_mb_upload_streams(gateway, upstream, path, most_mb):
    pieces = [bytes(range(256)) * 4096] * 200
    upstream.play(lambda call: time.sleep(1) or call.send(response(hash_pieces(call.read_pieces()).encode())))
    with connect(gateway, build_request(path, b"", framing=f"content-length: {200 * MB}")) as connection:
        for piece in pieces:
            connection.sendall(piece)
        assert begin(connection).read().decode() == hash_pieces(pieces)
    assert measure_growth(gateway) < most_mb


@pytest.mark.parametrize(
    ("path", "mode", "most_mb"),
    [
        ("/v1/audio/speech", "json", 10),  # its answer is never read
        ("/v1/unknown", "json", 220),  # a Message is billed on any path
        *((path, mode, 220) for path in ENDPOINTS for mode in ("json", "stream")),
    ],
)
def test_a_300_mb_download_or_event_passes_untouched(gateway, upstream, path, mode, most_mb):
    first, last = (MESSAGE[:-1] + b',"pad":"', b'"}') if mode == "json" else (b"data: ", b"\n\n")
    pieces = [first, *[b"x" * MB] * 300, last]
    upstream.answer(head(mode), then=lambda call: [call.send(chunk(piece)) for piece in [*pieces, b""]])
    with connect(gateway, build_request(path)) as connection:
        assert hash_pieces(read_pieces(begin(connection))) == hash_pieces(pieces)
    assert measure_growth(gateway) < most_mb


@pytest.mark.parametrize("path", ENDPOINTS)
def test_a_20_mb_event_in_2_kb_pieces(gateway, upstream, path):
    event = wire.text("x" * 20 * MB)
    body = wire.start(COLD) + event + wire.delta(COLD) + wire.STOP
    pieces = [*(body[start : start + 2048] for start in range(0, len(body), 2048)), b""]
    upstream.answer(head("stream"), then=lambda call: [call.send(chunk(piece)) for piece in pieces])
    assert event in exchange(gateway, build_request(path)).body


@pytest.mark.parametrize("path", ENDPOINTS)
def test_open_streams_do_not_hold_their_prompts(gateway, upstream, path):
    def script(call):
        hash_pieces(call.read_pieces())
        call.send(head("stream") + chunk(wire.start(COLD)))
        call.wait_for_close()

    upstream.play(script)
    request, answers = build_request(path, json.dumps(wire.request(system="x" * 5 * MB)).encode()), []
    for _ in range(60):
        answers.append(begin(connect(gateway, request)))
        read_until(answers[-1], b"\n\n")
    assert measure_growth(gateway, "VmRSS") < 30


@pytest.mark.parametrize("mode", ["json", "stream"])
def test_a_client_that_has_stopped_reading_is_dropped(upstream, mode):
    hasty = (
        "import usage_gateway.wire.server as s; s.STOPPED_READER_SECONDS = 2; import usage_gateway.__main__"
    )
    words = "x" * 30 * MB
    body = (
        json.dumps(wire.message(COLD, words)).encode() if mode == "json" else wire.stream(COLD, COLD, words)
    )
    upstream.answer(response(body, mode))
    with serve("--upstream", upstream.url, shapes=wire.both_modes(upstream.url), script=hasty) as gateway:
        watched = psutil.Process(gateway.process.pid)
        with connect(gateway, build_request()) as connection:
            begin(connection)
            wait_until(
                lambda: connection.getsockname() not in [one.raddr for one in watched.net_connections()]
            )


def test_no_connection_in_10_seconds_gives_504():
    # Once a listener's queue is full, the kernel ignores further attempts.
    with (
        socket.create_server(("127.0.0.1", 0), backlog=0) as full,
        socket.create_connection(full.getsockname()),
    ):
        url = f"http://127.0.0.1:{full.getsockname()[1]}"
        with serve("--upstream", url) as gateway:
            connections = [connect(gateway, build_request(path)) for path in ENDPOINTS]
            assert [begin(connection).status for connection in connections] == [504] * 3


def test_idle_connections_are_dropped_upstream_and_kept_for_clients(gateway, upstream):
    upstream.answer(response(b"{}"), then=Call.wait_for_close)
    with connect(gateway, build_request()) as connection, connect(gateway, b"POST /v1/mess") as stalled:
        begin(connection).read()
        for pause in (4.5, 62):
            # The first upstream connection reads on and never answers, so using it again would hang.
            time.sleep(pause)
            connection.sendall(build_request())
            assert begin(connection).read() == b"{}"
        assert stalled.recv(1) == b""
    wait_until(lambda: len(psutil.Process(gateway.process.pid).net_connections()) == 1)
