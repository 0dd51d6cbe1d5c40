"""The ledger's tables, and how a record becomes a row in each.

`records` holds each record whole, as its log line. `requests` repeats what reports group and sum, in narrow
rows that are stored in order of time. No column is null: absent text is '', and an absent count is 0.
"""

from collections.abc import Sized
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Any, TypeAlias

from msgspec import json, structs

from ..telemetry.log import format_line
from ..telemetry.record import Record
from ..usage.charges import Caveat, Charge
from .learning_schema import define_learning_tables
from .likeness import describe_sighting

DAY_US = 86_400_000_000

Row: TypeAlias = tuple[Any, ...]

RECORDS = {"id": "TEXT", "revision": "BIGINT", "line": "TEXT"}
REQUESTS = {
    "started_us": "BIGINT",  # microseconds since 1970, in UTC
    "id": "TEXT",
    "revision": "BIGINT",
    "tenant": "TEXT",
    "key_hash": "TEXT",
    "session": "TEXT",
    "upstream": "TEXT",
    "outcome": "TEXT",
    "certainty": "TEXT",
    "caveat": "TEXT",
    "response_id": "TEXT",  # only in the Responses API, whose answers can be fetched again
    "is_fetch": "INTEGER",
    # These four are 0 unless a later measurement may settle the request. See likeness.py.
    "likeness": "BIGINT",
    "reported_input_tokens": "BIGINT",
    "prompt_bytes": "BIGINT",
    "cacheable_bytes": "BIGINT",
    "double_counted_tokens": "BIGINT",
    "call_count": "INTEGER",  # how many calls to a model were charged
    "calls": "TEXT",  # if there were several: all of them, as a JSON list of charges
    # The rest is the only call. With none or several, `model` is the request's, and the counts are 0.
    "model": "TEXT",
    "terms": "TEXT",  # see `read_terms`
    "input_tokens": "BIGINT",
    "cache_creation_input_tokens": "BIGINT",
    "cache_read_input_tokens": "BIGINT",
    "output_tokens": "BIGINT",
    "cache_write_1h_tokens": "BIGINT",
    "cache_write_12h_tokens": "BIGINT",
    "web_search_requests": "BIGINT",
}
TABLES = {"records": RECORDS, "requests": REQUESTS}
KEYS = {"records": ("id",), "requests": ("started_us", "id")}

_TERMS = ("service_tier", "speed", "inference_geo", "refusal", "alias")
_NO_CALL = Charge(None, 0, 0, 0, 0)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


def define_tables(requests_options: str = "") -> list[str]:
    def define(table: str) -> str:
        columns = ", ".join(f"{name} {kind} NOT NULL" for name, kind in TABLES[table].items())
        return f"CREATE TABLE {table} ({columns}, PRIMARY KEY ({', '.join(KEYS[table])}))"

    return [
        define("records"),
        f"{define('requests')} {requests_options}",
        "CREATE INDEX fetches ON requests (response_id) WHERE is_fetch = 1",
        "CREATE INDEX sightings ON requests (likeness, started_us) WHERE likeness <> 0",
        *define_learning_tables(),
    ]


def format_marks(parameters: Sized) -> str:
    return ", ".join("?" * len(parameters))


def format_upsert(table: str, source: str | None = None) -> str:
    """Adds rows, from parameters or from a SELECT. A stored row gives way only to a later revision."""
    columns, key = TABLES[table], KEYS[table]
    source = source or f"VALUES ({format_marks(columns)})"
    changes = ", ".join(f"{name} = excluded.{name}" for name in columns if name not in key)
    return (
        f"INSERT INTO {table} {source} ON CONFLICT ({', '.join(key)})"
        f" DO UPDATE SET {changes} WHERE excluded.revision > {table}.revision"
    )


def to_microseconds(moment: datetime) -> int:
    return (moment - _EPOCH) // _MICROSECOND


def from_microseconds(microseconds: int) -> datetime:
    return _EPOCH + microseconds * _MICROSECOND


def make_rows(record: Record, formatted: bytes = b"") -> tuple[Row, Row]:
    """The record's row in `records`, and its row in `requests`. `formatted` is its line, if at hand."""
    line, revision = (formatted or format_line(record)[:-1]).decode(), compute_revision(record)
    calls = [call for charge in record.charges for call in charge.calls or (charge,)]
    call = calls[0] if len(calls) == 1 else _NO_CALL
    request: Row = (
        to_microseconds(record.started_at),
        record.id,
        revision,
        record.tenant or "",
        record.key_hash or "",
        record.session or "",
        record.upstream or "",
        str(record.outcome),
        str(record.certainty),
        str(record.caveat or ""),
        (record.response_id or "") if record.is_fetch or "/responses" in record.path else "",
        1 if record.is_fetch else 0,
        *describe_sighting(record),
        record.double_counted_tokens,
        len(calls),
        json.encode(calls).decode() if len(calls) > 1 else "",
        (record.model or record.served_model if call is _NO_CALL else call.model) or "",
        _format_terms(call.service_tier, call.speed, call.inference_geo, call.refusal, call.alias),
        call.input_tokens,
        call.cache_creation_input_tokens,
        call.cache_read_input_tokens,
        call.output_tokens,
        call.cache_write_1h_tokens,
        call.cache_write_12h_tokens,
        call.web_search_requests,
    )
    if "\\u0000" in line:  # PostgreSQL refuses NUL in text. The line keeps it, as an escape.
        request = tuple(one.replace("\0", "\ufffd") if isinstance(one, str) else one for one in request)
    return (record.id, revision, line), request


def compute_revision(record: Record) -> int:
    """A number that is higher for each later state of one request.

    The duration decides, because its clock never steps back. The finer wall clock only breaks ties.
    """
    if record.caveat is Caveat.STILL_OPEN:
        return 0
    tie_breaker = (record.time - record.started_at) // _MICROSECOND % 10**7
    return 1 + round((record.duration_ms or 0) * 10) * 10**7 + tie_breaker


@lru_cache(maxsize=256)
def _format_terms(*values: str | None) -> str:
    terms = {name: value for name, value in zip(_TERMS, values, strict=True) if value is not None}
    return json.encode(terms).decode() if terms else ""


def read_terms(model: str, terms: str) -> Charge:
    """A charge with no counts. Its terms are the facts beside model and counts that set a call's price."""
    return structs.replace(_NO_CALL, model=model or None, **json.decode(terms or "{}"))


def read_calls(calls: str) -> list[Charge]:
    return json.decode(calls, type=list[Charge])
