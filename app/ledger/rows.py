"""Turns a record into one row of the table `records`, and back.

The record's first fields are columns. The others are JSON in the column `details`, so a field that is added
at the end of `Record` needs no migration. Four more columns hold the tokens of all its charges, for SQL.
"""

from datetime import UTC, datetime
from operator import attrgetter, index
from typing import Any

import msgspec
from msgspec import json, structs

from ..records.clock import MICROSECOND
from ..records.record import Record
from ..usage.buckets import COUNTS, Buckets
from ..usage.charges import Caveat, Certainty, Charge, add_tokens
from ..usage.verdicts import Outcome
from .database import Row

_FIELDS = structs.fields(Record)
_FIRST_DETAIL = Record.__struct_fields__.index("charges")
_COLUMN_FIELDS = _FIELDS[:_FIRST_DETAIL]

KEY = ("started_at", "id")
COLUMNS = (*(field.name for field in _COLUMN_FIELDS), *COUNTS, "revision", "details")

_Columns: Any = msgspec.defstruct(
    "Columns", [(field.name, field.type) for field in _COLUMN_FIELDS], array_like=True, gc=False
)
# What a charge has besides its four counts.
_Terms: Any = msgspec.defstruct(
    "Terms",
    [(f.name, f.type, f.default) for f in structs.fields(Charge) if f.name not in COUNTS],
    omit_defaults=True,
    gc=False,
)
_get_terms = attrgetter(*_Terms.__struct_fields__)
# Two details mostly repeat the columns of tokens. Then `charges` is one object, and `usage` is `true`.
_SHORT_FORMS = {"charges": tuple[Charge, ...] | _Terms, "usage": dict[str, int] | bool | None}
_Details: Any = msgspec.defstruct(
    "Details",
    [
        *((f.name, _SHORT_FORMS.get(f.name, f.type), f.default) for f in _FIELDS[_FIRST_DETAIL:]),
        ("texts_with_nul", dict[str, str] | None, None),  # PostgreSQL refuses a NUL in a column
    ],
    rename={field.name: field.encode_name for field in _FIELDS},
    omit_defaults=True,
    gc=False,
)
_decode_details = json.Decoder(_Details).decode
_TEXTS = [field.name for field in _COLUMN_FIELDS if field.type in (str, str | None)]
_get_texts = attrgetter(*_TEXTS)
_NO_TOKENS = (None,) * len(COUNTS)
_DAMAGE = (ValueError, TypeError, RecursionError, msgspec.DecodeError)


def format_moment(moment: datetime) -> str:
    """Return the time as ISO text in UTC. It has a fixed width, so that it sorts as text."""
    text: str = msgspec.to_builtins(moment.astimezone(UTC))  # several times quicker than `isoformat`
    return text if moment.microsecond else f"{text[:-1]}.000000Z"


def make_row(record: Record) -> Row:
    """Return the record's values for the table `records`, in the order of COLUMNS."""
    texts_with_nul = None
    if "\0" in "".join(filter(None, _get_texts(record))):
        texts = zip(_TEXTS, _get_texts(record), strict=True)
        texts_with_nul = {name: text for name, text in texts if text and "\0" in text}
        record = structs.replace(record, **{n: t.replace("\0", "\ufffd") for n, t in texts_with_nul.items()})
    values = structs.astuple(record)
    details = _Details(*values[_FIRST_DETAIL:], texts_with_nul)
    tokens = add_tokens(record.charges) if record.charges else None
    if len(record.charges) == 1:
        details.charges = _Terms(*_get_terms(record.charges[0]))
    if tokens and record.usage == tokens.as_usage():
        details.usage = True
    return (
        record.id,
        format_moment(record.started_at),
        format_moment(record.time),
        *values[3:_FIRST_DETAIL],
        *(tokens or _NO_TOKENS),
        compute_revision(record),
        json.encode(details).decode(),
    )


def read_row(row: Row) -> Record:
    """Return the row's record. A damaged row gives an `unknown` record, with whatever can still be read."""
    try:
        columns = structs.astuple(msgspec.convert(row, _Columns, strict=False))
    except _DAMAGE:
        return make_damaged_record(row[0], _read_start(row[0], row[1]))
    try:
        details = _decode_details(row[-1])
        fresh, written, read, output = row[_FIRST_DETAIL:-2]
        if type(details.charges) is _Terms:
            charge = Charge(
                input_tokens=index(fresh),
                cache_creation_input_tokens=index(written),
                cache_read_input_tokens=index(read),
                output_tokens=index(output),
                **structs.asdict(details.charges),
            )
            details.charges = (charge,)
    except _DAMAGE:
        return structs.replace(Record(*columns), certainty=Certainty.UNKNOWN, caveat=Caveat.DAMAGED_ROW)
    if details.usage is True:
        details.usage = Buckets(fresh, written, read, output).as_usage()
    record = Record(*columns + structs.astuple(details)[:-1])
    return structs.replace(record, **details.texts_with_nul) if details.texts_with_nul else record


def make_damaged_record(record_id: str, started_at: datetime | None = None) -> Record:
    """Return an `unknown` record that stands in for one which can't be read or stored."""
    started_at = started_at or _read_start(record_id, "")
    return Record(
        record_id,
        started_at,
        started_at,
        "",
        "",
        "other",
        Outcome.ERROR,
        Certainty.UNKNOWN,
        Caveat.DAMAGED_ROW,
    )


def compute_revision(record: Record) -> int:
    """Return a number that is higher for each later state of one request.

    The duration decides, because its clock never steps back. The finer wall clock only breaks ties.
    """
    if record.caveat is Caveat.STILL_OPEN:
        return 0
    if record.caveat is Caveat.DAMAGED_ROW:
        return -1
    tie_breaker = (record.time - record.started_at) // MICROSECOND % 10**7
    return 1 + round((record.duration_ms or 0) * 10) * 10**7 + tie_breaker


def _read_start(record_id: str, started_at: str) -> datetime:
    """Parse a row's start time. If that is damaged, take the time from the record's id."""
    try:
        return datetime.fromisoformat(started_at).astimezone(UTC)
    except _DAMAGE:
        return datetime.fromtimestamp(int(record_id[:16], 16) / 10**9, UTC)  # an id begins with the time
