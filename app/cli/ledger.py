"""`usage-gateway ledger export`, `import` and `prune`."""

import os
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice

from ..config.errors import SetupError
from ..config.ledger import ExportSettings, ImportSettings, PruneSettings
from ..ledger.database import Database
from ..ledger.log_reader import Skipped, read_log
from ..ledger.measurements import Measurements, export_measurements, import_measurements
from ..ledger.opening import open_records
from ..ledger.transfer import BATCH_ROWS, export_lines, import_records, prune
from ..proxy.apis import Kind, classify
from ..telemetry.record import Record
from .terminal import say

NAMED_LINES = 100  # for each file
# Read as text, these would give a screen of torn lines, and a SQLite file some of its rows too.
OTHER_FORMATS = {
    b"\x1f\x8b": "it is compressed; unpack it first, as in `zcat FILE | usage-gateway ledger import -`",
    b"SQLite format 3\0": "it is a database; import the lines from `ledger export --ledger FILE` instead",
}


def run_export(settings: ExportSettings) -> int:
    with open_records(settings.locate_ledger(), only_reads=True) as database:
        try:
            for lines in export_lines(database, settings.before):
                print("\n".join(lines), flush=True)
            for line in export_measurements(database) if settings.with_measurements else ():
                print(line, flush=True)
        except OSError as error:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes again at exit
            if not isinstance(error, BrokenPipeError):
                raise SetupError(f"the export is incomplete: {error.strerror}") from None
            return 1
    return 0


def run_import(settings: ImportSettings) -> int:
    for name in settings.files:
        if name != "-" and not os.path.exists(name):
            raise SetupError(f"can't read {name}: there is no such file")
    skipped: Counter[str] = Counter()
    with open_records(settings.locate_ledger(), create=True) as database:
        for name in settings.files:
            records, read, added = _read_records(name, skipped, database), 0, 0
            with _show_progress(name) as show:
                while batch := list(islice(records, BATCH_ROWS)):
                    read += len(batch)
                    added += import_records(database, batch)
                    show(read)
            say(f"{name}: {added:,} imported, {read - added:,} there already, {skipped[name]:,} skipped")
    return 1 if skipped else 0


def run_prune(settings: PruneSettings) -> int:
    deleted = 0
    with open_records(settings.locate_ledger()) as database, _show_progress("deleting") as show:
        for count in prune(database, settings.before):
            deleted += count
            show(deleted)
    say(f"records deleted from {database.name}: {deleted:,}, begun before {settings.before.isoformat()}")
    return 0


def _read_records(name: str, skipped: Counter[str], database: Database) -> Iterator[Record]:
    """It imports the measurements that it meets, since they need no batches."""
    shapes = 0
    try:
        with open(sys.stdin.fileno() if name == "-" else name, "rb", closefd=name != "-") as file:
            for start, remedy in OTHER_FORMATS.items():
                if file.peek().startswith(start):
                    raise SetupError(f"can't import {name}: {remedy}")
            for item in read_log(file, _can_cost):
                if isinstance(item, Measurements):
                    import_measurements(database, item)
                    shapes += 1
                elif isinstance(item, Skipped):
                    skipped[name] += 1
                    if skipped[name] <= NAMED_LINES:
                        say(f"usage-gateway: {name}, line {item.line_number}: {item.cause}", sys.stderr)
                else:
                    yield item
    except OSError as error:
        raise SetupError(f"can't read {name}: {error.strerror}") from None
    except UnicodeError:
        raise SetupError(f"can't read all of {name}: it is not text") from None
    if shapes:
        say(f"{name}: shapes whose measurements settle records here: {shapes:,}")


def _can_cost(method: str, path: str) -> bool:
    return classify(method, path) not in (Kind.FREE, Kind.FETCH)


@contextmanager
def _show_progress(label: str) -> Iterator[Callable[[int], None]]:
    """On a terminal, a count that the next line of output overwrites."""

    def write(text: str) -> None:
        if sys.stderr.isatty():
            print(f"\x1b[K{text}", end="\r", file=sys.stderr, flush=True)

    try:
        yield lambda count: write(f"{label}: {count:,}")
    finally:
        write("")
