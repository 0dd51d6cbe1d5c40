"""What crosses the real process, on the wire."""

import gzip
import json
import threading

import pytest

from tests.support import wire
from tests.support.sockets import (
    ENDPOINTS,
    MESSAGES,
    begin,
    build_request,
    chunk,
    connect,
    exchange,
    hang_up,
    head,
    read_until,
    response,
)

COLD = wire.usage("19357/19349/-")
ZSTD = bytes.fromhex("28b52ffd0458690000") + b'{"model":"m"}' + bytes(4)
endpoints = pytest.mark.parametrize("path", ENDPOINTS)


@endpoints
def test_the_request_arrives_with_nothing_added(gateway, upstream, path):
    upstream.answer(response(b"{}"))
    kept = [
        "anthropic-beta: a",
        "anthropic-beta: b",
        "content-encoding: zstd",
        "x-latin-1: caf\xe9",
    ]
    dropped = [
        "connection: x-hop",
        "x-hop: 1",
        "te: trailers",
        "proxy-authorization: x",
        "accept-encoding: gzip",
    ]
    exchange(gateway, build_request(f"{path}?beta=true&a=%2f|+", ZSTD, *kept, *dropped))
    [(line, headers, body)] = upstream.received
    assert (line, body) == (f"POST {path}?beta=true&a=%2f|+ HTTP/1.1", ZSTD)
    assert sorted(f"{name.lower()}: {value}" for name, value in headers.items()) == sorted(
        [
            *kept,
            "accept-encoding: identity",
            f"content-length: {len(ZSTD)}",
            f"host: {upstream.url.removeprefix('http://')}",
            "x-api-key: sk-secret-key",
        ]
    )


@pytest.mark.parametrize("method", ["GET", "DELETE", "PUT", "PATCH", "OPTIONS"])
def test_other_paths_keep_their_method_raw_path_and_encodings(gateway, upstream, method):
    upstream.answer(response(b"{}"))
    exchange(gateway, build_request("/v1/files//a%2Fb%7e", b"", method=method, framing="accept-encoding: br"))
    [(line, headers, _)] = upstream.received
    assert line == f"{method} /v1/files//a%2Fb%7e HTTP/1.1"
    assert (headers["accept-encoding"], headers["transfer-encoding"], headers["content-type"]) == (
        "br",
        None,
        None,
    )


@endpoints
def test_the_response_arrives_with_nothing_added(gateway, upstream, path):
    body = gzip.compress(b'{"error": "slow down"}')
    kept = [
        "content-encoding: gzip",
        "set-cookie: a=1",
        "set-cookie: b=2",
        "date: today",
        "x-long: " + "x" * 20_000,
    ]
    upstream.answer(response(body, "json", *kept, "connection: x-hop", "x-hop: 1", status="429 Slow"))
    for _ in range(2):
        answer = exchange(gateway, build_request(path))
    assert (answer.status, answer.body) == (429, body)
    expected = ["content-type: application/json", f"content-length: {len(body)}", *kept]
    assert [f"{name}: {value}" for name, value in answer.getheaders()] == expected
    assert "cookie" not in upstream.received[1][1]


def test_a_redirect_is_not_followed(gateway, upstream):
    upstream.answer(response(b"", "json", "location: /v1/elsewhere", status="307 Moved"))
    assert exchange(gateway, build_request()).getheader("location") == "/v1/elsewhere"
    assert len(upstream.requests) == 1


@pytest.mark.parametrize(("method", "status"), [("HEAD", 200), ("GET", 204), ("GET", 304)])
def test_responses_with_no_body_leave_the_connection_usable(gateway, upstream, method, status):
    upstream.answer(head(status=f"{status} X", length=0 if status == 204 else 50))
    with connect(gateway) as connection:
        for _ in range(2):
            connection.sendall(build_request("/v1/files/1", b"", method=method))
            answer = begin(connection, method)
            assert (answer.status, answer.read()) == (status, b"")


def test_a_body_that_ends_with_the_connection(gateway, upstream):
    top = b"HTTP/1.0 200 OK\r\ncontent-type: application/json\r\n\r\n"
    upstream.answer(top + json.dumps(wire.message(COLD)).encode(), then=hang_up)
    assert json.loads(exchange(gateway, build_request()).body)["usage"]["input_tokens"] == 8


@pytest.mark.parametrize(
    "path", ["/v1/../x", "/v1/a/%2e%2E/x", "/v1/a%2f..%2fx", "/v1/./x", "/v1/..\\x", "/v1/..;/x", "/v1/.."]
)
def test_dot_segments_are_refused(gateway, upstream, path):
    upstream.answer(response(b"{}"))
    assert (exchange(gateway, build_request(path)).status, upstream.requests) == (400, [])


@endpoints
def test_an_answer_that_comes_before_the_body_was_read(gateway, upstream, path):
    is_over = threading.Event()

    def refuse_unread(call):
        call.send(response(b"{}", status="401 No"))
        is_over.wait(20)
        raise ConnectionError  # so that the body is not taken for the next request

    upstream.play(refuse_unread)
    for _ in range(2):
        assert exchange(gateway, build_request(path, bytes(30_000_000))).status == 401
    is_over.set()


@endpoints
def test_each_event_is_flushed_before_the_next_is_made(gateway, upstream, path):
    cjk = wire.text("漢\u0085字")
    split = cjk.index("漢".encode()) + 1
    steps = [[wire.start(COLD)], [b": ping\n"], [cjk[:split], cjk[split:]], [wire.delta(COLD)], [wire.STOP]]
    seen = threading.Semaphore(0)

    def play(call):
        for pieces in [*steps, [b""]]:
            assert seen.acquire(timeout=20)
            for piece in pieces:
                call.send(chunk(piece))

    upstream.answer(head("stream"), then=play)
    with connect(gateway, build_request(path)) as connection:
        answer = begin(connection)
        for wanted in (b"message_start", b": ping\n", cjk, b"message_delta", wire.STOP):
            seen.release()
            read_until(answer, wanted)
        seen.release()
        assert answer.read() == b""


def test_a_4_mb_event_passes(gateway, upstream):
    words = "x" * 4_000_000
    upstream.answer(response(wire.stream(COLD, COLD, words), "stream"))
    body = exchange(gateway, build_request()).body
    assert wire.text(words) in body
    assert wire.counts(wire.merge(body)) == (8, 19349, 0, 2)


@endpoints
def test_a_chunked_request_arrives_whole_and_its_trailer_does_not(gateway, upstream, path):
    upstream.answer(response(b"{}"))
    body = chunk(b'{"model"') + chunk(b':"m"}') + b"0\r\nx-trailer: 1\r\n\r\n"
    exchange(gateway, build_request(path, body, framing="transfer-encoding: chunked"))
    [(_, headers, received)] = upstream.received
    assert (received, headers["x-trailer"]) == (b'{"model":"m"}', None)


@endpoints
def test_expect_is_answered_here(gateway, upstream, path):
    upstream.answer(response(b"{}"))
    with connect(
        gateway, build_request(path, b"", "expect: 100-continue", framing="content-length: 2")
    ) as connection:
        assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(b"{}")
        assert begin(connection).status == 200
    assert upstream.received[0][1]["expect"] is None


@endpoints
@pytest.mark.parametrize("body", [b"{}", pytest.param(b" " * 500_000, id="long")])
def test_an_h2c_upgrade_is_served_as_plain_http(gateway, upstream, path, body):
    upstream.answer(response(b"{}"))
    upgrade = ["connection: Upgrade, HTTP2-Settings", "upgrade: h2c", "http2-settings: AAMAAABk"]
    with connect(gateway) as connection:
        for _ in range(2):
            connection.sendall(build_request(path, body, *upgrade))
            assert begin(connection).read() == b"{}"
    assert [
        (headers["upgrade"], headers["http2-settings"], got) for _, headers, got in upstream.received
    ] == [(None, None, body)] * 2


def test_pipelined_requests_are_answered_in_order(gateway, upstream):
    upstream.play(lambda call: call.send(response(call.read_body())))
    requests = build_request(body=b"first") + build_request(MESSAGES, b"second", "connection: close")
    with connect(gateway, requests) as connection, connection.makefile("rb") as answers:
        data = answers.read()
    assert data.index(b"first") < data.index(b"second")
