"""What SQLite and PostgreSQL have in common, so that each query is written once."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence, Sized
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import Any, TypeAlias

from ..config.errors import SetupError

Row: TypeAlias = tuple[Any, ...]

logger = logging.getLogger(__name__)


class LedgerError(SetupError):
    def __init__(self, location: object, cause: object) -> None:
        self.cause = " ".join(str(cause).split())
        super().__init__(f"--ledger {location}: {self.cause}")


class Busy(LedgerError):
    """Another connection is writing."""


class Unreachable(LedgerError):
    """The server is down or out of reach, which may pass. It has not refused us."""


class FileLost(LedgerError):
    """What is written to this file may never be read again."""


class FileDamaged(FileLost):
    def __init__(self, location: object, cause: object) -> None:
        remedy = "stop the gateway, move the file away, and `ledger import` a backup and the usage log"
        super().__init__(location, f"the file is damaged ({cause}); {remedy}")


class RowRefused(LedgerError):
    """The database works, but won't take one of the rows."""


class DamagedText(LedgerError):
    """A row of the result holds text that is not UTF-8."""


class Database(ExitStack, ABC):
    """One connection. Statements mark their parameters with `?`, and every failure is a LedgerError."""

    # Where the two dialects differ.
    BYTES_TYPE: str
    SORTED_TEXT_TYPE: str  # it is compared byte by byte
    AS_BYTES: str  # a text column's bytes, which can be read even if they are damaged
    NOW_US: str  # the database's own clock

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name  # safe to print
        self._damaged_rows: set[tuple[str, str]] = set()

    @abstractmethod
    def begin(self) -> None: ...

    @abstractmethod
    def query(self, statement: str, parameters: Sequence[object] = ()) -> list[Row]:
        """Runs any statement. The whole result is held in memory, so ask for a large one in pages."""

    @abstractmethod
    def execute_many(self, statement: str, rows: Sequence[Row]) -> None: ...

    @abstractmethod
    def read_version(self) -> int:
        """The number of the last migration, or 0 where there is no ledger yet."""

    @abstractmethod
    def write_version(self, version: int) -> None: ...

    @abstractmethod
    def lock_schema(self) -> AbstractContextManager[None]:
        """A transaction beside which no other connection migrates."""

    def notice_damage(self, table: str, row: str) -> None:
        """Once for each row, however often it is read."""
        if (table, row) not in self._damaged_rows:
            self._damaged_rows.add((table, row))
            logger.warning("%s: the row of `%s` with %s is damaged, and is left out", self.name, table, row)

    @contextmanager
    def close_on_failure(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.close()
            raise

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self.begin()
        try:
            yield
            self.query("COMMIT")
        except BaseException:
            with suppress(LedgerError):  # some failures end the transaction themselves
                self.query("ROLLBACK")
            raise


def format_marks(parameters: Sized) -> str:
    return ", ".join("?" * len(parameters))
