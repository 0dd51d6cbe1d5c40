"""One process of `serve --workers`, and what it tells its supervisor.

It writes lines of JSON to a pipe: a `Status` a few times a second, and each record if there are metrics.
It starts with `SIGNALS` blocked, so that one which comes early waits for its handler. SIGINT stays blocked:
a terminal sends it to every process, and only the supervisor counts it.
"""

import logging
import multiprocessing
import os
import signal
import socket
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from multiprocessing.connection import Connection, wait
from typing import NamedTuple

from msgspec import Struct, json

from ..config.errors import SetupError
from ..config.settings import Settings
from ..ledger.serving import add_writer_metrics, join_ledger
from ..records.metric_samples import MetricSample, Readers
from ..records.record import Record
from ..records.repeating import repeat_in_thread
from ..records.sink import LineSink
from ..wire.server import Server
from .app import create_gateway
from .assembly import open_standard_output, run_gateway
from .notices import describe_shapes, send_notices_to_stderr
from .shape_reload import ShapesInForce

SIGNALS = {signal.SIGTERM, signal.SIGINT, signal.SIGHUP}
STATUS_SECONDS = 0.25

logger = logging.getLogger(__name__)


class SharedFlag:
    """A flag that any process can set, and none can clear.

    `multiprocessing.Event` has a lock that a killed process could keep.
    """

    def __init__(self) -> None:
        self.reader, self._writer = multiprocessing.Pipe(duplex=False)

    def set(self) -> None:
        if not self.is_set():
            self._writer.send_bytes(b"")

    def is_set(self) -> bool:
        return self.reader.poll()


class Assignment(NamedTuple):
    """What the supervisor gives a worker at its start."""

    settings: Settings
    number: int
    listener: socket.socket
    is_replacement: bool
    ledger_file: os.stat_result
    damage: SharedFlag  # set once the ledger is found damaged
    ending: SharedFlag  # open requests must end now


class Status(Struct, array_like=True):
    """What a worker regularly reports to its supervisor."""

    samples: Sequence[MetricSample] = ()
    is_draining: bool = False
    about_shapes: Sequence[str] = ()  # the notices about its shapes, in its first status only
    failure: str | None = None  # why it could not start


_encode = json.Encoder().encode
_decode_status = json.Decoder(Status).decode
_decode_record = json.Decoder(Record).decode


def parse_message(line: bytes) -> Status | Record:
    """Parse a line from a worker's pipe: a `Status` is a JSON array, and a `Record` an object."""
    return _decode_status(line) if line.startswith(b"[") else _decode_record(line)


def run_worker(assignment: Assignment, pipe: Connection) -> None:
    """Run one worker process. If it can't start, tell the supervisor why and exit with status 2."""
    sink = LineSink(pipe.fileno())
    with send_notices_to_stderr(f"worker {assignment.number}: "):
        try:
            _serve(assignment, sink)
        except SetupError as error:
            sink.write(_encode(Status(failure=str(error).encode(errors="replace").decode())) + b"\n")
            sys.exit(2)
        finally:
            sink.close()


def _serve(assignment: Assignment, sink: LineSink) -> None:
    """Build the worker's gateway and serve until it stops. `sink` leads to the supervisor."""
    whole = assignment.settings
    settings = whole.model_copy(update={"buffer_mib": whole.buffer_mib // whole.workers})
    readers = None if settings.metrics_port is None else Readers()

    def on_start(server: Server) -> None:
        threading.Thread(target=_end_when_due, args=[server, assignment.ending], daemon=True).start()
        about_shapes = describe_shapes(settings, shapes.registry.catalog)
        stack.enter_context(_keep_reporting(sink, server, readers, about_shapes))
        signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS - {signal.SIGINT})

    with open_standard_output() as output, ExitStack() as stack:
        # Connections are waiting for a replacement, so a file that has gone bad must not keep it away.
        shapes = ShapesInForce(settings, needs_file=not assignment.is_replacement)
        gateway = create_gateway(settings, shapes.registry)
        gateway.ledger = writer = stack.enter_context(
            join_ledger(settings.locate_ledger(), assignment.ledger_file, assignment.damage)
        )
        if readers:
            gateway.consumers.append(lambda record: sink.write(_encode(record) + b"\n"))
            add_writer_metrics(readers, writer)
        run_gateway(gateway, shapes, assignment.listener, output, readers, on_start)


def _end_when_due(server: Server, ending: SharedFlag) -> None:
    """Wait until the supervisor sets `ending` or dies, and then cancel the open requests."""
    supervisor = multiprocessing.parent_process()
    assert supervisor
    wait([ending.reader, supervisor.sentinel])
    server.end_requests()


@contextmanager
def _keep_reporting(
    sink: LineSink, server: Server, readers: Readers | None, about_shapes: Sequence[str]
) -> Iterator[None]:
    """Send the supervisor a `Status` now, a few times a second, and when the block ends."""
    has_warned = False

    def report(about_shapes: Sequence[str] = ()) -> None:
        samples = readers.read() if readers else ()
        sink.write(_encode(Status(samples, server.should_exit, about_shapes)) + b"\n")

    def report_and_warn() -> None:
        nonlocal has_warned
        report()
        if sink.dropped and not (has_warned or server.should_exit):
            has_warned = True
            logger.warning(
                "the main process is overloaded, so the metrics miss some requests; the ledger has them"
            )

    report([line.encode(errors="backslashreplace").decode() for line in about_shapes])
    try:
        with repeat_in_thread("status", report_and_warn, STATUS_SECONDS):
            yield
    finally:
        report()
