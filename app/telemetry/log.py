"""The usage log's line. It never holds a key, a query string, a prompt or a completion."""

import json
from datetime import UTC, datetime
from hashlib import sha256
from time import monotonic

import msgspec

from ..usage.buckets import COUNTS
from .record import TEXT_LIMIT, Record

LINE_LIMIT = 128 * 1024


def format_line(record: Record, tenant_header: bytes | None) -> bytes:
    outcome, reason, buckets = record.verdict
    tenant = record.request_headers.get(tenant_header) if tenant_header else None
    fields = {
        "time": datetime.now(UTC),
        "method": record.method,
        "path": record.path[:TEXT_LIMIT],
        "endpoint": record.endpoint,
        "model": record.model and record.model[:TEXT_LIMIT],
        "mode": record.mode,
        "status": record.status,
        "duration_ms": _milliseconds(record.started_at, monotonic()),
        "ttfb_ms": record.first_byte_at and _milliseconds(record.started_at, record.first_byte_at),
        "request_id": record.request_id and record.request_id[:TEXT_LIMIT].decode(errors="replace"),
        "key_hash": _hash_key(record.request_headers),
        "tenant": None if tenant is None else tenant.decode(errors="replace"),
        "outcome": outcome,
        "reason": reason and reason[: 2 * TEXT_LIMIT],
        "complete": record.complete,
        "usage": buckets and buckets._asdict(),
        "upstream_usage": record.upstream_usage,
    }
    try:
        return _encode(fields)
    except (OverflowError, RecursionError):
        # An outsized usage object must not cost the request its line.
        usage = record.upstream_usage or {}
        counts = {key: usage[key] for key in COUNTS if type(usage.get(key)) is int}
        return _encode(fields | {"upstream_usage": counts}, limit=None)


def _encode(fields: dict[str, object], limit: int | None = LINE_LIMIT) -> bytes:
    line = msgspec.json.encode(fields)
    if limit and len(line) > limit:
        raise OverflowError
    if not line.isascii():
        # Escaped, so that no log shipper can split a line on U+2028 or U+0085.
        line = json.dumps(json.loads(line), separators=(",", ":")).encode()
    return line + b"\n"


def _milliseconds(start: float, end: float) -> float:
    return int((end - start) * 10_000) / 10


def _hash_key(headers: dict[bytes, bytes]) -> str | None:
    """The same key gives the same hash under either API's header."""
    key = headers.get(b"x-api-key") or headers.get(b"authorization", b"").rpartition(b" ")[2]
    key = key or headers.get(b"api-key", b"")
    return sha256(key).hexdigest()[:12] if key else None
