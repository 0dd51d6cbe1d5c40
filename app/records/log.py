"""The usage log: one line of JSON for each record."""

import json
import logging

import msgspec
from msgspec import structs

from ..usage.charges import Caveat
from .caveats import BY_SENTENCE, SENTENCES
from .record import Record
from .sink import LineSink

_DRIFT_IN_OLD_LINES = "responses in a row looked as if it were folded"

logger = logging.getLogger(__name__)


class _LogLine(Record, frozen=True, gc=False):
    caveat: str | None = None  # type: ignore[assignment]


_decode_line = msgspec.json.Decoder(_LogLine).decode


class UsageLog:
    def __init__(self, sink: LineSink) -> None:
        self._sink = sink
        self._told_of_drops = False

    def write(self, record: Record) -> None:
        """Queue the record as a JSON line without blocking. Warn, once, if any line has been dropped."""
        self._sink.write(format_line(record))
        if self._sink.dropped and not self._told_of_drops:
            self._told_of_drops = True
            logger.warning(
                "usage log lines are being dropped, because standard output is full, closed or slow."
                " Check the file or program that it goes to. The ledger is not affected."
            )


def format_line(record: Record) -> bytes:
    """Return a record as one line of ASCII JSON, with its caveat as a sentence."""
    if record.caveat:
        record = structs.replace(record, caveat=SENTENCES[record.caveat])
    line = msgspec.json.encode(record)
    if not line.isascii():
        # Escaped, so that no log shipper can split a line on U+2028 or U+0085.
        line = json.dumps(json.loads(line), separators=(",", ":")).encode()
    return line + b"\n"


def parse_line(line: str | bytes) -> Record:
    """Parse a usage log line of release 0.2.0 or later into a record. Raises msgspec's errors."""
    parsed = _decode_line(line)
    caveat: Caveat | None = BY_SENTENCE.get(parsed.caveat or "")
    if parsed.caveat and not caveat:
        raise msgspec.ValidationError("its caveat is not one that this release knows")
    # Before 0.4.0 a line had no `shape_id`, and only its reason showed that it had met a shape.
    shape_id = parsed.shape_id or None
    if not shape_id and (parsed.reason or "").endswith(_DRIFT_IN_OLD_LINES):
        shape_id = "unknown"
    return Record(*structs.astuple(structs.replace(parsed, caveat=caveat, shape_id=shape_id)))
