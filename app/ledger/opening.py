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

UPGRADE_TIMEOUT_SECONDS = 5

logger = logging.getLogger(__name__)


def open_database(location: Location, access: Access = "write") -> Database:
    """Open a SQLite or PostgreSQL ledger at the current schema version.

    An older ledger is upgraded. With "read" access it is left alone, and a temporary upgraded copy is
    returned. Only "create" makes a missing ledger.
    """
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
        path = _make_room_for_copy(stack, database)
        with SqliteDatabase(path, create=True) as copy:
            migrate(copy, version)
            database.copy_tables(copy)
        return _upgrade_copy(path, database.name, stack)


def open_file(path: Path, access: Access = "write") -> SqliteDatabase:
    """Open a SQLite ledger as `open_database` does. To upgrade, wait briefly for others to close it."""
    deadline = time.monotonic() + UPGRADE_TIMEOUT_SECONDS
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
                copy = _make_room_for_copy(stack, database)
                database.copy_to(copy)
                return _upgrade_copy(copy, database.name, stack)
        if time.monotonic() > deadline:
            raise LedgerError(
                path, "it must be upgraded, and another process has it open; stop that one first"
            )
        time.sleep(random.uniform(0, 0.1))  # so that two processes don't keep blocking each other


def open_in_memory() -> Database:
    """Return an empty ledger in memory, which is gone when it is closed."""
    database = SqliteDatabase(IN_MEMORY)
    migrate(database)
    return database


def _check_version(database: Database, access: Access) -> int:
    """Return the schema's version. Raise LedgerError if it is too new, or absent and not to be created."""
    version = database.read_version()
    if version > VERSION:
        cause = f"its schema is version {version}, and this release knows {VERSION}; upgrade usage-gateway"
        raise LedgerError(database.name, cause)
    if version == 0 and access != "create":
        raise LedgerError(
            database.name, "it holds no ledger; give the same --ledger as `serve`, which makes one"
        )
    return version


def _upgrade_alone(database: SqliteDatabase) -> bool:
    """Upgrade the file and return True, or return False if another connection has it open.

    That may be a gateway of an earlier release, which could not store its open requests after the upgrade.
    """
    try:
        with database.keep_others_out():
            migrate(database)
    except Busy:
        return False
    return True


def _make_room_for_copy(stack: ExitStack, original: Database) -> Path:
    """Return a path for a copy of the ledger, in a temporary folder that `stack` deletes."""
    logger.info("%s is of an earlier release, so a temporary copy of it is upgraded and read", original.name)
    try:
        return stack.enter_context(make_scratch_folder(Path(tempfile.gettempdir()))) / "ledger.db"
    except OSError as error:
        raise LedgerError(
            original.name, f"there is no room for a copy ({error.strerror}); set TMPDIR to a folder with room"
        ) from None


def _upgrade_copy(path: Path, name: str, stack: ExitStack) -> SqliteDatabase:
    """Open and upgrade the copy at `path`. It takes `stack` over, so closing it deletes it."""
    copy = open_file(path)
    copy.name = name
    copy.enter_context(stack.pop_all())
    return copy
