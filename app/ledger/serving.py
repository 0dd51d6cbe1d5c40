"""Opens the ledger for a gateway, with the threads that go with it.

With workers, the supervisor runs the ledger and writes no row, and each worker joins it.
"""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from ..config.ledger import Location, PostgresUrl
from ..records.metric_samples import Combine, Readers
from .checkpoints import Checkpointer, FileWatch, Flag, check_not_lost
from .database import Database, LedgerError, Unreachable
from .opening import open_database, open_file
from .rescue import locate_rescue_file, restore_rescued_records
from .shipper import Shipper
from .spool import locate_spool
from .sqlite import SqliteDatabase
from .writer import Writer

logger = logging.getLogger(__name__)


class RunningLedger(NamedTuple):
    writer: Writer
    shipper: Shipper | None
    description: str
    file: os.stat_result  # it tells the SQLite file from another of the same name


@contextmanager
def run_ledger(location: Location, damage: Flag | None = None) -> Iterator[RunningLedger]:
    if isinstance(location, Path):
        path, shipper, description = location, None, f"ledger: {location}"
    else:
        path, shipper = locate_spool(location), Shipper(location)
        description = f"ledger: {location}, through the spool {path}"
        _check_database(location, is_known=path.exists())
    with ExitStack() as stack:
        database = stack.enter_context(open_file(path, "create"))
        if locate_rescue_file(path).exists():
            database.check_integrity()  # damage may be why they were rescued
            restore_rescued_records(database)
        writer = Writer(database)
        stack.enter_context(Checkpointer(stack.enter_context(SqliteDatabase(path)), writer, damage).run())
        if shipper:
            stack.enter_context(shipper.run())
        stack.enter_context(closing(writer))  # its last rows are written before the last are shipped
        yield RunningLedger(writer, shipper, description, path.stat())


@contextmanager
def join_ledger(location: Location, file: os.stat_result, damage: Flag) -> Iterator[Writer]:
    """Another process runs it, and makes the checkpoints and the shipments."""
    path = location if isinstance(location, Path) else locate_spool(location)
    check_not_lost(path, file, damage)  # another file would be ruined by this one's write-ahead log
    with open_file(path) as database, SqliteDatabase(path) as watched:
        writer = Writer(database)
        with suppress(LedgerError):  # then they wait for the next recovery or start
            restore_rescued_records(database)  # a worker that died may have left some
        with FileWatch(watched, writer, damage).run(), closing(writer):
            yield writer


def open_beside_writer(location: Location) -> Database:
    """Its commits make no checkpoint, which the gateway would take for a stranger's change to the file."""
    database = open_database(location)
    if isinstance(database, SqliteDatabase):
        database.query("PRAGMA wal_autocheckpoint = 0")
    return database


def add_writer_metrics(readers: Readers, writer: Writer) -> None:
    gauge, counter = readers.add_gauge, readers.add_counter
    gauge(
        "ledger_writable", "1 if the ledger can be written, else 0.", lambda: writer.is_writable, Combine.MIN
    )
    gauge(
        "ledger_held_rows", "Rows in memory until the ledger can be written.", writer.count_held, Combine.SUM
    )
    counter("ledger_write_failures", "Commits to the ledger that failed.", lambda: writer.failures)
    counter("ledger_rows_dropped", "Rows that cost nothing, never written.", lambda: writer.dropped)


def add_shipper_metrics(readers: Readers, shipper: Shipper) -> None:
    meaning = "Rows in the spool, waiting for PostgreSQL."
    readers.add_gauge("ledger_unshipped_rows", meaning, shipper.count_backlog, Combine.MAX)
    readers.add_counter("ledger_shipping_failures", "Failed attempts to ship rows.", lambda: shipper.failures)


def _check_database(url: PostgresUrl, *, is_known: bool) -> None:
    """Only a database that has answered before can be having an outage. Any other may be a typing error."""
    try:
        open_database(url, "create").close()
    except Unreachable as error:
        if not is_known:
            raise
        logger.warning("starting without PostgreSQL; rows wait in the spool: %s", error)
