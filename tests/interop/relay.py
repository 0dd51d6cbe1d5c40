"""Passes connections on to a server, so that a test can put another server behind the same address."""

import socket
import threading
from contextlib import contextmanager, suppress

import httpx


class Relay:
    """`target` is a loopback URL, or the path of a Unix socket."""

    def __init__(self, listener, target):
        self._listener, self._target, self._connections = listener, target, []
        self.heard = bytearray()  # All that clients have sent.
        threading.Thread(target=self._accept, daemon=True).start()

    @property
    def url(self):
        return f"http://127.0.0.1:{self._listener.getsockname()[1]}"

    def switch(self, target):
        """To a client, this is a restart: its connections close, and the new server answers."""
        self._target = target
        while self._connections:
            _close(self._connections.pop())

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                server = self._connect()
                self._connections += [client, server]
                for ends in ((client, server, self.heard), (server, client)):
                    threading.Thread(target=_copy, args=ends, daemon=True).start()

    def _connect(self):
        if isinstance(self._target, str):
            return socket.create_connection(("127.0.0.1", httpx.URL(self._target).port))
        server = socket.socket(socket.AF_UNIX)
        server.connect(str(self._target))
        return server


@contextmanager
def run_relay(target, socket_path=None, *, port=0):
    """It listens on a loopback port, by default a free one, or at `socket_path`."""
    if socket_path:
        listener = socket.create_server(str(socket_path), family=socket.AF_UNIX)
    else:
        listener = socket.create_server(("127.0.0.1", port))
    relay = Relay(listener, target)
    try:
        yield relay
    finally:
        _close(listener)
        relay.switch(None)


def _copy(source, sink, heard=None):
    with suppress(OSError):
        if sink.family != socket.AF_UNIX:
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(65536):
            if heard is not None:
                heard += data
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)


def _close(connection):
    # Closing alone would not wake the thread that waits on it.
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
    connection.close()
