"""uvicorn's server, with its own way to accept connections and to stop."""

import asyncio
import logging
import os
import signal
import socket
from time import monotonic
from types import FrameType
from typing import Any

import uvicorn
from starlette.types import ASGIApp
from typing_extensions import override

from ..config.errors import SetupError
from .client import ClientConnection

CLIENT_IDLE_SECONDS = 75  # load balancers reuse a connection for 60
STOPPED_READER_SECONDS = 600
BACKLOG = 4096
ACCEPT_PAUSE_SECONDS = 0.1
NOTICE_SECONDS = 60
ENDING_SECONDS = 1

logger = logging.getLogger(__name__)


class Server(uvicorn.Server):
    """A uvicorn server that drains open requests when it stops. Give `run` one socket from `listen`."""

    def __init__(self, app: ASGIApp, drain_timeout: float) -> None:
        config = uvicorn.Config(
            app,
            interface="asgi3",
            loop="uvloop",
            http=ClientConnection,
            ws="none",
            lifespan="on",
            timeout_keep_alive=CLIENT_IDLE_SECONDS,
            timeout_graceful_shutdown=drain_timeout,  # type: ignore[arg-type]
            # The access log prints query strings, and the two headers would double the upstream's.
            access_log=False,
            date_header=False,
            server_header=False,
            proxy_headers=False,
            log_config=None,
        )
        super().__init__(config)
        self.accept_failures = 0
        self._next_notice = 0.0
        self._opening: set[asyncio.Task[None]] = set()

    @override
    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        """Start the app, and accept connections on the one socket in `sockets` with our own accept loop."""
        await super().startup(sockets=[])
        [self._listener] = sockets or []
        self._listener.setblocking(False)
        self._watch_listener()

    @override
    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Accept queued connections, close the listener, and give open requests --drain-timeout to end."""
        # Connections that the kernel has queued may have sent their requests, and closing would reset them.
        self._accept_all()
        asyncio.get_running_loop().remove_reader(self._listener)
        self._listener.close()
        await asyncio.gather(*self._opening)
        if count := len(self.server_state.tasks):
            logger.info(
                "draining open requests (%d): waiting up to --drain-timeout for them to finish."
                " Press Ctrl-C to end them now.",
                count,
            )
        await super().shutdown()

    @override
    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """Begin to drain and stop on a signal. On a SIGINT while draining, cancel the open requests."""
        # uvicorn's own ends the process before the log's flush, and a second Ctrl-C in a traceback.
        if self.should_exit and sig == signal.SIGINT:
            self.end_requests()
        self.should_exit = True

    def end_requests(self) -> None:
        """Cancel the open requests and stop, without draining. Any thread may call it."""
        self.config.timeout_graceful_shutdown = ENDING_SECONDS  # for requests that are still on their way in
        self.should_exit = True
        for task in list(self.server_state.tasks):
            task.get_loop().call_soon_threadsafe(task.cancel)

    def _watch_listener(self) -> None:
        """Start accepting connections, unless the listener has been closed."""
        if self._listener.fileno() >= 0:
            asyncio.get_running_loop().add_reader(self._listener, self._accept_all)

    def _accept_all(self) -> None:
        """Accept every waiting connection. uvloop accepts only one in each turn of the loop."""
        for _ in range(BACKLOG):
            try:
                accepted, _ = self._listener.accept()
            except BlockingIOError:
                return
            except ConnectionError:
                continue
            except OSError as error:
                self._pause_accepting(error)
                return
            task = asyncio.create_task(self._open(accepted))
            self._opening.add(task)
            task.add_done_callback(self._opening.discard)

    async def _open(self, accepted: socket.socket) -> None:
        """Start serving HTTP on an accepted socket."""

        def create_protocol() -> ClientConnection:
            return ClientConnection(self.config, self.server_state, self.lifespan.state)

        try:
            await asyncio.get_running_loop().connect_accepted_socket(create_protocol, accepted)
        except OSError:  # the client has gone already
            accepted.close()

    def _pause_accepting(self, error: OSError) -> None:
        """Stop accepting for a moment after an error, which mostly means that file descriptors ran out.

        New connections wait in the kernel's queue meanwhile.
        """
        self.accept_failures += 1
        if monotonic() >= self._next_notice:
            self._next_notice = monotonic() + NOTICE_SECONDS
            cause = os.strerror(error.errno or 0)
            logger.warning(
                "new connections must wait (%s). Each open request uses two file descriptors."
                " Raise the hard limit on open files (`ulimit -Hn`), or add --workers.",
                cause,
            )
        loop = asyncio.get_running_loop()
        loop.remove_reader(self._listener)
        loop.call_later(ACCEPT_PAUSE_SECONDS, self._watch_listener)


def listen_together(host: str, port: int, count: int) -> list[socket.socket]:
    """Return `count` listeners on one port, among which Linux spreads the connections.

    On one shared listener, the first process to wake would take the whole of a burst.
    """
    alone = listen(host, port)  # this fails if the port is in use, also by listeners like ours
    if count == 1:
        return [alone]
    with alone:
        port = alone.getsockname()[1]
    return [listen(host, port, reuse_port=True) for _ in range(count)]


def listen(host: str, port: int, *, reuse_port: bool = False) -> socket.socket:
    """Return a socket that listens on this address. Raises SetupError if that fails."""
    try:
        family, _, _, _, address = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address, family=family, backlog=BACKLOG, reuse_port=reuse_port)
    except (OSError, UnicodeError) as error:
        raise SetupError(
            f"can't listen on {host!r} port {port}: {error}. Choose another --host or --port."
        ) from None
    # Accepted sockets inherit these.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if hasattr(socket, "TCP_USER_TIMEOUT"):  # Linux
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, STOPPED_READER_SECONDS * 1000)
    return listener


def format_address(address: tuple[Any, ...]) -> str:
    """Return the http:// URL of a socket's address."""
    host, port = address[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
