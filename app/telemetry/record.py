"""What is known of one request."""

from dataclasses import dataclass, field
from time import monotonic
from typing import Protocol

from ..usage.buckets import Usage
from ..usage.outcomes import Outcome, Verdict
from ..usage.reader import Reader
from ..usage.shapes import Mode

# Callers and upstreams choose most of the text in a record.
TEXT_LIMIT = 256

_UNANSWERED = Verdict(Outcome.ERROR)


@dataclass(slots=True)
class Record:
    method: str
    path: str
    endpoint: str
    request_headers: dict[bytes, bytes] = field(repr=False)
    started_at: float = field(default_factory=monotonic)
    first_byte_at: float | None = None
    model: str | None = None
    mode: Mode | None = None
    status: int | None = None
    request_id: bytes | None = None
    verdict: Verdict = _UNANSWERED
    upstream_usage: Usage | None = None
    complete: bool = False

    def take_reading(self, reader: Reader, *, complete: bool) -> None:
        self.verdict, self.upstream_usage, self.complete = reader.verdict, reader.upstream_usage, complete


class Observer(Protocol):
    def open_stream(self) -> None: ...

    def finish(self, record: Record) -> None: ...
