"""The state that all requests of one process share."""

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
    """Stores records. Each method queues its row at once, and awaiting it tells whether it was committed."""

    @property
    def is_writable(self) -> bool: ...

    def begin(self, record: Record) -> Awaitable[bool]:
        """Add a request's first row. If that fails, the row is dropped, and the request is not forwarded."""

    def update(self, record: Record) -> Awaitable[bool]:
        """Add the row, or replace the one with its id. If that fails, the row is written later."""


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
        """Give a request's final record to the log, the ledger and the consumers.

        Return an awaitable for the ledger's commit, or None if the ledger is off.
        """
        stored = self.write_last(record)
        for consume in self.consumers:
            consume(record)
        return stored

    def write_last(self, record: Record) -> Awaitable[bool] | None:
        """Write a final record to the log and the ledger only, and return the awaitable commit.

        Probes use this, because the consumers count callers' traffic.
        """
        if self.log:
            self.log.write(record)
        return self.ledger.update(record) if self.ledger else None
