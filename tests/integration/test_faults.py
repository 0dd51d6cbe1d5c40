"""The fault table, against the real process."""

import http.client
import json
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.integration.conftest import assert_clean
from tests.support import wire
from tests.support.process import serve, wait_until
from tests.support.sockets import (
    ENDPOINTS,
    KEY,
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
    read_until,
    reset,
    response,
    scripted_upstream,
)

COLD = wire.usage("19357/19349/-")
BEGUN = {"json": head("json") + chunk(b'{"id":'), "stream": head("stream") + chunk(wire.start(COLD))}
ABORTED = (http.client.IncompleteRead, ConnectionError)

endpoints = pytest.mark.parametrize("path", ENDPOINTS)
modes = pytest.mark.parametrize("mode", ["json", "stream"])


def assert_error(answer, path, status):
    envelope = json.loads(answer.body)
    assert answer.status == status
    assert envelope.keys() == ({"type", "error"} if path == MESSAGES else {"error"})
    assert envelope["error"]["message"].startswith("usage-gateway: ")
    assert KEY not in answer.body.decode()


def is_held(path, mode):
    """Only then has nothing gone to the client when a body breaks."""
    return (path, mode) == (MESSAGES, "json")


@pytest.fixture(scope="module")
def impatient(upstream):
    with serve(
        "--upstream", upstream.url, "--read-timeout", 0.5, shapes=wire.both_modes(upstream.url)
    ) as process:
        yield process
        assert_clean(process)


@pytest.mark.slow
def test_an_upstream_that_refuses_gives_502():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        with serve("--upstream", f"http://127.0.0.1:{unheard.getsockname()[1]}") as gateway:
            for path in ENDPOINTS:
                assert_error(exchange(gateway, build_request(f"{path}?key={KEY}")), path, 502)
            assert all("refused" in line["reason"] for line in gateway.log(3))
            assert_clean(gateway)


@endpoints
@pytest.mark.parametrize(
    "garbage",
    [
        b"",
        f"nonsense {KEY}\r\n\r\n".encode(),
        b"HTTP/1.1 200 OK\r\nbad header\r\n\r\n",
        b"HTTP/1.1 200 OK\r\ncontent-length: many\r\n\r\n",
        response(b"{}", "json", "x-bad: \x01"),
        response(b"{}", "json", "x(bad): 1"),
        response(b"{}", "json", "content-length: 3"),
        response(b"{}", status="999 What"),
        b"HTTP/1.1 101 Switching\r\nconnection: upgrade\r\nupgrade: x\r\n\r\n",
        b"HTTP/1.1 200 OK\r\ntransfer-encoding: gzip, chunked\r\n\r\n0\r\n\r\n",
    ],
)
def test_broken_http_gives_502_and_the_post_is_not_sent_again(gateway, upstream, path, garbage):
    upstream.answer(garbage, then=hang_up)
    assert_error(exchange(gateway, build_request(path)), path, 502)
    assert len(upstream.requests) == 1


@endpoints
@modes
@pytest.mark.parametrize("fault", [hang_up, break_off, lambda call: call.send(b"not a chunk size\r\n")])
def test_a_break_in_the_body_never_ends_cleanly(gateway, upstream, path, mode, fault):
    has_begun = threading.Event()
    upstream.answer(BEGUN[mode], then=lambda call: has_begun.wait(20) and fault(call))
    with connect(gateway, build_request(path)) as connection:
        if is_held(path, mode):
            has_begun.set()
            assert begin(connection).status == 502
            return
        answer = begin(connection)
        has_begun.set()
        with pytest.raises(ABORTED):
            answer.read()


def test_a_reset_is_not_taken_for_the_end_of_an_unframed_body(gateway, upstream):
    has_begun = threading.Event()
    upstream.answer(b"HTTP/1.1 200 OK\r\n\r\nhalf", then=lambda call: has_begun.wait(20) and break_off(call))
    with connect(gateway, build_request("/v1/files/1")) as connection:
        answer = begin(connection)
        has_begun.set()
        with pytest.raises(ABORTED):
            answer.read()


@endpoints
@modes
def test_a_reset_after_each_byte(gateway, upstream, path, mode):
    usage = b'"usage":{"input_tokens":9,"output_tokens":2}'
    events = b'data:{"type":"message_start","message":{%s}}\n\ndata:{"type":"message_delta",%s}\n\n' % (
        usage,
        usage,
    )
    data = response(b'{"type":"message",%s}' % usage if mode == "json" else events, mode)
    for position in range(len(data)):
        upstream.answer(data[:position], then=break_off)
        try:
            status = exchange(gateway, build_request(path)).status
        except ABORTED:
            status = "aborted"
        assert status in (502, "aborted"), position
        assert len(upstream.requests) == 1


def test_a_marked_stream_that_breaks_off_before_a_delta_is_aborted(gateway, upstream):
    upstream.answer(response(wire.start(wire.usage("0/0/0")) + wire.text("Hel"), "stream"))
    with pytest.raises(ABORTED):
        exchange(gateway, build_request())


@endpoints
@pytest.mark.slow
def test_silence_before_the_answer_gives_504(impatient, upstream, path):
    upstream.answer(b"", then=Call.wait_for_close)
    assert_error(exchange(impatient, build_request(path)), path, 504)
    assert upstream.closed.wait(10)


@endpoints
@modes
@pytest.mark.slow
def test_silence_in_the_body(impatient, upstream, path, mode):
    upstream.answer(BEGUN[mode], then=Call.wait_for_close)
    if is_held(path, mode):
        assert_error(exchange(impatient, build_request(path)), path, 504)
    else:
        with pytest.raises(ABORTED):
            exchange(impatient, build_request(path))
    assert upstream.closed.wait(10)


@endpoints
@pytest.mark.slow
def test_a_client_that_stalls_in_its_body_gets_408(impatient, upstream, path):
    upstream.play(Call.wait_for_close)
    assert_error(exchange(impatient, build_request(path)[:-10]), path, 408)
    assert not upstream.requests if path == MESSAGES else upstream.closed.wait(10)


@endpoints
@pytest.mark.parametrize("leave", [socket.socket.close, reset])
@pytest.mark.parametrize("size", [100, 300_000])
@pytest.mark.parametrize("sent", [b"", *BEGUN.values()], ids=["thinking", *BEGUN])
def test_a_client_that_leaves_closes_the_upstream_request(gateway, upstream, path, leave, size, sent):
    upstream.answer(sent, then=Call.wait_for_close)
    connection = connect(gateway, build_request(path, json.dumps(wire.request(pad="x" * size)).encode()))
    wait_until(lambda: upstream.received)
    leave(connection)
    assert upstream.closed.wait(1)  # it takes about a millisecond, and the promise is a second


@endpoints
def test_half_a_body_never_looks_whole_to_the_upstream(gateway, upstream, path):
    upstream.play(lambda call: upstream.received.append(call.rfile.read()) or upstream.closed.set())
    session = f"half a body on {path}"  # the lines of earlier tests may still be on their way to the log
    half = chunk(b'{"model":')
    request = build_request(path, half, f"session-id: {session}", framing="transfer-encoding: chunked")
    with connect(gateway, request):
        if path != MESSAGES:
            wait_until(lambda: upstream.requests)
    [line] = wait_until(lambda: [line for line in gateway.log() if line["session"] == session])
    assert (line["status"], line["complete"], line["certainty"]) == (499, False, "free")
    if path == MESSAGES:
        assert not upstream.requests
    else:
        assert upstream.closed.wait(10)
        assert not upstream.received[0].endswith(chunk(b""))


def test_an_idle_connection_that_the_upstream_closed_is_not_used(gateway, upstream):
    upstream.answer(response(b"{}"), then=lambda call: hang_up(call) or upstream.closed.set())
    for _ in range(5):
        assert exchange(gateway, build_request()).status == 200
        assert upstream.closed.wait(10)
        upstream.closed.clear()


def test_a_response_that_nobody_asked_for_goes_to_no_caller(gateway, upstream):
    is_idle = threading.Event()

    def speak_again(call):
        is_idle.wait(20)
        call.send(response(b"stale"))
        upstream.closed.set()

    upstream.answer(response(b"first"), then=speak_again)
    assert exchange(gateway, build_request()).body == b"first"
    is_idle.set()
    assert upstream.closed.wait(10)
    upstream.answer(response(b"second"))
    assert exchange(gateway, build_request()).body == b"second"


def test_a_connection_that_carried_a_llama_cpp_stream_is_not_used_again(gateway, upstream):
    upstream.answer(
        response(wire.stream(COLD, COLD), "stream", "server: llama.cpp"), then=Call.wait_for_close
    )
    assert [exchange(gateway, build_request()).status for _ in range(2)] == [200, 200]


@pytest.mark.parametrize("lines", [[], ["expect: 100-continue"]])
def test_a_declared_length_over_the_limit_gets_413_before_any_body(gateway, lines):
    request = build_request(MESSAGES, b"", *lines, framing=f"content-length: {64 * 2**20 + 1}")
    assert_error(exchange(gateway, request), MESSAGES, 413)


def test_a_chunked_request_that_passes_the_limit_gets_413(gateway, upstream):
    upstream.answer(response(b"{}"))
    request = build_request(MESSAGES, chunk(bytes(2**20)) * 66, framing="transfer-encoding: chunked")
    assert_error(exchange(gateway, request), MESSAGES, 413)
    assert not upstream.requests


@endpoints
def test_the_limit_on_request_headers(gateway, upstream, path):
    upstream.answer(response(b"{}"))
    assert exchange(gateway, build_request(path, None, "x-pad: " + "x" * 60_000)).status == 200
    assert_error(exchange(gateway, build_request(path, None, "x-pad: " + "x" * 66_000)), path, 431)
    assert_error(exchange(gateway, f"POST {path} HTTP/1.1\r\nx-endless: {'x' * 70_000}".encode()), path, 431)
    assert len(upstream.requests) == 1


@pytest.mark.parametrize(
    "garbage",
    [
        b"\x16\x03\x01\x02\x00\x01",
        b"CONNECT llm.test:443 HTTP/1.1\r\n\r\n",
        b"GET /v1/\xff HTTP/1.1\r\n\r\n",
        b"GET /v1/models?\xff HTTP/1.1\r\n\r\n",
        build_request(MESSAGES, b"", "transfer-encoding: chunked"),
        build_request(MESSAGES, b"not a chunk size\r\n", framing="transfer-encoding: chunked"),
    ],
)
def test_a_broken_request_gets_400(gateway, garbage):
    assert exchange(gateway, garbage).status == 400


@endpoints
@pytest.mark.slow
def test_a_slow_client_holds_the_upstream_back(impatient, upstream, path):
    event, total, sent = chunk(wire.text("x" * 65_000)), 1000, []

    def flood(call):
        for _ in range(total):
            call.send(event)
            sent.append(None)
        call.send(chunk(wire.delta(COLD) + wire.STOP) + chunk(b""))

    upstream.answer(BEGUN["stream"], then=flood)
    with connect(impatient, build_request(path)) as connection:
        answer = begin(connection)
        time.sleep(0.8)  # and it is past --read-timeout, which is not for this
        assert len(sent) < total / 2
        assert answer.read().count(b"text_delta") == total


@pytest.mark.slow
def test_small_events_meet_back_pressure_too_and_stay_in_order(gateway, upstream):
    """Each is written alone, so that it can take the shortcut past the request's task."""
    events, sent = [wire.text(f"{number} " + "x" * 20_000) for number in range(2000)], []

    def trickle(call):
        for event in events:
            call.send(chunk(event))
            sent.append(time.sleep(0.0002))
        call.send(chunk(wire.delta(COLD) + wire.STOP) + chunk(b""))

    upstream.answer(BEGUN["stream"], then=trickle)
    with connect(gateway, build_request()) as connection:
        answer = begin(connection)
        time.sleep(2)
        assert len(sent) < len(events) / 2
        assert b"".join(events) in answer.read()


@pytest.mark.slow
def test_a_stream_that_keeps_talking_outlasts_the_read_timeout(upstream):
    def talk(call):
        for _ in range(30):
            time.sleep(0.15)
            call.send(chunk(wire.text("Hi")))
        call.send(chunk(wire.delta(COLD) + wire.STOP) + chunk(b""))

    upstream.answer(BEGUN["stream"], then=talk)
    with serve(
        "--upstream", upstream.url, "--read-timeout=2", shapes=wire.both_modes(upstream.url)
    ) as gateway:
        assert exchange(gateway, build_request()).body.endswith(wire.STOP)
        assert_clean(gateway)


@pytest.mark.slow
def test_sigterm_lets_open_requests_finish():
    may_finish = threading.Event()
    with scripted_upstream() as upstream, serve("--upstream", upstream.url) as gateway:
        upstream.answer(
            BEGUN["stream"],
            then=lambda call: may_finish.wait(20) and call.send(chunk(wire.STOP) + chunk(b"")),
        )
        connections = [connect(gateway, build_request(path)) for path in ENDPOINTS]
        answers = [begin(connection) for connection in connections]
        with connect(gateway) as idle:
            gateway.process.send_signal(signal.SIGTERM)
            assert idle.recv(1) == b""
        with pytest.raises(ConnectionRefusedError):
            connect(gateway)
        may_finish.set()
        assert all(answer.read().endswith(wire.STOP) for answer in answers)
        assert gateway.process.wait(20) == 0
        assert len(gateway.log()) == 3
        assert_clean(gateway)


@pytest.mark.parametrize(("seconds", "second_signal"), [(1, signal.SIGTERM), (600, signal.SIGINT)])
@pytest.mark.slow
def test_the_drain_ends_at_its_timeout_or_a_second_ctrl_c(seconds, second_signal):
    with (
        scripted_upstream() as upstream,
        serve("--upstream", upstream.url, "--drain-timeout", seconds) as gateway,
    ):
        upstream.answer(BEGUN["stream"], then=Call.wait_for_close)
        streaming = begin(connect(gateway, build_request()))
        read_until(streaming, b"\n\n")
        upstream.answer(b"", then=Call.wait_for_close)
        with ThreadPoolExecutor() as pool:
            waiting = pool.submit(exchange, gateway, build_request())
            wait_until(lambda: upstream.received)
            gateway.process.send_signal(signal.SIGTERM)
            wait_until(lambda: "draining open requests (2)" in gateway.stderr)
            gateway.process.send_signal(second_signal)
            assert_error(waiting.result(), MESSAGES, 503)
        with pytest.raises(ABORTED):
            streaming.read()
        assert gateway.process.wait(20) == 0
        assert [line["complete"] for line in gateway.log()] == [False, False]
        assert_clean(gateway)
