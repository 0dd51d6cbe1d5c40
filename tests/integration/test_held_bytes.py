"""No byte waits longer than reading the counts requires."""

import json
import queue
import time

import httpx
import pytest

from tests.support import wire
from tests.support.process import serve
from tests.support.sockets import (
    CHAT,
    MESSAGES,
    begin,
    build_request,
    chunk,
    connect,
    head,
    read_until,
    response,
)
from usage_gateway.proxy.reply import JsonEnd

COLD = json.dumps(wire.message(wire.usage("19357/19349/-"))).encode()
PROCESSING = b"HTTP/1.1 102 Processing\r\n\r\n"
GEMINI = "/v1/models/gemini-3-pro:streamGenerateContent"
PART = b'{"candidates": [{"content": {"parts": [{"text": "Hi"}]}}], "usageMetadata": {"totalTokenCount": 9}}'


def dictate(upstream):
    """Returns a function that makes the upstream send some bytes, or end its answer if given None."""
    pieces = queue.Queue()

    def play(call):
        call.read_body()
        while piece := pieces.get(timeout=20):
            call.send(piece)

    upstream.play(play)
    return pieces.put


@pytest.mark.parametrize("has_length", [False, True])
@pytest.mark.parametrize(("body", "is_marked"), [(COLD, True), (b'{"type": "other"}', False)])
def test_white_space_before_json_passes_at_once(gateway, upstream, has_length, body, is_marked):
    send, frame = dictate(upstream), bytes if has_length else chunk
    with connect(gateway, build_request()) as connection:
        send(head(length=len(body) + 3 if has_length else None) + frame(b" "))
        answer = begin(connection)
        assert answer.read1(9) == b" "
        send(frame(b"\r\n"))
        assert answer.read1(9) == b"\r\n"
        send(frame(body) + frame(b""))
        send(None)
        rest = answer.read()
    if is_marked:
        usage = json.loads(rest)["usage"]
        assert (wire.counts(usage), usage[wire.MARKER_KEY]) == ((8, 19349, 0, 2), wire.MARKER)
    else:
        assert rest == body


def test_headers_that_come_before_a_marked_body_pass_at_once(gateway, upstream):
    send = dictate(upstream)
    with connect(gateway, build_request()) as connection:
        send(head())
        answer = begin(connection)
        send(chunk(COLD) + chunk(b""))
        send(None)
        assert json.loads(answer.read())["usage"][wire.MARKER_KEY] == wire.MARKER


def test_interim_responses_pass_at_once(gateway, upstream):
    send, hints = dictate(upstream), b"HTTP/1.1 103 Early Hints\r\nlink: </a>\r\n\r\n"
    with connect(gateway, build_request()) as connection:
        for interim in (PROCESSING, hints, PROCESSING):
            send(interim)
            assert connection.recv(100) == interim
        send(b"HTTP/1.1 103 Early Hints\r\nx-bad: \x01\r\n\r\n" + response(COLD))
        send(None)
        answer = begin(connection)
        assert (answer.status, answer.headers["link"]) == (200, None)
        assert json.loads(answer.read())["usage"][wire.MARKER_KEY] == wire.MARKER


def test_an_http_1_0_client_gets_no_interim_response(gateway, upstream):
    upstream.answer(PROCESSING + response(b"{}"))
    with connect(gateway, build_request().replace(b"HTTP/1.1", b"HTTP/1.0")) as connection:
        assert begin(connection).status == 200


@pytest.mark.slow
def test_an_interim_response_is_not_silence(upstream):
    def play(call):
        call.read_body()
        for _ in range(20):
            call.send(PROCESSING)
            time.sleep(0.25)
        call.send(response(b"{}"))

    upstream.play(play)
    with serve("--upstream", upstream.url, "--read-timeout=2") as gateway:
        assert httpx.post(gateway.url + MESSAGES, json=wire.request(), timeout=4).json() == {}


@pytest.mark.parametrize("path", [GEMINI, CHAT])
@pytest.mark.parametrize(
    "pieces", [[b"[" + PART, b",\r\n" + PART, b",\r\n" + PART, b"]"], [PART] * 3], ids=["list", "objects"]
)
def test_json_chunks_that_end_in_a_brace_pass_at_once(gateway, upstream, path, pieces):
    send = dictate(upstream)
    with connect(gateway, build_request(path)) as connection:
        send(head())
        answer = begin(connection)
        for piece in pieces:
            send(chunk(piece))
            assert read_until(answer, piece) == piece
        send(chunk(b""))
        send(None)
        assert answer.read() == b""


@pytest.mark.parametrize("size", range(1, 12))
def test_the_end_of_an_object_with_counts_is_seen_in_chunks_of_any_size(size):
    def list_held(body):
        end = JsonEnd()
        return [end.may_be_in(body[start : start + size]) for start in range(0, len(body), size)]

    body = b' {"a": {}, "usage": {"b": 1}, "c": 2}'
    assert list_held(body)[-1]
    assert not any(list_held(b" [" + body) + list_held(body.replace(b"usage", b"other")))


@pytest.mark.parametrize("path", [MESSAGES, CHAT, GEMINI])
def test_events_that_are_typed_as_json_pass_at_once(gateway, upstream, path):
    send = dictate(upstream)
    event = b'data: {"choices": [], "usage": null}\n\n'
    with connect(gateway, build_request(path)) as connection:
        send(head() + chunk(event))
        answer = begin(connection)
        assert read_until(answer, event) == event
        send(chunk(event))
        assert read_until(answer, event) == event
        send(chunk(b""))
        send(None)
        assert answer.read() == b""
