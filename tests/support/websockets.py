"""Both ends of a WebSocket, which a test drives from its own thread, and the Responses API's messages."""

import json
import queue
import threading
from contextlib import contextmanager

import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect
from websockets.sync.server import serve

from .sockets import KEY, RESPONSES

MODEL = "gpt-5.2"
TIMEOUT_SECONDS = 20
OPTIONS = {"max_size": None, "ping_interval": None, "close_timeout": 2}


@contextmanager
def run_socket_server(handle, **options):
    """Gives its base URL."""
    with serve(handle, "127.0.0.1", 0, **OPTIONS | options) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"{'https' if options.get('ssl') else 'http'}://127.0.0.1:{server.socket.getsockname()[1]}"


class SocketUpstream:
    """Accepts every socket, and leaves it to the test."""

    def __init__(self):
        self.url = None
        self._accepted = queue.Queue()

    def handle(self, connection):
        is_over = threading.Event()
        self._accepted.put((connection, is_over))
        is_over.wait()

    @contextmanager
    def open(self, base_url, path=RESPONSES, headers=None, **options):
        """Gives the client's end and the upstream's."""
        with open_socket(base_url, path, headers, **options) as client:
            server, is_over = self._accepted.get(timeout=TIMEOUT_SECONDS)
            try:
                yield client, server
            finally:
                is_over.set()


@contextmanager
def socket_upstream(**options):
    upstream = SocketUpstream()
    with run_socket_server(upstream.handle, **options) as upstream.url:
        yield upstream


def open_socket(base_url, path=RESPONSES, headers=None, **options):
    headers = {"authorization": f"Bearer {KEY}"} | (headers or {})
    url = base_url.replace("http", "ws", 1) + path
    return connect(url, additional_headers=headers, proxy=None, **OPTIONS | options)


def pass_on(sender, receiver, *messages):
    for message in messages:
        sender.send(message)
        assert receiver.recv(TIMEOUT_SECONDS) == message


def read_close(connection):
    """The code and the reason of the close frame that comes next, or None for a cut."""
    with pytest.raises(ConnectionClosed) as closed:
        connection.recv(TIMEOUT_SECONDS)
    frame = closed.value.rcvd
    return frame and (frame.code, frame.reason)


def event(kind, lane=None, **members):
    return json.dumps({"type": kind, **members} | ({"stream_id": lane} if lane else {}))


def create(lane=None, **members):
    return event("response.create", lane, **{"model": MODEL, "input": "Hi"} | members)


def created(response_id, lane=None, **members):
    response = {"id": response_id, "model": MODEL, "status": "in_progress", "usage": None}
    return event("response.created", lane, response=response | members)


def delta(text="Hello", lane=None):
    return event("response.output_text.delta", lane, delta=text)


def ended(response_id, output=7, lane=None, status="completed", **members):
    """It has 100 input tokens, of which 40 were cached."""
    usage = {"input_tokens": 100, "input_tokens_details": {"cached_tokens": 40}, "output_tokens": output}
    response = {"id": response_id, "model": MODEL, "status": status, "usage": usage}
    return event(f"response.{status}", lane, response=response | members)


def steered(outcome, response_id, steer_id="s1"):
    return event(f"response.steer.{outcome}", steer={"id": steer_id, "previous_response_id": response_id})


def error(status=None, lane=None, message="no"):
    return event("error", lane, error={"message": message}, **{"status": status} if status else {})
