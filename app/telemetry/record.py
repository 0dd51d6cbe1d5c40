"""What is known of one request. Its JSON is the usage log's line, and the ledger stores all of it.

A record never holds a key, a query string, a prompt or a completion.
"""

from datetime import datetime

from msgspec import Struct, json

from ..usage.buckets import COUNTS, Usage, keep_counts
from ..usage.charges import Caveat, Certainty, Charge
from ..usage.verdicts import Mode, Outcome, Reported

# Callers and upstreams choose most of the text in a record.
TEXT_LIMIT = 256
USAGE_LIMIT = 64 * 1024
PROBES_TENANT = "usage-gateway"
NESTING_LIMIT = 500  # objects and lists in a usage; more could be too deep for whoever reads the record


class Sighting(Struct, frozen=True, gc=False):
    """What else is needed to hold an unverified Messages response against a shape that is measured later."""

    pins: dict[str, str]
    start_usage: Usage | None
    prompt_bytes: int
    cacheable_bytes: int


class Record(Struct, frozen=True, kw_only=True, gc=False):
    id: str  # 32 hex digits, which sort by the time of arrival
    started_at: datetime
    time: datetime  # when the request ended
    method: str
    path: str
    endpoint: str
    upstream: str | None = None
    model: str | None = None
    served_model: str | None = None
    mode: Mode | None = None
    thinking: bool | None = None
    status: int | None = None
    duration_ms: float | None = None
    ttfb_ms: float | None = None
    request_id: str | None = None
    response_id: str | None = None
    deployment: str | None = None
    key_hash: str | None = None
    tenant: str | None = None
    session: str | None = None
    outcome: Outcome
    reason: str | None = None
    complete: bool = False
    stop_reason: str | None = None
    certainty: Certainty
    caveat: Caveat | None = None
    charges: tuple[Charge, ...] = ()
    # True for a later look at a stored response. Reports count the charges of each response_id once.
    is_fetch: bool = False
    usage: dict[str, int] | None = None
    double_counted_tokens: int = 0  # what the gateway took out of input_tokens
    upstream_usage: Usage | None = None
    sighting: Sighting | None = None

    def recall_reported(self) -> Reported:
        """What the upstream said, as far as a record with a sighting keeps it."""
        start = self.sighting.start_usage if self.sighting else None
        return Reported(self.upstream_usage, self.served_model, self.response_id, start_usage=start)


def clip(text: str | None, limit: int = TEXT_LIMIT) -> str | None:
    """Text for a record: short, and with no half emoji, which can't be stored as UTF-8."""
    if text is None or text.isascii():
        return text and text[:limit]
    return text[:limit].encode(errors="replace").decode()


def clip_usage(usage: Usage | None) -> Usage | None:
    """An outsized usage, or one that can't be stored, keeps only its counts."""
    try:
        text = json.encode(usage)
        if len(text) <= USAGE_LIMIT and text.count(b"{") + text.count(b"[") <= NESTING_LIMIT:
            json.decode(text)  # the longest numbers can be written, and not read back
            return usage
    except (ValueError, RecursionError, OverflowError):
        pass
    return {key: count for key, count in keep_counts(usage).items() if key in COUNTS}
