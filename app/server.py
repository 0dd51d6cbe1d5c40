"""Puts the gateway together, and runs it under uvicorn."""

import asyncio
import gc
import logging
import resource
import signal
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from types import FrameType
from typing import Any

import httpx
import uvicorn
from fastapi import FastAPI
from prometheus_client import start_http_server
from starlette.types import ASGIApp, Receive, Scope, Send

from .banner import describe_shapes, describe_upstreams
from .errors import CommandError
from .network import find_proxy, load_trusted_certificates
from .proxy.connection import ClientConnection
from .proxy.relay import Gateway
from .proxy.routing import Routes
from .proxy.transport import AiohttpTransport
from .settings import Settings
from .shapes_file import load_shapes
from .telemetry.metrics import Metrics
from .telemetry.observer import Telemetry, open_standard_streams
from .telemetry.record import Observer
from .usage.catalog import Catalog

CLIENT_IDLE_SECONDS = 75  # load balancers reuse a connection for 60
STOPPED_READER_SECONDS = 600
BACKLOG = 4096

logger = logging.getLogger(__name__)


class _Server(uvicorn.Server):
    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        if count := len(self.server_state.tasks):
            logger.info("draining open requests (%d) for up to --drain-timeout; Ctrl-C ends them now", count)
        await super().shutdown(sockets)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        # uvicorn's own ends the process before the log's flush, and a second Ctrl-C in a traceback.
        if self.should_exit and sig == signal.SIGINT:
            for task in list(self.server_state.tasks):
                task.get_loop().call_soon_threadsafe(task.cancel)
        self.should_exit = True


def serve(settings: Settings) -> None:
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # until the event loop takes it over
    _raise_open_file_limit()
    with open_standard_streams() as usage_log:
        telemetry = Telemetry(usage_log, settings.tenant_header.encode() if settings.tenant_header else None)
        gateway = create_gateway(settings, telemetry)
        listener = listen(settings.host, settings.port)
        notices = [f"listening on {format_address(listener.getsockname())}", *describe_upstreams(settings)]
        if settings.metrics_port is not None:
            telemetry.metrics = Metrics(lambda: gateway.catalog, lambda: usage_log.dropped)
            address = _serve_metrics(telemetry.metrics, settings.host, settings.metrics_port)
            notices.append(f"metrics on {address}/metrics")

        def on_start() -> None:
            asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, _reload_shapes, gateway, settings)
            for notice in notices + describe_shapes(settings, gateway.catalog):
                logger.info("%s", notice)
            # Spare the collector what was loaded at start and most requests in flight. With that
            # little left, it can look at the older generations often, and memory stays flat.
            gc.freeze()
            gc.set_threshold(20_000, 1, 1)

        server = create_server(create_app(gateway, on_start), settings.drain_timeout)
        for number in (signal.SIGTERM, signal.SIGINT):  # also while starting, and while flushing
            signal.signal(number, server.handle_exit)
        server.run([listener])


def create_gateway(
    settings: Settings, observer: Observer, transport: httpx.AsyncBaseTransport | None = None
) -> Gateway:
    routes = Routes(settings.anthropic_url, settings.openai_url)
    transport = transport or _create_transport(settings)
    return Gateway(routes, _load_catalog(settings), transport, observer, settings.read_timeout)


def create_app(gateway: Gateway, on_start: Callable[[], None] = lambda: None) -> ASGIApp:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[dict[str, Any]]:
        async with gateway.transport:
            on_start()
            yield {"observer": gateway.observer}

    api = FastAPI(
        lifespan=lifespan,
        openapi_url=None,
        telemetry={"auto_configure": False, "tracing": False, "metrics": False, "logs": False},
    )

    @api.api_route("/healthz", methods=["GET", "HEAD"])
    async def report_health() -> dict[str, str]:
        return {"status": "ok"}

    def app(scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        # Proxied requests skip FastAPI's middleware, which would wrap every streamed event.
        is_proxied = scope["type"] == "http" and scope["path"] != "/healthz"
        return (gateway if is_proxied else api)(scope, receive, send)

    return app


def create_server(app: ASGIApp, drain_timeout: float) -> uvicorn.Server:
    config = uvicorn.Config(
        app,
        interface="asgi3",
        loop="uvloop",
        http=ClientConnection,
        ws="none",
        lifespan="on",
        backlog=BACKLOG,
        timeout_keep_alive=CLIENT_IDLE_SECONDS,
        timeout_graceful_shutdown=drain_timeout,  # type: ignore[arg-type]
        # The access log prints query strings, and the two headers would double the upstream's.
        access_log=False,
        date_header=False,
        server_header=False,
        proxy_headers=False,
        log_config=None,
    )
    return _Server(config)


def listen(host: str, port: int) -> socket.socket:
    try:
        family, _, _, _, address = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address, family=family, backlog=BACKLOG)
    except (OSError, UnicodeError) as error:
        raise CommandError(f"can't listen on {host!r} port {port}: {error}") from None
    if hasattr(socket, "TCP_USER_TIMEOUT"):  # Linux; accepted sockets inherit it
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, STOPPED_READER_SECONDS * 1000)
    return listener


def format_address(address: tuple[Any, ...]) -> str:
    host, port = address[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _create_transport(settings: Settings) -> AiohttpTransport:
    urls = [url for url in (settings.anthropic_url, settings.openai_url) if url]
    tls = load_trusted_certificates() if any(url.startswith("https:") for url in urls) else None
    return AiohttpTransport({url: find_proxy(url) for url in urls}, tls)


def _load_catalog(settings: Settings) -> Catalog:
    return Catalog(settings.anthropic_url, load_shapes(settings.shapes) if settings.shapes else ())


def _reload_shapes(gateway: Gateway, settings: Settings) -> None:
    try:
        gateway.catalog = _load_catalog(settings)
    except CommandError as error:
        logger.error("reload failed, and the old shapes stay in force: %s", error)
        return
    for notice in ["reloaded the shapes", *describe_shapes(settings, gateway.catalog)]:
        logger.info("%s", notice)


def _serve_metrics(metrics: Metrics, host: str, port: int) -> str:
    try:
        server, _ = start_http_server(port, host.strip("[]"), metrics.registry)
    except OSError as error:
        raise CommandError(f"can't serve metrics on {host!r} port {port}: {error}") from None
    return format_address(server.server_address)


def _raise_open_file_limit() -> None:
    """Each stream takes two sockets, and the usual soft limit is 1,024."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
