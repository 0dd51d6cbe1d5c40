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
    """Open or create a gateway's ledger, and run its checkpoints and shipping while the context lasts.

    With PostgreSQL, the writer writes to the local spool. Rows that an earlier run rescued are added first.
    """
    if isinstance(location, Path):
        path = location
        shipper = None
        description = f"ledger: {location}"
    else:
        path = locate_spool(location)
        shipper = Shipper(location)
        description = f"ledger: {location}, through the spool {path}"
        _check_database(location, is_known=path.exists())
    with ExitStack() as stack:
        database = stack.enter_context(open_file(path, "create"))
        if locate_rescue_file(path).exists():
            database.check_integrity()  # the rows may have been rescued because the file is damaged
            restore_rescued_records(database)
        writer = Writer(database)
        stack.enter_context(Checkpointer(stack.enter_context(SqliteDatabase(path)), writer, damage).run())
        if shipper:
            stack.enter_context(shipper.run())
        stack.enter_context(closing(writer))  # its last rows are written before the last are shipped
        yield RunningLedger(writer, shipper, description, path.stat())


@contextmanager
def join_ledger(location: Location, file: os.stat_result, damage: Flag) -> Iterator[Writer]:
    """Yield a worker's writer for the ledger that its supervisor runs, checkpoints and ships.

    First store the records that a dead worker rescued. During the block, watch the file for loss or damage.
    """
    path = location if isinstance(location, Path) else locate_spool(location)
    check_not_lost(path, file, damage)  # another file would be ruined by this one's write-ahead log
    with open_file(path) as database, SqliteDatabase(path) as watched:
        writer = Writer(database)
        with suppress(LedgerError):  # on failure, the rescued rows wait for the next recovery or start
            restore_rescued_records(database)  # a worker that died may have left some
        with FileWatch(watched, writer, damage).run(), closing(writer):
            yield writer


def open_beside_writer(location: Location) -> Database:
    """Open a second connection to a running gateway's ledger, whose commits make no checkpoints.

    The gateway would mistake such a checkpoint for another program's change to the file.
    """
    database = open_database(location)
    if isinstance(database, SqliteDatabase):
        database.query("PRAGMA wal_autocheckpoint = 0")
    return database


def add_writer_metrics(readers: Readers, writer: Writer) -> None:
    """Register the ledger's metrics: whether it is writable, rows held or dropped, and failed commits."""
    gauge = readers.add_gauge
    counter = readers.add_counter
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
    """Connect to PostgreSQL once at the start, and create or upgrade its tables.

    An outage is only logged if the database has answered before (`is_known`). Otherwise it is raised, since
    the URL may be mistyped.
    """
    try:
        open_database(url, "create").close()
    except Unreachable as error:
        if not is_known:
            raise
        logger.warning("starting without PostgreSQL; rows wait in the spool: %s", error)
