"""An upstream that a test scripts byte by byte, and a client as raw."""

import http.client
import json
import socket
import socketserver
import struct
import threading
from contextlib import contextmanager, suppress

from . import wire

KEY = "sk-secret-key"
MESSAGES, CHAT, RESPONSES = ENDPOINTS = ("/v1/messages", "/v1/chat/completions", "/v1/responses")
MEDIA_TYPES = {"json": "application/json", "stream": "text/event-stream"}


def head(mode="json", *lines, status="200 OK", length=None):
    framing = "transfer-encoding: chunked" if length is None else f"content-length: {length}"
    return "\r\n".join(
        [f"HTTP/1.1 {status}", f"content-type: {MEDIA_TYPES[mode]}", framing, *lines, "", ""]
    ).encode()


def chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


def response(body, mode="json", *lines, status="200 OK"):
    if mode == "json":
        return head(mode, *lines, status=status, length=len(body)) + body
    return head(mode, *lines, status=status) + chunk(body) + chunk(b"")


def reset(connection):
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    socket.close(connection.detach())


class Call(socketserver.StreamRequestHandler):
    """One connection. The script gets it after each request's head."""

    timeout = 30
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(OSError, ValueError):
            while line := self.rfile.readline():
                self.line = line.decode().rstrip()
                self.headers = http.client.parse_headers(self.rfile)
                self.server.requests.append(self.line)
                self.server.script(self)

    def send(self, data):
        self.connection.sendall(data)

    def read_pieces(self):
        if "transfer-encoding" in self.headers:
            while size := int(self.rfile.readline(), 16):
                yield self.rfile.read(size + 2)[:-2]
            self.rfile.readline()
            return
        remaining = int(self.headers.get("content-length", 0))
        while remaining and (piece := self.rfile.read1(min(remaining, 1 << 20))):
            remaining -= len(piece)
            yield piece

    def read_body(self):
        return b"".join(self.read_pieces())

    def wait_for_close(self):
        closed = self.server.closed  # the connection may outlast its test, and must not signal to the next
        with suppress(ConnectionError):
            while self.rfile.read1(1 << 16):
                pass
        closed.set()


class ScriptedUpstream(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 1024
    tls = None

    def play(self, script):
        self.script, self.requests, self.closed, self.received = script, [], threading.Event(), []

    def answer(self, data, then=None):
        """Send `data` to every request, and then do `then` with the call."""

        def script(call):
            self.received.append((call.line, call.headers, call.read_body()))
            call.send(data)
            if then:
                then(call)

        self.play(script)

    def get_request(self):
        connection, address = super().get_request()
        return (self.tls.wrap_socket(connection, server_side=True) if self.tls else connection), address


@contextmanager
def scripted_upstream(tls=None):
    with ScriptedUpstream(("127.0.0.1", 0), Call) as server:
        server.tls = tls
        server.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_address[1]}"
        server.answer(response(b"{}"))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def hang_up(call):
    call.connection.shutdown(socket.SHUT_RDWR)


def break_off(call):
    reset(call.connection)


def build_request(path=MESSAGES, body=None, *lines, method="POST", framing=None):
    body = json.dumps(wire.request()).encode() if body is None else body
    framing = framing or f"content-length: {len(body)}"
    top = [f"{method} {path} HTTP/1.1", "host: gateway", f"x-api-key: {KEY}", framing, *lines, "", ""]
    return "\r\n".join(top).encode("latin-1") + body


def connect(gateway, data=b""):
    connection = socket.create_connection(gateway.address, timeout=20)
    connection.sendall(data)
    return connection


def begin(connection, method="POST"):
    answer = http.client.HTTPResponse(connection, method=method)
    answer.begin()
    return answer


def exchange(gateway, data, method="POST"):
    """Returns the response, with its body as `.body`. Raises if the connection was aborted."""
    with connect(gateway, data) as connection, begin(connection, method) as answer:
        answer.body = answer.read()
    return answer


def read_until(answer, wanted):
    data = b""
    while wanted not in data:
        piece = answer.read1(1 << 16)
        assert piece, "the body ended early"
        data += piece
    return data
