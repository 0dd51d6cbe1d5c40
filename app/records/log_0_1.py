"""Turns a line of a 0.1.0 usage log into a record."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from hashlib import sha256
from typing import Annotated, TypeAlias

from msgspec import Meta, Struct, json, structs

from ..usage.buckets import COUNTS, INPUT, Usage
from ..usage.charges import (
    FREE,
    NOTHING_REPORTED,
    Caveat,
    Certainty,
    Charge,
    MeteredUsage,
    make_charge,
    sum_by_model,
)
from ..usage.dialects import meter_usage
from ..usage.message_metering import meter_message
from ..usage.verdicts import Mode, Outcome, Reported, Verdict
from .clock import to_microseconds
from .record import Record, clip

# Whether a request with this method and path can cost money.
CanCost: TypeAlias = Callable[[str, str], bool]


class OldLine(Struct, frozen=True):
    """A line of a 0.1.0 log. Ids are made from its fields, so changing them would import lines twice."""

    time: Annotated[datetime, Meta(tz=True)]
    method: str
    path: str
    endpoint: str
    outcome: Outcome
    complete: bool
    model: str | None = None
    mode: Mode | None = None
    status: int | None = None
    duration_ms: float | None = None
    ttfb_ms: float | None = None
    request_id: str | None = None
    key_hash: str | None = None
    tenant: str | None = None
    reason: str | None = None
    usage: dict[str, int] | None = None
    upstream_usage: Usage | None = None

    @property
    def started_at(self) -> datetime:
        return self.time - timedelta(milliseconds=self.duration_ms or 0)

    def make_id(self, earlier_copies: int) -> str:
        """Return a record id from the line's content, and from how many identical lines came before."""
        in_utc = structs.replace(self, time=self.time.astimezone(UTC))  # a log shipper may rewrite the time
        digest = sha256(json.encode([in_utc, earlier_copies], order="sorted")).hexdigest()
        return f"{to_microseconds(self.started_at) * 1000:016x}{digest[:16]}"


def convert(line: OldLine, record_id: str, can_cost: CanCost) -> Record:
    """Return the record for a line of a 0.1.0 log."""
    metered = _meter(line, can_cost)
    model = clip(line.model)
    removed = 0
    if line.outcome is Outcome.NORMALIZED and line.usage and line.upstream_usage:
        removed = line.upstream_usage[INPUT] - line.usage[INPUT]
    return Record(
        **structs.asdict(structs.replace(line, tenant=clip(line.tenant))),
        id=record_id,
        started_at=line.started_at,
        certainty=metered.certainty,
        caveat=metered.caveat,
        charges=sum_by_model([structs.replace(call, model=call.model or model) for call in metered.calls]),
        double_counted_tokens=removed,
    )


def _meter(line: OldLine, can_cost: CanCost) -> MeteredUsage:
    """Return an old line's metered usage. It is never exact."""
    # In such a log, a fallback to another model, a free replay and an estimate all look like any other line.
    if calls := _find_calls(line):
        return MeteredUsage(Certainty.UNVERIFIED, Caveat.OLD_LOG, calls)
    is_answered = line.status is not None and line.status < 300
    if not can_cost(line.method, line.path) or (line.complete and not is_answered):
        return FREE
    if not is_answered:
        return MeteredUsage(Certainty.UNKNOWN, Caveat.NO_ANSWER)
    if line.endpoint == "other":
        return MeteredUsage(Certainty.UNKNOWN, Caveat.UNREAD_ENDPOINT)
    return NOTHING_REPORTED


def _find_calls(line: OldLine) -> tuple[Charge, ...]:
    """Return the calls in an old line, by reading its upstream usage again with today's rules."""
    if line.endpoint == "/v1/messages":
        calls = meter_message(Reported(line.upstream_usage), Verdict(line.outcome), is_whole=True).calls
    elif calls := meter_usage(line.upstream_usage or {}, {})[0].calls:
        return calls
    if not line.usage or len(calls) > 1:
        return calls
    counts = {name: line.usage[name] for name in COUNTS}
    call = calls[0] if calls else make_charge(None)
    return (structs.replace(call, **counts),)
