"""Opens the ledger for a gateway, with the threads that go with it."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from ..config.ledger import Location, PostgresUrl
from ..records.metrics import Metrics
from .checkpoints import Checkpointer
from .database import Unreachable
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

    def add_metrics(self, metrics: Metrics) -> None:
        writer, shipper, gauge, counter = self.writer, self.shipper, metrics.add_gauge, metrics.add_counter
        gauge("ledger_writable", "1 if the ledger can be written, else 0.", lambda: writer.is_writable)
        gauge("ledger_held_rows", "Rows in memory until the ledger can be written.", writer.count_held)
        counter("ledger_write_failures", "Commits to the ledger that failed.", lambda: writer.failures)
        counter("ledger_rows_dropped", "Rows that cost nothing, never written.", lambda: writer.dropped)
        if shipper:
            gauge(
                "ledger_unshipped_rows", "Rows in the spool, waiting for PostgreSQL.", shipper.count_backlog
            )
            counter("ledger_shipping_failures", "Failed attempts to ship rows.", lambda: shipper.failures)


@contextmanager
def run_ledger(location: Location) -> Iterator[RunningLedger]:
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
        stack.enter_context(Checkpointer(stack.enter_context(SqliteDatabase(path)), writer).run())
        if shipper:
            stack.enter_context(shipper.run())
        stack.enter_context(closing(writer))  # its last rows are written before the last are shipped
        yield RunningLedger(writer, shipper, description)


def _check_database(url: PostgresUrl, *, is_known: bool) -> None:
    """Only a database that has answered before can be having an outage. Any other may be a typing error."""
    try:
        open_database(url, "create").close()
    except Unreachable as error:
        if not is_known:
            raise
        logger.warning("starting without PostgreSQL; rows wait in the spool: %s", error)
