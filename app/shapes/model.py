"""A shape says how one route of one upstream counts. It is valid only if it explains its own evidence."""

import json
from contextlib import suppress
from datetime import UTC, datetime
from hashlib import sha256
from typing import Annotated, Any, NamedTuple, Self, TypeAlias

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StringConstraints, model_validator

from ..config.urls import clean_base_url
from ..usage.buckets import (
    INPUT,
    Contradiction,
    Counting,
    Treatment,
    Unreadable,
    make_exclusive,
    read_counts,
)
from ..usage.verdicts import Mode

SETTLING_US = 7 * 86_400_000_000  # a measurement also settles the responses of the week before it

HeaderName: TypeAlias = Annotated[str, StringConstraints(strip_whitespace=True, to_lower=True, min_length=1)]
HeaderValue: TypeAlias = Annotated[str, StringConstraints(strip_whitespace=True)]


class Route(NamedTuple):
    """A requested model, as JSON or a stream, with or without thinking. Each route is measured by itself."""

    model: str
    mode: Mode
    thinking: bool

    def __str__(self) -> str:
        model = self.model if self.model.isprintable() else repr(self.model)
        if self.thinking:
            return f"{model} ({self.mode}, thinking)"
        return f"{model} ({self.mode})"


class Strict(BaseModel):
    """A frozen model that refuses unknown fields, and converts no types."""

    # A misspelt "headers" must not load as a shape with no pins.
    model_config = ConfigDict(strict=True, extra="forbid", frozen=True)


class ProbeEvidence(Strict):
    """One probe's reported usage and true size, which a shape must explain."""

    probe: str
    prompt_tokens: int = Field(gt=0)
    usage: dict[str, Any]
    # The probe's sizes as `read_request` gives them. They show how long a prompt must be to get cached.
    prompt_bytes: int | None = Field(None, ge=0)
    cacheable_bytes: int | None = Field(None, ge=0)


class Traits(Strict):
    """What the responses to all probes had in common. None means that they differed."""

    model: str | None = None
    id_form: str | None = None
    usage_keys: list[str] = []
    start_keys: list[str] = []  # this and the next are about a stream's message_start
    start_has_counts: bool | None = None


class Shape(Strict):
    """How one deployment counts cached tokens on one route, with the probes that showed it."""

    upstream: Annotated[str, AfterValidator(clean_base_url)]
    model: str = Field(min_length=1)
    mode: Mode
    thinking: bool
    cache_creation: Counting
    cache_read: Counting
    extra_keys: list[str] = []
    headers: dict[HeaderName, HeaderValue] = {}
    absent_headers: list[HeaderName] = []
    traits: Traits | None = None
    measured_at: str | None = None
    note: str | None = None
    evidence: list[ProbeEvidence] = Field(min_length=1)

    @property
    def route(self) -> Route:
        return Route(self.model, self.mode, self.thinking)

    @property
    def treatment(self) -> Treatment:
        """How cache writes and cache reads are each counted: folded, excluded or unseen."""
        return Treatment(self.cache_creation, self.cache_read)

    @property
    def pins(self) -> dict[str, str | None]:
        """The value that each pinned header must have; None where it must be absent."""
        return {**dict.fromkeys(self.absent_headers), **self.headers}

    @property
    def measured_us(self) -> int:
        """When it was measured, in microseconds since 1970, or 0 if it has no readable date."""
        with suppress(ValueError):
            moment = datetime.fromisoformat(self.measured_at or "")
            return int(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 10**6)
        return 0

    @property
    def id(self) -> str:
        """A hash of what was measured. The file's layout, a note and extra keys don't change it."""
        traits = self.traits.model_dump(exclude_defaults=True) if self.traits else {}
        measurement = [
            (self.upstream, self.route, self.treatment, self.pins, self.measured_us),
            traits | {name: sorted(value) for name, value in traits.items() if isinstance(value, list)},
            sorted(
                json.dumps(item.model_dump(exclude_defaults=True), sort_keys=True) for item in self.evidence
            ),
        ]
        return sha256(json.dumps(measurement, sort_keys=True).encode()).hexdigest()[:12]

    @model_validator(mode="after")
    def _explain_evidence(self) -> Self:
        """Raise ValueError unless the treatment turns each probe's usage into its true size.

        The evidence must also show each cache bucket that is not `unseen`.
        """
        if self.cache_read == "unseen" and self.cache_creation != "unseen":
            raise ValueError("cache_read can be unseen only if cache_creation is too")
        written = read = 0
        for item in self.evidence:
            try:
                buckets = make_exclusive(read_counts(item.usage, required=(INPUT,)), self.treatment)
            except (Unreadable, Contradiction) as error:
                raise ValueError(f"evidence {item.probe!r} does not fit: {error}") from None
            if buckets.prompt_tokens != item.prompt_tokens:
                raise ValueError(
                    f"evidence {item.probe!r} sums to {buckets.prompt_tokens} with {self.treatment}, "
                    f"but its prompt_tokens is {item.prompt_tokens}"
                )
            written += buckets.cache_creation_input_tokens
            read += buckets.cache_read_input_tokens
        if not read and self.cache_read != "unseen":
            raise ValueError("no evidence shows a cache read")
        if not written and self.cache_creation != "unseen":
            raise ValueError("no evidence shows a cache write")
        return self
