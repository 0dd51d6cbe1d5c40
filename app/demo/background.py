"""Serves an ASGI app on a free loopback port, from a thread."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from starlette.types import ASGIApp

from ..wire.server import format_address, listen


@contextmanager
def run_server(server: uvicorn.Server) -> Iterator[str]:
    """Gives the server's URL."""
    listener = listen("127.0.0.1", 0)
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
def run_app(app: ASGIApp) -> Iterator[str]:
    config = uvicorn.Config(
        app, http="httptools", ws="none", lifespan="off", log_config=None, timeout_graceful_shutdown=1
    )
    with run_server(uvicorn.Server(config)) as url:
        yield url
