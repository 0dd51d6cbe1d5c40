"""Turns a probe's raw request and response into its answer. No I/O."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Any, TypeAlias

import httpx

from ...shapes.model import Route
from ...usage.buckets import CREATION, INPUT, OUTPUT, READ, Unreadable, has_prompt, keep_counts, read_counts
from ...usage.filters import read_mode
from ...usage.litellm import DEPLOYMENT_HEADER, FALLBACKS_HEADER, PINNED_HEADERS
from ...usage.request import read_request
from ...usage.sse import Framer, read_event
from ...usage.verdicts import Outcome, Verdict
from .answers import FALLBACK, Cause, ChatAnswer, ProbeAnswer, ProbeFailure, Sample, Unusable, replay
from .obstacles import Obstacle
from .prompts import ON_CHAT, Probe

Quote: TypeAlias = Callable[[str], str]  # makes the upstream's own words safe to show


_MEDIA_TYPES = {"json": "application/json", "stream": "text/event-stream"}
_PASSING_ERRORS = ("overloaded_error", "rate_limit_error", "timeout_error")
_CHAT_WRITES = (CREATION, "cache_creation_tokens", "cache_write_tokens")
_CHAT_READS = (READ, "cached_tokens", "prompt_cache_hit_tokens")
_speaks_of_context = re.compile(
    r"context.?(?:length|size|window|limit)|too (?:long|large)|too many tokens|max(?:imum)?.model.len", re.I
).search


@dataclass(frozen=True)
class ProbeExchange:
    """One request and its response. It leaves out the request's headers, which hold the key."""

    route: Route
    probe: Probe
    started_at: datetime
    request_body: bytes
    status: int | None  # None if the connection failed first
    headers: httpx.Headers
    body: bytes
    broken_by: str | None = None  # why the response is missing or cut short
    was_sent: bool = True  # False if no connection could be made


def read_answer(exchange: ProbeExchange, quote: Quote) -> ProbeAnswer:
    """Return what a probe's response shows: its counts, or why it has none that can be used."""
    if exchange.broken_by:
        return ProbeFailure(exchange.probe, Cause.OTHER, f"the connection failed ({exchange.broken_by})")
    if exchange.status != 200:
        return _read_refusal(exchange, quote)
    return _read_completion(exchange) if exchange.probe.name in ON_CHAT else _read_message(exchange, quote)


def _read_refusal(exchange: ProbeExchange, quote: Quote) -> ProbeFailure:
    """Return the failure for an error status, with its cause and the upstream's message."""
    probe = exchange.probe
    status = exchange.status or 0
    if status in (401, 403):  # the body stays unread, since some upstreams quote a part of the key
        return ProbeFailure(probe, Cause.REJECTED, f"POST {probe.path} answered {status}")
    message = _read_error_text(_parse(exchange.body)) or httpx.codes.get_reason_phrase(status) or "no message"
    if probe.name in ON_CHAT:
        cause = Cause.REJECTED if status < 500 and status != 429 else Cause.OTHER
    elif status != 429 and _speaks_of_context(message):
        cause = Cause.TOO_LONG
    else:
        # llama.cpp answers 500 to tools when it runs without templates.
        cause = Cause.REJECTED if status in (400, 422) or "--jinja" in message else Cause.OTHER
    return ProbeFailure(probe, cause, f"POST {probe.path} answered {status}: {quote(message)}")


def _read_message(exchange: ProbeExchange, quote: Quote) -> ProbeAnswer:
    """Return the sample in a Messages response with status 200, or why it is none."""
    probe = exchange.probe
    headers = exchange.headers
    mode = exchange.route.mode
    deployment = tuple((name, headers[name]) for name in PINNED_HEADERS if name in headers)
    if _is_fallback(headers):
        return ProbeFailure(probe, Cause.OTHER, FALLBACK)
    if read_mode(headers.get("content-type", "").encode()) != mode:
        return ProbeFailure(probe, Cause.OTHER, f"the answer is not {_MEDIA_TYPES[mode]}")
    if headers.get("content-encoding", "identity").lower() != "identity":
        return Unusable(probe, deployment, "the upstream compresses its answers though asked not to")
    if mode == "stream":
        refusal = _find_refusal_in_stream(probe, exchange.body, quote)
        if refusal:
            return refusal
    reading = replay(exchange.body, mode, lambda *_: Verdict(Outcome.NO_SHAPE))
    if not reading.is_whole:
        return ProbeFailure(probe, Cause.OTHER, "the stream broke off or reported an error")
    if reading.verdict.outcome is Outcome.ALREADY_MARKED:
        return Unusable(
            probe, deployment, "the answers are already marked: this upstream is itself a gateway"
        )
    if reading.reported.usage is None:
        return ProbeFailure(probe, Cause.OTHER, f"the answer is unreadable: {reading.verdict.reason}")
    try:
        counts = read_counts(reading.reported.usage, required=(INPUT, OUTPUT))
    except Unreadable as error:
        return Unusable(probe, deployment, f"the counts are unreadable: {error}")
    if not has_prompt(counts):  # how a translation layer passes on its backend's refusal of a stream
        return ProbeFailure(probe, Cause.REJECTED, Obstacle.NO_PROMPT.sentence, Obstacle.NO_PROMPT)
    may_be_fallback = DEPLOYMENT_HEADER in headers and FALLBACKS_HEADER not in headers
    requested = read_request(exchange.request_body)
    return Sample(probe, deployment, requested, exchange.body, reading.reported, counts, may_be_fallback)


def _find_refusal_in_stream(probe: Probe, body: bytes, quote: Quote) -> ProbeFailure | None:
    """Return the failure if a stream has an error event and no content, or else None.

    vLLM answers 200 first, and then refuses the request with such an event.
    """
    if b"content_block_delta" in body:
        return None
    for piece in Framer().feed(body):
        event = _parse(read_event(piece.data)[1])
        if error := event.get("error"):
            message = _read_error_text(event)
            if isinstance(error, dict) and error.get("type") in _PASSING_ERRORS:
                cause = Cause.OTHER
            elif _speaks_of_context(message):
                cause = Cause.TOO_LONG
            else:
                cause = Cause.REJECTED
            return ProbeFailure(probe, cause, f"the stream is an error: {quote(message)}")
    return None


def _read_completion(exchange: ProbeExchange) -> ChatAnswer:
    """Return the cache writes and reads of a Chat Completions response, and who answered."""
    usage = _parse(exchange.body).get("usage")
    details = usage.get("prompt_tokens_details") if isinstance(usage, dict) else None
    counts = keep_counts(usage) | keep_counts(details)
    written, read = (max(counts.get(key, 0) for key in keys) for keys in (_CHAT_WRITES, _CHAT_READS))
    headers = exchange.headers
    return ChatAnswer(exchange.probe, headers.get(DEPLOYMENT_HEADER), _is_fallback(headers), written, read)


def _is_fallback(headers: httpx.Headers) -> bool:
    return bool(headers.get(FALLBACKS_HEADER, "0") != "0")


def _read_error_text(document: dict[str, Any]) -> str:
    """Return the message of an error body, whether it stands in `error` or at the top level."""
    error = document.get("error", document)
    if isinstance(error, dict):
        return str(error.get("message", ""))
    return str(error)


def _parse(text: bytes) -> dict[str, Any]:
    """Return the JSON object in the text, or an empty one if it holds anything else."""
    try:
        document = json.loads(text)
    except (ValueError, RecursionError):
        return {}
    return document if isinstance(document, dict) else {}
