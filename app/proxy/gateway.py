"""All that requests share."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Protocol, TypeAlias

from ..config.settings import Settings
from ..records.log import UsageLog
from ..records.record import Record
from ..usage.litellm import ReplayDetector
from .apis import Api
from .memory import MemoryBudget
from .upstream import Upstream
from .watchdog import Watchdogs

Consumer: TypeAlias = Callable[[Record], None]


class Ledger(Protocol):
    """Each method queues its row at once, also if nobody awaits the result: whether it is committed."""

    @property
    def is_writable(self) -> bool: ...

    def begin(self, record: Record) -> Awaitable[bool]:
        """If it fails, the row is dropped, since the request will not be forwarded."""

    def update(self, record: Record) -> Awaitable[bool]:
        """Adds the row, or replaces the one with its id. If it fails, the row is written later."""


@dataclass
class Gateway:
    settings: Settings
    upstreams: dict[Api, Upstream]
    root_upstream: Upstream | None = None  # for paths outside /v1/
    ledger: Ledger | None = None
    log: UsageLog | None = None
    consumers: list[Consumer] = field(default_factory=list)  # each gets every request's last record
    open_streams: int = 0

    def __post_init__(self) -> None:
        self.tenant_header = self.settings.tenant_header.encode() if self.settings.tenant_header else None
        self.tag_headers = [name.encode() for name in self.settings.tag_header]
        self.memory = MemoryBudget(self.settings.buffer_mib * 2**20)
        self.watchdogs = Watchdogs(self.settings.read_timeout)
        self.replays = ReplayDetector()

    def list_upstreams(self) -> list[Upstream]:
        return [*self.upstreams.values(), *filter(None, [self.root_upstream])]

    def close_row(self, record: Record) -> Awaitable[bool] | None:
        """Hands on a request's last record. The result, if there is a ledger, waits for its commit."""
        stored = self.write_last(record)
        for consume in self.consumers:
            consume(record)
        return stored

    def write_last(self, record: Record) -> Awaitable[bool] | None:
        """Only to the log and the ledger. The consumers count traffic, and a probe is none."""
        if self.log:
            self.log.write(record)
        return self.ledger.update(record) if self.ledger else None
