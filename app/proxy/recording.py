"""Completes a request's record from its response, or from the failure that ended it."""

from datetime import UTC, datetime
from time import monotonic
from typing import Literal

from msgspec import structs

from ..records.record import TEXT_LIMIT, Record, SettlingFacts, clip, clip_usage
from ..usage.charges import Caveat, Certainty, MeteredUsage
from ..usage.dialects import lacks_claudes_writes, list_unknown_counts
from ..usage.documents import shorten_id
from ..usage.filters import Reading
from ..usage.litellm import CALL_ID_HEADER, PINNED_HEADERS, VENDORS_PREFIX, ReplayDetector
from ..usage.message_fields import find_answering_model
from ..usage.request import Requested
from ..usage.verdicts import count_removed
from . import litellm
from .apis import FETCHES, MESSAGES, RESPONSES, RequestKind, read_stored_id
from .arrival import Arrival, find_text
from .failures import GatewayError
from .headers import decode
from .upstream import ResponseHead

_REQUEST_ID_HEADERS = (b"request-id", b"x-request-id", CALL_ID_HEADER.encode())
# Claude's and Codex's plans have limits of their own. LiteLLM passes a vendor's headers on under a prefix.
_PREFIXES = (b"", VENDORS_PREFIX.encode())
_PLAN_HEADERS = frozenset(
    prefix + name
    for prefix in _PREFIXES
    for name in (b"anthropic-ratelimit-unified-status", b"x-codex-primary-used-percent")
)
# An estimate is never settled, but its facts still show whether its route needs measuring.
_MEASURABLE = (Caveat.NOT_MEASURED, Caveat.MAYBE_ESTIMATED)
_OVERAGE_HEADERS = [prefix + b"anthropic-ratelimit-unified-overage-in-use" for prefix in _PREFIXES]


def record_failure(arrival: Arrival, error: GatewayError, *, may_have_cost: bool) -> Record:
    """Return the final record of a request that ended before any response came from the upstream."""
    certainty = Certainty.UNKNOWN if may_have_cost else Certainty.FREE
    caveat = Caveat.NO_ANSWER if may_have_cost else None
    return structs.replace(
        arrival.record,
        time=datetime.now(UTC),
        status=error.failure.status,
        duration_ms=_milliseconds(arrival.clock, monotonic()),
        reason=str(error),
        complete=error.failure.is_refusal,
        certainty=certainty,
        caveat=caveat,
    )


def record_answer(
    arrival: Arrival,
    answer: ResponseHead,
    reading: Reading,
    first_byte_at: float | None,
    replays: ReplayDetector,
) -> Record:
    """Return the request's record, completed from the response's headers and from what its body reported."""
    requested = arrival.requested
    headers = answer.headers
    verdict = reading.verdict
    reported = reading.reported
    metered = _correct_metering(arrival, answer, reading, replays)
    now = monotonic()
    is_litellm = litellm.is_litellm(answer)
    served_model = find_answering_model(reported.usage) or reported.model
    response_id = reported.id and shorten_id(reported.id)
    # LiteLLM encrypts a response's id anew in every answer and event, and a client may fetch by any of them.
    other_id = reported.first_id and shorten_id(reported.first_id)
    if arrival.kind is RequestKind.FETCH and response_id:
        other_id = response_id
        response_id = read_stored_id(arrival.record.path)
    if other_id == response_id:
        other_id = None
    usage = verdict.buckets.as_usage() if verdict.buckets else None
    api_host = litellm.read_api_base(answer) if is_litellm or litellm.API_BASE in headers else None
    routed_model = clip(litellm.find_real_model(answer)) if is_litellm and not metered.calls else None
    settling_facts = None
    if reading.metered.caveat is Caveat.NOT_MEASURED and metered.caveat in _MEASURABLE:
        settling_facts = _collect_settling_facts(requested, reading, answer)
    return structs.replace(
        arrival.record,
        time=datetime.now(UTC),
        served_model=clip(served_model),
        mode=answer.mode,
        status=answer.status,
        duration_ms=_milliseconds(arrival.clock, now),
        ttfb_ms=_milliseconds(arrival.clock, first_byte_at or now),
        request_id=find_text(headers, _REQUEST_ID_HEADERS),
        response_id=response_id,
        other_response_id=other_id,
        deployment=clip(decode(headers, litellm.DEPLOYMENT)),
        litellm_version=clip(decode(headers, litellm.VERSION)),
        outcome=verdict.outcome,
        shape_id=verdict.shape_id,
        reason=clip(verdict.reason, 2 * TEXT_LIMIT),
        complete=reading.is_whole,
        stop_reason=clip(reported.stop_reason),
        certainty=metered.certainty,
        caveat=metered.caveat,
        charges=litellm.name_charges(metered, requested.model, served_model, answer),
        is_fetch=arrival.kind in FETCHES,
        usage=usage,
        double_counted_tokens=count_removed(reported, verdict),
        stated_cost=litellm.read_stated_cost(reading, answer),
        api_host=api_host,
        routed_model=routed_model,
        subscription=_find_subscription(headers),
        unpriced_parts=tuple(
            clip(part) or "" for part in (*reported.unpriced_parts, *list_unknown_counts(reported.usage))
        ),
        batch_files=reported.batch_files,
        cache_diagnosis=reported.cache_diagnosis,
        provider=reported.provider and clip(reported.provider),
        upstream_usage=clip_usage(reported.usage),
        settling_facts=settling_facts,
    )


def _correct_metering(
    arrival: Arrival, answer: ResponseHead, reading: Reading, replays: ReplayDetector
) -> MeteredUsage:
    """Return the body's metered usage, made less certain by what the request and the headers show."""
    requested = arrival.requested
    reported = reading.reported
    metered = litellm.correct_metering(
        reading,
        arrival.kind,
        requested,
        answer,
        lambda: replays.is_replay(arrival.record.id, reported.id, reported.usage),
    )
    if metered.caveat is Caveat.NO_USAGE and not reading.is_whole:
        return MeteredUsage(Certainty.UNKNOWN, Caveat.CUT_BEFORE_COUNTS)
    # A body gets this caveat only if it is a Messages response that no shape could judge.
    if (
        metered is reading.metered
        and metered.caveat is Caveat.HIDDEN_CALLS
        and arrival.record.path != MESSAGES
    ):
        return structs.replace(metered, caveat=Caveat.OTHER_PATH)
    if (
        requested.cacheable_bytes
        and metered.certainty is Certainty.EXACT
        and _lacks_writes(arrival, answer, reading)
    ):
        return MeteredUsage(Certainty.UNVERIFIED, Caveat.NO_CACHE_COUNTS, metered.calls)
    asks_for_searches = "web_search_options" in requested.special_features
    if (
        asks_for_searches
        and metered.certainty is Certainty.EXACT
        and not metered.calls[0].web_search_requests
    ):
        return MeteredUsage(Certainty.PARTIAL, Caveat.UNCOUNTED_PART, metered.calls)
    return metered


def _lacks_writes(arrival: Arrival, answer: ResponseHead, reading: Reading) -> bool:
    """Return whether Claude's OpenAI-style usage leaves out the cache writes that the request asked for."""
    if arrival.record.endpoint in (MESSAGES, RESPONSES):  # measuring and pricing check these instead
        return False
    requested = arrival.requested
    reported = reading.reported
    model = litellm.find_real_model(answer) or reported.model or requested.model or ""
    share = requested.cacheable_bytes / requested.body_bytes
    return "claude" in model.lower() and lacks_claudes_writes(
        reported.usage or {}, reading.metered.calls[0], share
    )


def _find_subscription(headers: dict[bytes, bytes]) -> Literal["plan", "overage"] | None:
    """Return "plan" or "overage" if the response's headers show a subscription, and else None.

    The caller's kind of token proves nothing, since some OAuth tokens are billed like an API key.
    """
    if _PLAN_HEADERS.isdisjoint(headers):
        return None
    return "overage" if any(headers.get(name) == b"true" for name in _OVERAGE_HEADERS) else "plan"


def _collect_settling_facts(
    requested: Requested, reading: Reading, answer: ResponseHead
) -> SettlingFacts | None:
    """Return the facts that let a shape measured later recount this record, or None if none could."""
    reported = reading.reported
    headers = answer.headers
    if (
        not (reading.is_whole and reported.is_final)
        or requested.special_features
        or reported.has_uncounted_work
        or litellm.had_other_attempts(reading, requested, answer)
    ):
        return None
    if any(clip_usage(usage) is not usage for usage in (reported.usage, reported.start_usage)):
        return None
    pins = {name: value for name in PINNED_HEADERS if (value := clip(decode(headers, name.encode())))}
    return SettlingFacts(pins, reported.start_usage, requested.prompt_bytes, requested.cacheable_bytes)


def _milliseconds(start: float, end: float) -> float:
    """Return the time between two clock readings in milliseconds, rounded down to one decimal."""
    return int((end - start) * 10_000) / 10
