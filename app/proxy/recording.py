"""Makes the record of a request, at each point where something must be stored."""

from datetime import UTC, datetime
from time import monotonic

from msgspec import structs

from ..records.record import TEXT_LIMIT, Record, SettlingFacts, clip, clip_usage
from ..usage.charges import Caveat, Certainty
from ..usage.filters import Reading
from ..usage.litellm import CALL_ID_HEADER, PINNED_HEADERS, ReplayDetector, read_cost
from ..usage.message_fields import find_answering_model
from ..usage.request import Requested
from ..usage.verdicts import count_removed
from . import litellm
from .apis import RequestKind
from .arrival import Arrival, find_text
from .failures import GatewayError
from .headers import decode
from .upstream import Answer, Upstream

_REQUEST_ID_HEADERS = (b"request-id", b"x-request-id", CALL_ID_HEADER.encode())


def record_opening(arrival: Arrival, upstream: Upstream | None, requested: Requested) -> Record:
    """What stays in the ledger if the gateway is killed. The other two records add to it."""
    return structs.replace(
        arrival.record,
        upstream=upstream.url if upstream else None,
        model=clip(requested.model),
        thinking=requested.thinking if arrival.kind is RequestKind.MESSAGE else None,
    )


def record_failure(
    arrival: Arrival,
    upstream: Upstream | None,
    requested: Requested,
    error: GatewayError,
    *,
    may_have_cost: bool,
) -> Record:
    """For a request that ends before any of an upstream's response has come."""
    return structs.replace(
        record_opening(arrival, upstream, requested),
        time=datetime.now(UTC),
        status=error.failure.status,
        duration_ms=_milliseconds(arrival.clock, monotonic()),
        reason=str(error),
        complete=error.failure.is_refusal,
        certainty=Certainty.UNKNOWN if may_have_cost else Certainty.FREE,
        caveat=Caveat.NO_ANSWER if may_have_cost else None,
    )


def record_answer(
    arrival: Arrival,
    requested: Requested,
    answer: Answer,
    reading: Reading,
    first_byte_at: float | None,
    replays: ReplayDetector,
) -> Record:
    headers, verdict, reported = answer.headers, reading.verdict, reading.reported
    bill = litellm.correct_bill(
        reading,
        arrival.kind,
        requested,
        answer,
        lambda: replays.is_replay(arrival.record.id, reported.id, reported.usage),
    )
    catalog, buckets, now = answer.upstream.shapes.catalog, verdict.buckets, monotonic()
    served_model = find_answering_model(reported.usage) or reported.model
    return structs.replace(
        record_opening(arrival, answer.upstream, requested),
        time=datetime.now(UTC),
        served_model=clip(served_model),
        mode=answer.mode,
        status=answer.status,
        duration_ms=_milliseconds(arrival.clock, now),
        ttfb_ms=_milliseconds(arrival.clock, first_byte_at or now),
        request_id=find_text(headers, _REQUEST_ID_HEADERS),
        response_id=clip(reported.id),
        deployment=clip(decode(headers, litellm.DEPLOYMENT)),
        litellm_version=clip(decode(headers, litellm.VERSION)),
        outcome=verdict.outcome,
        shape_id=verdict.shape_id,
        reason=clip(verdict.reason, 2 * TEXT_LIMIT),
        complete=reading.is_whole,
        stop_reason=clip(reported.stop_reason),
        certainty=bill.certainty,
        caveat=bill.caveat,
        charges=litellm.name_charges(bill, requested.model, served_model, headers, catalog),
        is_fetch=arrival.kind is RequestKind.FETCH,
        usage=buckets.as_usage() if buckets else None,
        double_counted_tokens=count_removed(reported, verdict),
        stated_cost=read_cost(decode(headers, litellm.COST)) if litellm.COST in headers else None,
        upstream_usage=clip_usage(reported.usage),
        settling_facts=_collect_settling_facts(requested, reading, headers)
        if bill.caveat is Caveat.NOT_MEASURED
        else None,
    )


def _collect_settling_facts(
    requested: Requested, reading: Reading, headers: dict[bytes, bytes]
) -> SettlingFacts | None:
    """Only for a record that keeps all that a shape would have been held against."""
    reported = reading.reported
    if (
        not (reading.is_whole and reported.is_final)
        or requested.special_features
        or reported.has_uncounted_work
    ):
        return None
    if any(clip_usage(usage) is not usage for usage in (reported.usage, reported.start_usage)):
        return None
    pins = {name: value for name in PINNED_HEADERS if (value := clip(decode(headers, name.encode())))}
    return SettlingFacts(pins, reported.start_usage, requested.prompt_bytes, requested.cacheable_bytes)


def _milliseconds(start: float, end: float) -> float:
    return int((end - start) * 10_000) / 10
