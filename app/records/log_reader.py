"""Reads exported lines, and the usage log of this release or of 0.1.0."""

import io
import re
from collections.abc import Iterator
from contextlib import closing
from json import detect_encoding
from typing import Any, NamedTuple, TypeAlias

import apsw
from msgspec import DecodeError, Struct, ValidationError, json

from ..usage.buckets import COUNT_LIMIT
from ..usage.charges import list_calls
from ..usage.documents import shorten_id
from .log import parse_line
from .log_0_1 import CanCost, OldLine, convert
from .measurements import Measurements, parse_measurements
from .record import Record

LINE_LIMIT = 2 * 2**20
_DURATION_LIMIT_MS = 10**10
_FIRST_YEAR = 1970  # an id begins with the time, in 64 bits of nanoseconds
_LAST_YEAR = 2554
_NOT_JSON = "torn, or not a line of JSON"
_ID = re.compile("[0-9a-f]{32}")
_BEFORE_A_RECORD = re.compile(r'(?=\{"(?:id|time)":")')


class Skipped(NamedTuple):
    """A line that could not be imported, and why."""

    line_number: int
    cause: str


Item: TypeAlias = Record | Measurements | Skipped


class _NewFields(Struct):
    """What a 0.1.0 line lacks."""

    started_at: Any = None
    certainty: Any = None
    confirmed_at: Any = None


def read_log(file: io.BufferedReader, can_cost: CanCost) -> Iterator[Item]:
    """Yield each record and each shape's measurements in a log or export, and `Skipped` for bad lines."""
    # A log that was truncated while it was written begins with NULs.
    encoding = detect_encoding(file.peek().lstrip(b"\0"))
    with (
        closing(_LineParser(can_cost)) as parser,
        io.TextIOWrapper(file, encoding, "surrogateescape") as text,
    ):
        number = 1
        while line := text.readline(LINE_LIMIT):
            content = line.strip("\0\ufeff\x1a \t\n")
            if content and len(line) == LINE_LIMIT and not line.endswith("\n"):
                yield Skipped(number, "the line is longer than any record")
                while line and not line.endswith("\n"):
                    line = text.readline(LINE_LIMIT)
            elif content:
                yield from parser.parse_line(content, number)
            number += line.endswith("\n")


class _LineParser:
    def __init__(self, can_cost: CanCost) -> None:
        self._can_cost = can_cost
        # The ids given to this file's 0.1.0 lines. A temporary database keeps them out of memory.
        # Its one transaction stays open, since a commit for each line would be slow.
        self._given = apsw.Connection("")
        self._given.execute("CREATE TABLE ids (id PRIMARY KEY, copies) WITHOUT ROWID; BEGIN")

    def close(self) -> None:
        self._given.close()

    def parse_line(self, line: str, number: int) -> list[Item]:
        """Parse one line. If it is torn, also return any whole records that follow on the same line."""
        whole = self._parse(line, number)
        if not isinstance(whole, Skipped) or whole.cause != _NOT_JSON:
            return [whole]
        # A write that broke off has no line end, so a whole record may follow on the same line.
        parts = [self._parse(part, number) for part in _BEFORE_A_RECORD.split(line) if part]
        records: list[Item] = [part for part in parts if isinstance(part, Record)]
        return records if len(records) == len(parts) else [*records, whole]

    def _parse(self, line: str, number: int) -> Item:
        """Parse one JSON object as measurements, a record or a 0.1.0 line. Return `Skipped` if it is none."""
        try:
            fields = json.decode(line, type=_NewFields)
            if fields.confirmed_at is not None:
                return parse_measurements(line)
            if fields != _NewFields():
                return _check(parse_line(line))
            old = json.decode(line, type=OldLine)
            return _check(convert(old, self._give_id(old), self._can_cost))
        except ValidationError as error:
            return Skipped(number, f"not a record: {ascii(str(error))[1:-1][:200]}")
        except (DecodeError, UnicodeError, RecursionError):
            return Skipped(number, _NOT_JSON)
        except (KeyError, TypeError, OverflowError):
            return Skipped(number, "not a record: its usage or its time is not as a gateway writes it")

    def _give_id(self, line: OldLine) -> str:
        """Return the id for a 0.1.0 line. Identical lines in one file are separate requests, with own ids."""
        first = line.make_id(0)
        [copies] = self._given.execute("SELECT copies FROM ids WHERE id = ?", [first]).fetchone() or [0]
        self._given.execute("REPLACE INTO ids VALUES (?, ?)", [first, copies + 1])
        return line.make_id(copies) if copies else first


def _check(record: Record) -> Record:
    """Return the record, or raise ValidationError if a value is one that no gateway writes."""
    if not (record.started_at.tzinfo and record.time.tzinfo):
        raise ValidationError("a time has no time zone")
    if not _FIRST_YEAR <= record.started_at.year <= _LAST_YEAR:
        raise ValidationError("started_at is out of range")
    if not _ID.fullmatch(record.id):
        raise ValidationError("the id is not 32 hex digits")
    if record.response_id and shorten_id(record.response_id) != record.response_id:
        raise ValidationError("the response_id is too long")
    if not 0 <= (record.duration_ms or 0) < _DURATION_LIMIT_MS:
        raise ValidationError("duration_ms is out of range")
    if not 0 <= (record.status or 0) < 1000:
        raise ValidationError("status is out of range")
    counts = [record.double_counted_tokens]
    for call in (*record.charges, *list_calls(record.charges)):
        counts += (*call.buckets, call.cache_write_1h_tokens, call.cache_write_12h_tokens)
        counts.append(call.web_search_requests)
    if min(counts) < 0 or max(counts) >= 2 * COUNT_LIMIT:  # reasoning can be added to an output count
        raise ValidationError("a count is out of range")
    return record
