"""What SQLite and PostgreSQL have in common, so that each query is written once."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Self

from ..config.errors import SetupError
from ..telemetry.record import Record
from .schema import Row, format_marks, format_upsert, make_rows

_IDS_IN_A_QUERY = 500
_UPSERT_RECORDS = format_upsert("records")
_UPSERT_REQUESTS = format_upsert("requests")


class LedgerError(SetupError):
    def __init__(self, location: object, cause: object) -> None:
        self.cause = " ".join(str(cause).split())
        super().__init__(f"--ledger {location}: {self.cause}")


class Busy(LedgerError):
    """Another connection is writing."""


class Unreachable(LedgerError):
    """The server is down or out of reach, which may pass. It has not refused us."""


class Database(ABC):
    """One connection. Statements mark their parameters with `?`, and every failure is a LedgerError."""

    name: str  # safe to print
    _begin = "BEGIN"

    @abstractmethod
    def query(self, statement: str, parameters: Sequence[object] = ()) -> list[Row]:
        """Runs any statement. The whole result is held in memory, so ask for a large one in slices."""

    @abstractmethod
    def execute_many(self, statement: str, rows: Sequence[Row]) -> None: ...

    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @contextmanager
    def close_on_failure(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.close()
            raise

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self.query(self._begin)
        try:
            yield
            self.query("COMMIT")
        except BaseException:
            with suppress(LedgerError):  # some failures end the transaction themselves
                self.query("ROLLBACK")
            raise

    def query_ids(self, start: str, ids: Sequence[str], parameters: Sequence[object] = ()) -> Iterator[Row]:
        """Runs `start IN (ids)`, for a slice of the ids at a time."""
        for first in range(0, len(ids), _IDS_IN_A_QUERY):
            some = ids[first : first + _IDS_IN_A_QUERY]
            yield from self.query(f"{start} IN ({format_marks(some)})", [*parameters, *some])

    def store(self, records: Iterable[Record]) -> None:
        self.store_rows([make_rows(record) for record in records])

    def store_rows(self, pairs: Sequence[tuple[Row, Row]]) -> None:
        with self.transaction():
            self.upsert(pairs)

    def upsert(self, pairs: Sequence[tuple[Row, Row]]) -> None:
        """Call it in a transaction."""
        self.execute_many(_UPSERT_RECORDS, [pair[0] for pair in pairs])
        self.execute_many(_UPSERT_REQUESTS, [pair[1] for pair in pairs])

    def _check_version(self, version: int, newest: int) -> None:
        if not 1 <= version <= newest:
            raise LedgerError(
                self.name,
                f"its schema is version {version}, and this release knows {newest}; upgrade usage-gateway",
            )
