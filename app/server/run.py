"""Puts the gateway together, and runs it under uvicorn until it is told to stop."""

import gc
import logging
import resource
import signal
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from typing import TYPE_CHECKING

from prometheus_client import start_http_server

from ..config.errors import SetupError
from ..config.ledger import OFF
from ..config.settings import Settings
from ..ledger.serving import run_ledger
from ..proxy.gateway import Gateway
from ..records.log import UsageLog
from ..records.metrics import Metrics
from ..records.sink import LineSink
from ..shapes.registry import Registry
from ..wire.server import Server, format_address, listen
from .app import Service, create_app, create_gateway
from .litellm import follow_deployments
from .notices import UnmarkedRoutes, describe_shapes, describe_upstreams, send_notices_to_stderr
from .shape_reload import ShapesInForce
from .shape_sync import ShapeSync

if TYPE_CHECKING:
    from ..measuring.background import MeasuringLoop

STDOUT = 1

logger = logging.getLogger(__name__)


def serve(settings: Settings) -> None:
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # until the event loop takes it over
    _raise_open_file_limit()
    with send_notices_to_stderr(), _open_standard_output() as sink, ExitStack() as stack:
        shapes = ShapesInForce(settings)
        spend = None
        if settings.metrics_port is not None:
            from .spend import SpendCounter  # it loads the price list

            spend = SpendCounter(settings)  # a bad file stops the gateway before it listens
        gateway = create_gateway(settings, shapes.registry)
        gateway.log = UsageLog(sink)
        gateway.consumers.append(UnmarkedRoutes(settings).take)
        listener = listen(settings.host, settings.port)
        notices = [f"listening on {format_address(listener.getsockname())}", *describe_upstreams(settings)]
        ledger = None if settings.ledger == OFF else stack.enter_context(run_ledger(settings.locate_ledger()))
        gateway.ledger = ledger.writer if ledger else None
        notices.append(
            ledger.description if ledger else "the ledger is off, so `report` will have no records"
        )

        sync = ShapeSync(settings.anthropic_url or "", shapes, settings.locate_ledger() if ledger else None)
        gateway.consumers.append(sync.counter.take)
        services: list[Service] = [shapes.run(), sync.run(), _announce(notices, settings, shapes.registry)]
        loop = None
        if settings.measure_key:
            from .measuring import create_loop  # this too loads the price list

            loop = create_loop(gateway, sync, lambda: server.should_exit)
            services.insert(0, follow_deployments(gateway, settings.measure_key.get_secret_value()))
            services.append(loop.run(sync.news))

        server: Server = Server(
            create_app(gateway, services, lambda: server.should_exit), settings.drain_timeout
        )
        if spend and settings.metrics_port is not None:
            metrics = _create_metrics(gateway, shapes.registry, sink, server)
            spend.add_to(metrics)
            _add_measuring_metrics(metrics, settings, sync, loop)
            if ledger:
                ledger.add_metrics(metrics)
            notices.append(
                f"metrics on {_serve_metrics(metrics, settings.host, settings.metrics_port)}/metrics"
            )
        elif settings.prices or settings.tenants:
            notices.append("without --metrics-port, `serve` has no use for --prices and --tenants")

        for number in (signal.SIGTERM, signal.SIGINT):  # also while starting, and while flushing
            signal.signal(number, server.handle_exit)
        server.run([listener])


@contextmanager
def _open_standard_output() -> Iterator[LineSink]:
    sink = LineSink(STDOUT)
    try:
        yield sink
    finally:
        sink.close()
        if sink.dropped:
            logger.warning("usage log lines dropped: %d", sink.dropped)


@asynccontextmanager
async def _announce(notices: list[str], settings: Settings, shapes: Registry) -> AsyncIterator[None]:
    for notice in [*notices, *describe_shapes(settings, shapes.catalog)]:
        logger.info("%s", notice)
    # Spare the collector what was loaded at start and most requests in flight. With that
    # little left, it can look at the older generations often, and memory stays flat.
    gc.freeze()
    gc.set_threshold(100_000, 1, 1)
    yield


def _create_metrics(gateway: Gateway, shapes: Registry, sink: LineSink, server: Server) -> Metrics:
    metrics = Metrics()
    gateway.consumers.append(metrics.take)
    gauge, counter = metrics.add_gauge, metrics.add_counter
    gauge("shapes", "Shapes loaded for the Messages upstream.", lambda: len(shapes.catalog.in_force()))
    gauge("withdrawn_shapes", "Shapes that a response has contradicted.", shapes.count_withdrawn)
    gauge("open_streams", "Event streams being relayed.", lambda: gateway.open_streams)
    gauge("buffered_bytes", "The part of --buffer-mib that is in use.", lambda: gateway.memory.used)
    counter("log_lines_dropped", "Usage log lines never written.", lambda: sink.dropped)
    counter(
        "accept_failures", "Times that a connection could not be accepted.", lambda: server.accept_failures
    )
    return metrics


def _add_measuring_metrics(
    metrics: Metrics, settings: Settings, sync: ShapeSync, loop: "MeasuringLoop | None"
) -> None:
    gauge, counter = metrics.add_gauge, metrics.add_counter
    tokens, dollars = (settings.measure_budget, settings.measure_dollars) if loop else (0, 0)
    gauge("unmarked_routes", "Routes used in the last hour that pass unmarked.", sync.count_unmarked_routes)
    gauge("measure_budget_tokens", "What probes may use in 24 hours; 0 without the key.", lambda: tokens)
    gauge("measure_budget_dollars", "What probes may cost in 24 hours; 0 without the key.", lambda: dollars)
    gauge(
        "measure_budget_used_tokens",
        "What probes used in the last 24 hours.",
        lambda: loop.spent.tokens if loop else 0,
    )
    gauge(
        "measure_budget_used_dollars",
        "What probes cost in the last 24 hours.",
        lambda: loop.spent.microdollars / 10**6 if loop else 0,
    )
    counter(
        "measurements",
        "Measurements and daily checks that have ended.",
        lambda: loop.measurements if loop else 0,
    )
    counter(
        "measurement_failures",
        "Those that left a deployment unmeasured.",
        lambda: loop.failures if loop else 0,
    )


def _serve_metrics(metrics: Metrics, host: str, port: int) -> str:
    try:
        server, _ = start_http_server(port, host.strip("[]"), metrics.registry)
    except OSError as error:
        raise SetupError(f"can't serve metrics on {host!r} port {port}: {error}") from None
    return format_address(server.server_address)


def _raise_open_file_limit() -> None:
    """Each stream takes two sockets, and the usual soft limit is 1,024."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
