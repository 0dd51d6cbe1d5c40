"""Starts `serve`: opens the ports and the ledger, then runs the gateway or supervises its workers."""

import logging
import resource
import signal
from collections.abc import Sequence
from contextlib import ExitStack, suppress

from prometheus_client import start_http_server

from ..config.errors import SetupError
from ..config.ledger import OFF
from ..config.settings import Settings
from ..ledger.serving import add_shipper_metrics, add_writer_metrics, run_ledger
from ..records.metrics import Metrics
from ..wire.server import format_address, listen_together
from .app import create_gateway
from .assembly import open_standard_output, run_gateway
from .notices import describe_shapes, describe_upstreams, send_notices_to_stderr
from .shape_reload import ShapesInForce
from .supervisor import Supervisor
from .worker import SharedFlag

logger = logging.getLogger(__name__)


def serve(settings: Settings) -> None:
    """Run the gateway until it is stopped. Raises SetupError if it can't start."""
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # until the event loop or the supervisor takes it over
    _raise_open_file_limit()
    with send_notices_to_stderr(), open_standard_output() as output, ExitStack() as stack:
        shapes = ShapesInForce(settings)
        metrics = None if settings.metrics_port is None else _create_metrics(settings)
        gateway = create_gateway(settings, shapes.registry)  # it checks the proxy and the certificates
        listeners = listen_together(settings.host, settings.port, settings.workers)
        notices = [
            f"listening on {format_address(listeners[0].getsockname())}",
            *describe_upstreams(settings),
        ]
        damage = SharedFlag() if settings.workers > 1 else None
        ledger = None
        if settings.ledger != OFF:
            ledger = stack.enter_context(run_ledger(settings.locate_ledger(), damage))
        if ledger:
            notices.append(ledger.description)
        else:
            notices.append("the ledger is off, so `report` will have no records")
        if metrics:
            notices.append(f"metrics on {_serve_metrics(metrics, settings)}/metrics")
            if ledger and ledger.shipper:
                add_shipper_metrics(metrics.readers, ledger.shipper)
        elif settings.prices or settings.tenants:
            notices.append(
                "`serve` ignores --prices and --tenants without --metrics-port; they only affect metrics"
            )

        def announce(about_shapes: Sequence[str]) -> None:
            for notice in [*notices, *about_shapes]:
                logger.info("%s", notice)

        if settings.workers > 1:
            assert ledger and damage
            Supervisor(settings, listeners, ledger.file, damage, metrics, announce).run()
            return
        gateway.ledger = ledger.writer if ledger else None
        readers = metrics.readers if metrics else None
        if metrics:
            gateway.consumers.append(metrics.take)
            if ledger:
                add_writer_metrics(metrics.readers, ledger.writer)
        run_gateway(
            gateway,
            shapes,
            listeners[0],
            output,
            readers,
            lambda _: announce(describe_shapes(settings, shapes.registry.catalog)),
        )


def _create_metrics(settings: Settings) -> Metrics:
    """Return the metrics, with the counter of dollars added."""
    from .spend import SpendCounter  # it loads the price list

    metrics = Metrics()
    SpendCounter(settings).add_to(metrics)
    return metrics


def _serve_metrics(metrics: Metrics, settings: Settings) -> str:
    """Start the metrics server in a thread, and return its URL."""
    host = settings.host
    port = settings.metrics_port or 0
    try:
        server, _ = start_http_server(port, host.strip("[]"), metrics.registry)
    except OSError as error:
        raise SetupError(
            f"can't serve metrics on {host!r} port {port}: {error}. Choose another --metrics-port."
        ) from None
    server.set_app(metrics.serve)
    return format_address(server.server_address)


def _raise_open_file_limit() -> None:
    """Raise the limit on open files to its maximum. A stream takes two, and the usual limit is 1,024."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
