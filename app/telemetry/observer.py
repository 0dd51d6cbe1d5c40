"""Hands each finished request to the usage log and the metrics, and tells the operator of trouble."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from ..usage.outcomes import Outcome
from .log import format_line
from .metrics import Metrics
from .record import Record
from .sink import LineSink

STDOUT, STDERR = 1, 2

logger = logging.getLogger(__name__)


@dataclass
class Telemetry:
    sink: LineSink
    tenant_header: bytes | None = None
    metrics: Metrics | None = None
    _told_of_drops: bool = False

    def open_stream(self) -> None:
        if self.metrics:
            self.metrics.open_streams.inc()

    def finish(self, record: Record) -> None:
        self.sink.write(format_line(record, self.tenant_header))
        if self.metrics:
            self.metrics.count_request(record)
            if record.mode == "stream":
                self.metrics.open_streams.dec()
        if record.verdict.outcome in (Outcome.CONTRADICTED, Outcome.RETRACTED):
            logger.warning("withdrew a shape; measure it again, then send SIGHUP: %s", record.verdict.reason)
        if self.sink.dropped and not self._told_of_drops:
            self._told_of_drops = True
            logger.warning("standard output is not taking the usage log, and lines are being dropped")


class _SinkHandler(logging.Handler):
    def __init__(self, sink: LineSink) -> None:
        super().__init__()
        self._sink = sink

    def emit(self, record: logging.LogRecord) -> None:
        self._sink.write(f"usage-gateway: {self.format(record)}\n".encode(errors="backslashreplace"))


@contextmanager
def open_standard_streams() -> Iterator[LineSink]:
    """Send notices to standard error, and give the usage log's sink. Both are flushed at the end."""
    usage_log, notices = LineSink(STDOUT), LineSink(STDERR)
    logging.basicConfig(handlers=[_SinkHandler(notices)], format="%(message)s", force=True)
    logging.getLogger(__name__.partition(".")[0]).setLevel(logging.INFO)
    try:
        yield usage_log
    finally:
        usage_log.close()
        if usage_log.dropped:
            logger.warning("usage log lines dropped: %d", usage_log.dropped)
        notices.close(patience=1)
