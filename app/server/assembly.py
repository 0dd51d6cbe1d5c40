"""Puts one process's gateway together, and runs it under uvicorn until it is told to stop."""

import gc
import logging
import signal
import socket
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import TYPE_CHECKING

from ..config.settings import Settings
from ..proxy.gateway import Gateway
from ..records.log import UsageLog
from ..records.metric_samples import Combine, Readers
from ..records.sink import LineSink
from ..shapes.registry import Registry
from ..wire.server import Server
from .app import Service, create_app
from .litellm import follow_deployments
from .notices import UnmarkedRoutes
from .shape_reload import ShapesInForce
from .shape_sync import ShapeSync

if TYPE_CHECKING:
    from ..measuring.background import MeasuringLoop

STDOUT = 1

logger = logging.getLogger(__name__)


def run_gateway(
    gateway: Gateway,
    shapes: ShapesInForce,
    listener: socket.socket,
    output: LineSink,
    readers: Readers | None,
    on_start: Callable[[Server], None],
) -> None:
    """Serve requests on `listener`, with the background services, until a signal stops the server.

    `on_start` is called before the first request, once the shapes are loaded and signals are handled.
    """
    settings = gateway.settings
    gateway.log = UsageLog(output)
    location = settings.locate_ledger() if gateway.ledger else None
    sync = ShapeSync(settings.anthropic_url or "", shapes, location)
    gateway.consumers += [UnmarkedRoutes(settings).take, sync.counter.take]
    services: list[Service] = [shapes.run(), sync.run(), _finish_starting(lambda: on_start(server))]
    loop = None
    if settings.measure_key:
        from .measuring import create_loop  # it loads the price list

        loop = create_loop(gateway, sync, lambda: server.should_exit)
        services.insert(0, follow_deployments(gateway, settings.measure_key.get_secret_value()))
        services.append(loop.run(sync.news))

    server: Server = Server(create_app(gateway, services, lambda: server.should_exit), settings.drain_timeout)
    if readers:
        _add_serving_metrics(readers, gateway, shapes.registry, output, server)
        _add_measuring_metrics(readers, settings, sync, loop)
    for number in (signal.SIGTERM, signal.SIGINT):  # also while starting, and while flushing
        signal.signal(number, server.handle_exit)
    server.run([listener])


@contextmanager
def open_standard_output() -> Iterator[LineSink]:
    """Yield the sink for the usage log, and flush it at the end.

    Open it before the ledger, so that the ledger's last rows don't wait for a slow reader.
    """
    sink = LineSink(STDOUT)
    try:
        yield sink
    finally:
        sink.close()
        if sink.dropped:
            logger.warning("usage log lines dropped: %d. Standard output did not take them.", sink.dropped)


@asynccontextmanager
async def _finish_starting(on_start: Callable[[], None]) -> AsyncIterator[None]:
    """Call `on_start`, and tune the garbage collector for serving."""
    on_start()
    # Freezing hides the objects loaded at start from the collector, and the high threshold lets most
    # requests end before it runs. So it can check the older generations often, and memory stays flat.
    gc.freeze()
    gc.set_threshold(100_000, 1, 1)
    yield


def _add_serving_metrics(
    readers: Readers, gateway: Gateway, shapes: Registry, output: LineSink, server: Server
) -> None:
    """Register the metrics of shapes, open streams, buffered bytes, dropped log lines and failed accepts."""
    gauge = readers.add_gauge
    counter = readers.add_counter
    gauge(
        "shapes",
        "Shapes loaded for the Messages upstream.",
        lambda: len(shapes.catalog.in_force()),
        Combine.MIN,
    )
    gauge("withdrawn_shapes", "Shapes that a response has contradicted.", shapes.count_withdrawn, Combine.MAX)
    gauge("open_streams", "Event streams being relayed.", lambda: gateway.open_streams, Combine.SUM)
    gauge(
        "buffered_bytes", "The part of --buffer-mib that is in use.", lambda: gateway.memory.used, Combine.SUM
    )
    counter("log_lines_dropped", "Usage log lines never written.", lambda: output.dropped)
    counter(
        "accept_failures", "Times that a connection could not be accepted.", lambda: server.accept_failures
    )


def _add_measuring_metrics(
    readers: Readers, settings: Settings, sync: ShapeSync, loop: "MeasuringLoop | None"
) -> None:
    """Register the metrics of unmarked routes, the probes' budget and measurements.

    Without a measuring `loop`, all but the first are zero.
    """

    def gauge(name: str, meaning: str, read: Callable[[], float]) -> None:
        readers.add_gauge(name, meaning, read, Combine.MAX)  # each worker reads the one budget's figures

    tokens, dollars = (settings.measure_budget, settings.measure_dollars) if loop else (0, 0)
    readers.add_distinct(
        "unmarked_routes", "Routes used in the last hour that pass unmarked.", sync.list_unmarked_routes
    )
    gauge("measure_budget_tokens", "What probes may use in 24 hours; 0 without the key.", lambda: tokens)
    gauge("measure_budget_dollars", "What probes may cost in 24 hours; 0 without the key.", lambda: dollars)

    def read_loop(read: "Callable[[MeasuringLoop], float]") -> Callable[[], float]:
        """Return a function that reads a figure from the measuring loop, or gives 0 if there is none."""
        if loop is None:
            return lambda: 0
        return lambda: read(loop)

    gauge(
        "measure_budget_used_tokens",
        "What probes used in the last 24 hours.",
        read_loop(lambda loop: loop.spent.tokens),
    )
    gauge(
        "measure_budget_used_dollars",
        "What probes cost in the last 24 hours.",
        read_loop(lambda loop: loop.spent.microdollars / 10**6),
    )
    readers.add_counter(
        "measurements",
        "Measurements and daily checks that have ended.",
        read_loop(lambda loop: loop.measurements),
    )
    readers.add_counter(
        "measurement_failures",
        "Measurements that left a deployment unmeasured.",
        read_loop(lambda loop: loop.failures),
    )
