"""Opens a ledger of either kind and of any release."""

import logging
import random
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Literal, TypeAlias

from ..config.ledger import Location
from .database import Busy, Database, LedgerError
from .migrations import VERSION, migrate
from .scratch import make_scratch_folder
from .sqlite import IN_MEMORY, SqliteDatabase

# "write" and "create" upgrade an older ledger. "read" leaves it as it is, for the gateways that still use it.
Access: TypeAlias = Literal["read", "write", "create"]

UPGRADE_PATIENCE_SECONDS = 5

logger = logging.getLogger(__name__)


def open_database(location: Location, access: Access = "write") -> Database:
    if isinstance(location, Path):
        return open_file(location, access)
    try:
        from .postgres import PostgresDatabase
    except ImportError:
        raise LedgerError(
            location,
            "PostgreSQL needs psycopg; install the gateway again with its postgres extra,"
            " as in `uv tool install '.[postgres]'` in a clone",
        ) from None
    database = PostgresDatabase(location, must_write=access != "read")
    with database.close_on_failure():
        if (version := _check_version(database, access)) == VERSION:
            return database
        if access != "read":
            migrate(database)
            return database
    with database, ExitStack() as stack:
        with SqliteDatabase(path := _make_room_for_copy(stack, database), create=True) as copy:
            migrate(copy, version)
            database.copy_tables(copy)
        return _upgrade_copy(path, database.name, stack)


def open_file(path: Path, access: Access = "write") -> SqliteDatabase:
    deadline = time.monotonic() + UPGRADE_PATIENCE_SECONDS
    while True:
        database = SqliteDatabase(path, create=access == "create")
        with database.close_on_failure():
            version = _check_version(database, access)
            if version == 0:
                migrate(database)
            if version in (0, VERSION) or (access != "read" and _upgrade_alone(database)):
                return database
        with database, ExitStack() as stack:
            if access == "read":
                database.copy_to(copy := _make_room_for_copy(stack, database))
                return _upgrade_copy(copy, database.name, stack)
        if time.monotonic() > deadline:
            raise LedgerError(
                path, "it must be upgraded, and another process has it open; stop that one first"
            )
        time.sleep(random.uniform(0, 0.1))  # two that start together must not keep meeting


def open_in_memory() -> Database:
    """A ledger that ends with its connection."""
    migrate(database := SqliteDatabase(IN_MEMORY))
    return database


def _check_version(database: Database, access: Access) -> int:
    version = database.read_version()
    if version > VERSION:
        cause = f"its schema is version {version}, and this release knows {VERSION}; upgrade usage-gateway"
        raise LedgerError(database.name, cause)
    if version == 0 and access != "create":
        raise LedgerError(database.name, "it holds no ledger; `serve` and `ledger import` make one")
    return version


def _upgrade_alone(database: SqliteDatabase) -> bool:
    """A gateway of an earlier release could not store its open requests in a file that has been upgraded."""
    try:
        with database.keep_others_out():
            migrate(database)
    except Busy:
        return False
    return True


def _make_room_for_copy(stack: ExitStack, original: Database) -> Path:
    logger.info("%s is of an earlier release, so a temporary copy of it is upgraded and read", original.name)
    try:
        return stack.enter_context(make_scratch_folder(Path(tempfile.gettempdir()))) / "ledger.db"
    except OSError as error:
        raise LedgerError(
            original.name, f"there is no room for a copy ({error.strerror}); set TMPDIR"
        ) from None


def _upgrade_copy(path: Path, name: str, stack: ExitStack) -> SqliteDatabase:
    """The copy is deleted when it is closed."""
    copy = open_file(path)
    copy.name = name
    copy.enter_context(stack.pop_all())
    return copy
