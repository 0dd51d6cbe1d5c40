"""Picks the reader for a response, from its endpoint, status and headers."""

from functools import partial

from ..telemetry.record import Record
from ..usage.catalog import Catalog
from ..usage.message import MessageReader
from ..usage.openai import OpenAIJsonReader, OpenAIStreamReader
from ..usage.outcomes import Outcome, Verdict
from ..usage.reader import Reader
from ..usage.request import Requested
from ..usage.shapes import Mode
from ..usage.stream import StreamReader
from .apis import MESSAGES, OTHER
from .failures import GatewayError
from .headers import read_text

_MODES: dict[bytes, Mode] = {b"application/json": "json", b"text/event-stream": "stream"}


def read_mode(headers: dict[bytes, bytes]) -> Mode | None:
    return _MODES.get(headers.get(b"content-type", b"").partition(b";")[0].strip().lower())


def choose_reader(
    endpoint: str,
    requested: Requested,
    status: int,
    mode: Mode | None,
    headers: dict[bytes, bytes],
    catalog: Catalog,
) -> Reader:
    if endpoint == OTHER:
        return Reader(Verdict(Outcome.PASSTHROUGH))
    if status != 200:
        return Reader(_leave_unread(endpoint, Outcome.ERROR, f"the upstream answered {status}"))
    if headers.get(b"content-encoding", b"").strip().lower() not in (b"", b"identity"):
        return Reader(_leave_unread(endpoint, Outcome.UNREADABLE, "the body is compressed"))
    if mode is None:
        return Reader(_leave_unread(endpoint, Outcome.UNREADABLE, "the body is not JSON or an event stream"))
    if endpoint != MESSAGES:
        return OpenAIJsonReader() if mode == "json" else OpenAIStreamReader()
    match = catalog.match(requested, mode, partial(read_text, headers))
    return MessageReader(match) if mode == "json" else StreamReader(match)


def record_failure(record: Record, error: GatewayError) -> None:
    """For a request that ends with none of the upstream's response sent."""
    record.status, record.complete = error.failure.status, error.failure.is_refusal
    record.verdict = _leave_unread(record.endpoint, Outcome.ERROR, str(error))


def _leave_unread(endpoint: str, outcome: Outcome, reason: str) -> Verdict:
    """Only Messages has outcomes of its own."""
    return Verdict(outcome if endpoint == MESSAGES else Outcome.PASSTHROUGH, reason)
