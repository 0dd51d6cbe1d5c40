"""A failed request is freed at once. The collector runs seldom, and what waits for it is in no budget."""

import json
import socket
from contextlib import suppress
from http.client import HTTPException

import pytest

from tests.support import process, wire
from tests.support.sockets import (
    ENDPOINTS,
    break_off,
    build_request,
    chunk,
    connect,
    exchange,
    hang_up,
    head,
    response,
)

pytestmark = pytest.mark.slow

# The real command, with a signal that makes it name the types that only the collector can free.
COMMAND = """
import gc, os, signal, sys
from usage_gateway.cli.main import main
def tell(*_):
    gc.set_debug(gc.DEBUG_SAVEALL)
    gc.collect()
    gc.set_debug(0)
    names = sorted({type(one).__name__ for one in gc.garbage})
    gc.garbage.clear()
    gc.collect()
    os.write(2, f"garbage: {' '.join(names)}\\n".encode())
signal.signal(signal.SIGUSR1, tell)
sys.exit(main())
"""
HOLDERS_OF_BODIES = {"Exchange", "Request", "Upload", "Relay", "RequestResponseCycle", "UpstreamConnection"}
LARGE = json.dumps(wire.request() | {"system": "word " * 400_000}).encode()
BEGUN = {"json": head("json") + chunk(b'{"id":'), "stream": head("stream") + chunk(b"data: {")}
FAULTS = {
    "no answer": (b"", hang_up),
    "broken HTTP": (b"nonsense\r\n\r\n", hang_up),
    "a bad status": (response(b"{}", status="999 What"), None),
    "silence": (b"", None),
    **{f"{mode} cut": (begun, hang_up) for mode, begun in BEGUN.items()},
    **{f"{mode} reset": (begun, break_off) for mode, begun in BEGUN.items()},
    **{f"{mode} stalled": (begun, None) for mode, begun in BEGUN.items()},
}


def serve(url):
    flags = ["--upstream", url, "--read-timeout", 0.1]
    return process.serve(*flags, shapes=wire.both_modes(url), script=COMMAND)


@pytest.fixture(scope="module")
def gateway(upstream):
    with serve(upstream.url) as gateway:
        yield gateway


def ask_everywhere(gateway):
    before = len(gateway.stdout.splitlines())
    for path in ENDPOINTS:
        for body in (None, LARGE):
            with suppress(HTTPException, ConnectionError):
                exchange(gateway, build_request(path, body))
    gateway.log(before + 2 * len(ENDPOINTS))


def list_garbage(gateway):
    return set(gateway.ask_script("garbage:").split())


@pytest.mark.parametrize("fault", FAULTS)
def test_after_an_upstreams_fault(gateway, upstream, fault):
    upstream.answer(*FAULTS[fault])
    ask_everywhere(gateway)
    assert not list_garbage(gateway) & HOLDERS_OF_BODIES


def test_after_an_answer_that_came_before_the_upload_ended(gateway, upstream):
    upstream.play(lambda call: (call.send(response(b"{}", status="429 Slow")), break_off(call)))
    ask_everywhere(gateway)
    assert not list_garbage(gateway) & HOLDERS_OF_BODIES


def test_after_a_client_left_or_stalled(gateway, upstream):
    upstream.answer(b"")
    before = len(gateway.stdout.splitlines())
    for path in ENDPOINTS:
        connect(gateway, build_request(path, LARGE)[:-1]).close()
        assert exchange(gateway, build_request(path, LARGE)[:-1]).status == 408
    gateway.log(before + 2 * len(ENDPOINTS))
    assert not list_garbage(gateway) & HOLDERS_OF_BODIES


def test_after_a_refused_connection():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        with serve(f"http://127.0.0.1:{unheard.getsockname()[1]}") as gateway:
            ask_everywhere(gateway)
            assert not list_garbage(gateway) & HOLDERS_OF_BODIES
