"""What is known of one request. Its JSON is the usage log's line, and the ledger stores all of it.

A record never holds a key, a query string, a prompt or a completion.
"""

from datetime import datetime
from typing import Literal

from msgspec import Struct, field, json

from ..shapes.model import Route
from ..usage.asked import Asked
from ..usage.buckets import COUNTS, Usage, keep_counts
from ..usage.charges import Caveat, Certainty, Charge
from ..usage.documents import shorten
from ..usage.verdicts import Mode, Outcome, Reported

# Callers and upstreams choose most of the text in a record.
TEXT_LIMIT = 256
USAGE_LIMIT = 64 * 1024
PROBES_TENANT = "usage-gateway"
STORING_ENDPOINTS = ("/v1/responses", "other")  # the ledger's index `stored_responses` has the same
NESTING_LIMIT = 500  # objects and lists in a usage; more could be too deep for whoever reads the record


class SettlingFacts(Struct, frozen=True, gc=False):
    """The extra facts with which a shape that is measured later can recount an unverified response."""

    pins: dict[str, str]
    start_usage: Usage | None
    prompt_bytes: int
    cacheable_bytes: int


class Record(Struct, frozen=True, gc=False):
    """One request's record. The fields before `charges` are ledger columns.

    Add a new field at the end, with a default.
    """

    id: str  # 32 hex digits, which sort by the time of arrival
    started_at: datetime
    time: datetime  # when the request ended
    method: str
    path: str
    endpoint: str
    outcome: Outcome
    certainty: Certainty
    caveat: Caveat | None = None
    reason: str | None = None
    shape_id: str | None = None  # the shape that the response was compared with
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
    litellm_version: str | None = None
    key_hash: str | None = None
    tenant: str | None = None
    session: str | None = None
    complete: bool = False
    stop_reason: str | None = None
    # True for a later look at a stored response. Reports count the charges of each response_id once.
    is_fetch: bool = False
    double_counted_tokens: int = 0  # what the gateway took out of input_tokens
    stated_cost: float | None = None  # in dollars, by the upstream's own account
    charges: tuple[Charge, ...] = ()
    usage: dict[str, int] | None = None
    upstream_usage: Usage | None = None
    settling_facts: SettlingFacts | None = field(default=None, name="sighting")
    # Most of the fields below are used in pricing.
    asked: Asked | None = None
    request_bytes: int | None = None
    api_host: str | None = None  # where LiteLLM sent the request
    routed_model: str | None = None  # the model that LiteLLM chose, if there is no charge to name it
    subscription: Literal["plan", "overage"] | None = None
    unpriced_parts: tuple[str, ...] = ()  # counts and items that no rule prices
    batch_files: dict[str, str] | None = None  # the batch whose results each file holds
    tags: dict[str, str] | None = None  # by the header's name
    fingerprints: str | None = None  # of the prompt's start; see usage/fingerprints.py
    cache_diagnosis: str | None = None  # the vendor's own reason for a cache miss, in its spelling
    provider: str | None = None  # the host that answered, as OpenRouter names it
    other_response_id: str | None = None  # a second id that the upstream gave to the same stored response

    @property
    def is_from_litellm(self) -> bool:
        """True if LiteLLM answered. Rows of early releases have its deployment, but not its version."""
        return bool(self.litellm_version or self.deployment)

    @property
    def route(self) -> Route | None:
        """The request's model, mode and thinking. None unless it is an answered Messages request."""
        if self.model is None or self.mode is None or self.thinking is None:
            return None
        return Route(self.model, self.mode, self.thinking)

    @property
    def stored_response(self) -> tuple[str | None, str] | None:
        """The upstream and the id of the response or batch that it made or fetched, if it may be stored."""
        if self.response_id and self.endpoint in STORING_ENDPOINTS:
            return self.upstream, self.response_id
        return None

    @property
    def has_drifted(self) -> bool:
        """True if a shape matched, but was suspected of being out of date."""
        return self.outcome is Outcome.UPSTREAM_CHANGED and self.shape_id is not None

    def recall_reported(self) -> Reported:
        """Return what the upstream reported, as far as the record keeps it."""
        start = self.settling_facts.start_usage if self.settling_facts else None
        may_be_estimate = self.caveat is Caveat.MAYBE_ESTIMATED
        return Reported(
            self.upstream_usage,
            self.served_model,
            self.response_id,
            start_usage=start,
            may_be_estimate=may_be_estimate,
        )


def clip(text: str | None, limit: int = TEXT_LIMIT) -> str | None:
    """Return text cut to fit a record, as `shorten` does. None stays None."""
    if text is None or (len(text) <= limit and text.isascii()):
        return text
    return shorten(text, limit)


def clip_usage(usage: Usage | None) -> Usage | None:
    """Return the usage itself, or only its four counts if it is too large or can't be stored as JSON."""
    try:
        text = json.encode(usage)
        if len(text) <= 2 * NESTING_LIMIT:  # too short to be deep, or to hold a long number
            return usage
        if len(text) <= USAGE_LIMIT and text.count(b"{") + text.count(b"[") <= NESTING_LIMIT:
            json.decode(text)  # the longest numbers can be written, and not read back
            return usage
    except (ValueError, RecursionError, OverflowError):
        pass
    return {key: count for key, count in keep_counts(usage).items() if key in COUNTS}
