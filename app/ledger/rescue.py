"""The rescue file: records that the ledger could not take, as log lines beside it, to outlive the process.

Several processes may use the file. Each locks it to add rows or to delete it, so none is deleted unread.
"""

import fcntl
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from msgspec import DecodeError

from ..records.log import format_line, parse_line
from ..records.record import Record
from .database import LedgerError
from .rows import make_damaged_record
from .sqlite import SqliteDatabase
from .storing import store_what_fits


def locate_rescue_file(ledger: Path) -> Path:
    return ledger.with_name(f"{ledger.name}-rescued.jsonl")


def rescue_records(ledger: Path, records: Iterable[Record]) -> bool:
    """Append the records to the ledger's rescue file, and return whether that worked.

    With no records the file is still created, which makes the next start check the ledger's integrity.
    """
    path = locate_rescue_file(ledger)
    lines = b"".join(map(_format_any_line, records))
    try:
        while True:
            with open(path, "ab", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                if _lock(file, path):
                    file.write(lines and b"\n" + lines)  # a full disk may have cut the last line
                    return True
    except OSError:
        return False


def restore_rescued_records(database: SqliteDatabase) -> None:
    """Store the rescue file's records in the ledger, and delete the file unless it has grown meanwhile."""
    path = locate_rescue_file(database.path)
    records = []
    try:
        with path.open("rb") as file:
            for line in file:
                with suppress(DecodeError, UnicodeError):
                    records.append(parse_line(line))
            store_what_fits(database, records)
            # If it has grown, its writer is still failing, and will restore it in turn.
            if _lock(file, path) and path.stat().st_size == file.tell():
                path.unlink()
    except FileNotFoundError:
        pass
    except OSError as error:
        raise LedgerError(database.name, f"can't add the rows in {path}: {error.strerror}") from None


def _format_any_line(record: Record) -> bytes:
    """Return the record's log line. If it can't be formatted, return a line that says `unknown`."""
    try:
        return format_line(record)
    except Exception:
        return format_line(make_damaged_record(record.id, record.started_at))


def _lock(file: BinaryIO, path: Path) -> bool:
    """Lock the file until it is closed, and return whether it is still the file at `path`."""
    fcntl.flock(file, fcntl.LOCK_EX)
    return stat_if_same(os.fstat(file.fileno()), path) is not None


def stat_if_same(file: os.stat_result, path: Path) -> os.stat_result | None:
    """Return the current `stat` of `path`, or None if `file` is no longer the file there."""
    with suppress(FileNotFoundError):
        now = path.stat()
        if os.path.samestat(now, file):
            return now
    return None
