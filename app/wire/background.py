"""Serves an ASGI app from a thread, for the dashboard and the demo."""

import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from starlette.types import ASGIApp

from .server import format_address, listen


@contextmanager
def run_server(server: uvicorn.Server, listener: socket.socket | None = None) -> Iterator[str]:
    """Run a server in a thread until the block ends, and yield its URL. The default is a loopback port."""
    listener = listener or listen("127.0.0.1", 0)
    url = format_address(listener.getsockname())
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    while thread.is_alive() and not server.started:
        time.sleep(0.005)
    try:
        yield url
    finally:
        server.should_exit = True
        thread.join()


@contextmanager
def run_app(app: ASGIApp, listener: socket.socket | None = None) -> Iterator[str]:
    """Serve an ASGI app from a thread until the block ends, and yield its URL."""
    config = uvicorn.Config(
        app,
        http="httptools",
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,  # it would print the key in a link
        proxy_headers=False,
        timeout_graceful_shutdown=1,
    )
    with run_server(uvicorn.Server(config), listener) as url:
        yield url
