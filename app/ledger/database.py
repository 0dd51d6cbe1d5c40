"""What SQLite and PostgreSQL have in common, so that each query is written once."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence, Sized
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import Any, TypeAlias

from ..config.errors import SetupError
from ..config.ledger import Location

Row: TypeAlias = tuple[Any, ...]

logger = logging.getLogger(__name__)


class LedgerError(SetupError):
    """A failure of the ledger. Its message is one line that names the ledger and the cause."""

    def __init__(self, location: object, cause: object) -> None:
        self.cause = " ".join(str(cause).split())
        super().__init__(f"--ledger {location}: {self.cause}")


class Busy(LedgerError):
    """Another connection is writing."""


class Unreachable(LedgerError):
    """The server is down or can't be reached. Unlike a refused login, this may pass by itself."""


class FileLost(LedgerError):
    """The ledger's file was moved, replaced, deleted or damaged, so what is written to it may be lost."""


class FileDamaged(FileLost):
    """The ledger's file is corrupt, and must be restored."""

    def __init__(self, location: object, cause: object) -> None:
        remedy = (
            "stop the gateway, move the file away, and run `usage-gateway ledger import BACKUP USAGE_LOG`"
        )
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
    QUICKEST_PAGE_ROWS: int  # for reading many records

    def __init__(self, location: Location, name: str) -> None:
        super().__init__()
        self.location = location  # for opening it again. For an older release's ledger, its upgraded copy.
        self.name = name  # safe to print
        self._damaged_rows: set[tuple[str, str]] = set()

    @abstractmethod
    def begin(self) -> None:
        """Begin a transaction. Most callers want `transaction` instead."""

    @abstractmethod
    def query(self, statement: str, parameters: Sequence[object] = ()) -> list[Row]:
        """Run any statement, and return all its rows. They are held in memory, so page a large result."""

    @abstractmethod
    def execute_many(self, statement: str, rows: Sequence[Row]) -> None:
        """Run the statement once for each row of parameters."""

    @abstractmethod
    def read_version(self) -> int:
        """Return the number of the last migration, or 0 if there is no ledger yet."""

    @abstractmethod
    def write_version(self, version: int) -> None:
        """Store the number of the last migration."""

    @abstractmethod
    def lock_schema(self) -> AbstractContextManager[None]:
        """Return a transaction during which no other connection can migrate the schema."""

    def notice_damage(self, table: str, row: str) -> None:
        """Log a warning that a row is damaged: once for each row, however often it is read."""
        if (table, row) not in self._damaged_rows:
            self._damaged_rows.add((table, row))
            logger.warning("%s: the row of `%s` with %s is damaged, and is left out", self.name, table, row)

    @contextmanager
    def close_on_failure(self) -> Iterator[None]:
        """Close the connection if the block raises, and leave it open otherwise."""
        try:
            yield
        except BaseException:
            self.close()
            raise

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Run the block in a transaction: commit at its end, or roll back if it raises."""
        self.begin()
        try:
            yield
            self.query("COMMIT")
        except BaseException:
            with suppress(LedgerError):  # some failures end the transaction themselves
                self.query("ROLLBACK")
            raise


def format_marks(parameters: Sized) -> str:
    """Return one SQL placeholder for each parameter, as in `?, ?, ?`."""
    return ", ".join("?" * len(parameters))
