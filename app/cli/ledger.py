"""`usage-gateway ledger backup`, `export`, `import` and `prune`."""

import os
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path

from ..config.errors import SetupError
from ..config.ledger import BackupSettings, ExportSettings, ImportSettings, PruneSettings
from ..ledger.backup import back_up
from ..ledger.database import Database, FileDamaged, LedgerError
from ..ledger.merging import merge_records
from ..ledger.opening import open_database
from ..ledger.pruning import prune_records, prune_shapes
from ..ledger.records import END_OF_TIME, PAGE_ROWS, START_OF_TIME, read_pages
from ..ledger.shapes import ShapesTable, copy_declared, list_confirmations
from ..ledger.spool import read_shipped_records
from ..ledger.sqlite import SqliteDatabase
from ..proxy.apis import COSTS_NOTHING, classify
from ..records.log import format_line
from ..records.log_reader import Skipped, read_log
from ..records.measurements import Measurements, format_measurements
from ..records.record import Record
from ..usage.charges import Caveat
from .terminal import say

NAMED_LINES = 100  # for each file
# These formats are refused. Read as text, they would give a screen of errors, and perhaps a few rows.
SQLITE_START = b"SQLite format 3\0"
OTHER_FORMATS = {
    b"\x1f\x8b": "it is compressed; unpack it first, as in `zcat FILE | usage-gateway ledger import -`",
    SQLITE_START: "a database can't be read from a pipe; name its file",
}


class _DamagedRest:
    """The last item read from a ledger whose file is damaged: the rest of it can't be read."""


def run_backup(settings: BackupSettings) -> int:
    """Copy a SQLite ledger to the named file, print its size, and return 0. Refuse a PostgreSQL ledger."""
    ledger = settings.locate_ledger()
    [name] = settings.files
    if not isinstance(ledger, Path):
        raise LedgerError(ledger, "back up PostgreSQL with `pg_dump --schema usage_gateway`")
    size = back_up(ledger, Path(name).expanduser())
    say(f"{ledger} is backed up in {name}: {size:,} bytes")
    return 0


def run_export(settings: ExportSettings) -> int:
    """Print the records as JSON lines, and return the exit status. Raise LedgerError if a row was damaged."""
    damaged = []
    with open_database(settings.locate_ledger(), "read") as database:
        try:
            for page in read_pages(database, settings.since or START_OF_TIME, settings.before or END_OF_TIME):
                damaged += [record.id for record in page if record.caveat is Caveat.DAMAGED_ROW]
                print(b"".join(map(format_line, page)).decode(), end="", flush=True)
            if settings.with_measurements:
                for shape, times_us in list_confirmations(database):
                    print(format_measurements(shape, times_us), flush=True)
        except OSError as error:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes again at exit
            if not isinstance(error, BrokenPipeError):
                raise SetupError(f"the export is incomplete: {error.strerror}") from None
            return 1
    if damaged:
        cause = f"a row is damaged, and its line says `unknown`: {damaged[0]} ({len(damaged):,} such in all)"
        raise LedgerError(database.name, f"{cause}; run `usage-gateway ledger import USAGE_LOG` to repair it")
    return 0


def run_import(settings: ImportSettings) -> int:
    """Merge each file's records into the ledger. Return 1 if lines were skipped, and otherwise 0."""
    ledger = settings.locate_ledger()
    for name in settings.files:
        if name != "-" and not os.path.exists(name):
            raise SetupError(f"can't read {name}: there is no such file")
        if Path(name).resolve() == (isinstance(ledger, Path) and ledger.resolve()):
            raise SetupError(f"can't import {name}: it is the ledger itself; name another with --ledger")
    skipped: Counter[str] = Counter()
    damaged: set[str] = set()
    losses = []  # reported at the end, since a later file may be the usage log
    with open_database(ledger, "create") as database:
        for name in settings.files:
            records = _read_records(name, skipped, damaged, database)
            read = 0
            added = 0
            with _show_progress(name) as show:
                while batch := list(islice(records, PAGE_ROWS)):
                    read += len(batch)
                    with database.transaction():
                        added += merge_records(database, batch)
                    show(read)
            say(f"{name}: {added:,} imported, {read - added:,} there already, {skipped[name]:,} skipped")
            if name in damaged:
                losses.append(f"can't import {name}: it is damaged, and only {added:,} new rows were saved")
    if losses:
        remedy = "The usage log has the rest; `ledger import` it into the same ledger, if you have not yet"
        raise SetupError(f"{'; '.join(losses)}. {remedy}")
    return 1 if skipped else 0


def run_prune(settings: PruneSettings) -> int:
    """Delete the records older than --before and the shapes that none needs, print how many, and return 0."""
    deleted = 0
    with open_database(settings.locate_ledger()) as database, _show_progress("deleting") as show:
        for count in prune_records(database, settings.before):
            deleted += count
            show(deleted)
        shapes = prune_shapes(database, settings.before)
    say(f"records deleted from {database.name}: {deleted:,}, begun before {settings.before.isoformat()}")
    if shapes:
        say(f"old measurements deleted, which no record needs any more: {shapes:,}")
    return 0


def _read_records(
    name: str, skipped: Counter[str], damaged: set[str], database: Database
) -> Iterator[Record]:
    """Yield a file's records, and store its measurements in `database` on the way.

    Bad lines are counted in `skipped`. If the file is a damaged ledger, its name is added to `damaged`.
    """
    shapes = 0
    for item in _read_file(name, database):
        if isinstance(item, Measurements):
            # An imported shape settles old records, but never marks traffic: it may have been disproved.
            ShapesTable(item.shape.upstream).add_confirmations(database, *item)
            shapes += 1
        elif isinstance(item, _DamagedRest):
            damaged.add(name)
        elif isinstance(item, Skipped):
            skipped[name] += 1
            if skipped[name] <= NAMED_LINES:
                say(f"usage-gateway: {name}, line {item.line_number}: {item.cause}", sys.stderr)
        else:
            yield item
    if shapes:
        say(f"{name}: measurements imported, which reports use to recount older records: {shapes:,}")


def _read_file(name: str, database: Database) -> Iterator[Record | Measurements | Skipped | _DamagedRest]:
    """Yield the contents of a SQLite ledger, a file of JSON lines, or standard input ("-")."""
    try:
        source = sys.stdin.fileno() if name == "-" else name
        with open(source, "rb", closefd=name != "-") as file:
            if file.peek().startswith(SQLITE_START) and name != "-" and os.path.isfile(name):
                yield from _read_ledger(Path(name), database)
                return
            for start, remedy in OTHER_FORMATS.items():
                if file.peek().startswith(start):
                    raise SetupError(f"can't import {name}: {remedy}")
            yield from read_log(file, _can_cost)
    except FileDamaged:
        yield _DamagedRest()
    except LedgerError as error:
        raise SetupError(f"can't import {name}: {error.cause}") from None
    except OSError as error:
        raise SetupError(f"can't read {name}: {error.strerror}") from None
    except UnicodeError:
        raise SetupError(f"can't read all of {name}: it is not text") from None


def _read_ledger(path: Path, target: Database) -> Iterator[Record | Measurements]:
    """Yield the records and measurements of a ledger or spool, and copy its declarations to `target`."""
    with open_database(path, "read") as source:
        # In this order, a row that is shipped meanwhile is not missed.
        yield from chain.from_iterable(read_pages(source))
        yield from read_shipped_records(source)
        copy_declared(source, target)
        yield from (Measurements(*confirmed) for confirmed in list_confirmations(source))
        if isinstance(source, SqliteDatabase):
            source.check_integrity()  # reading can skip rows of a damaged file with no error


def _can_cost(method: str, path: str) -> bool:
    """Return whether a request with this method and path can cost money."""
    return classify(method, path) not in COSTS_NOTHING


@contextmanager
def _show_progress(label: str) -> Iterator[Callable[[int], None]]:
    """Yield a function that shows a running count on a terminal. The next line of output overwrites it."""

    def write(text: str) -> None:
        if sys.stderr.isatty():
            print(f"\x1b[K{text}", end="\r", file=sys.stderr, flush=True)

    try:
        yield lambda count: write(f"{label}: {count:,}")
    finally:
        write("")
