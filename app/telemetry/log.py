"""The usage log: one line of JSON for each record."""

import json
import logging

import msgspec

from .record import Record
from .sink import LineSink

logger = logging.getLogger(__name__)


class UsageLog:
    def __init__(self, sink: LineSink) -> None:
        self._sink = sink
        self._told_of_drops = False

    def write(self, line: bytes) -> None:
        self._sink.write(line)
        if self._sink.dropped and not self._told_of_drops:
            self._told_of_drops = True
            logger.warning("standard output is not taking the usage log, and lines are being dropped")


def format_line(record: Record) -> bytes:
    line = msgspec.json.encode(record)
    if not line.isascii():
        # Escaped, so that no log shipper can split a line on U+2028 or U+0085.
        line = json.dumps(json.loads(line), separators=(",", ":")).encode()
    return line + b"\n"
