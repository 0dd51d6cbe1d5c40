"""Rows that the ledger could not take, as log lines in a file beside it, so that they outlive the process.

Several processes may use the file. Each locks it to add rows or to delete it, so that none is deleted unread.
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
    """Returns whether they were saved. Even an empty file makes the next start check the ledger."""
    path, lines = locate_rescue_file(ledger), b"".join(map(_format_any_line, records))
    try:
        while True:
            with open(path, "ab", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                if _lock(file, path):
                    file.write(lines and b"\n" + lines)  # a full disk may have cut the last line
                    return True
    except OSError:
        return False


def restore_rescued_records(database: SqliteDatabase) -> None:
    path, records = locate_rescue_file(database.path), []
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
    """A record that can't be written gets a line that says `unknown`, so that it costs no other its line."""
    try:
        return format_line(record)
    except Exception:
        return format_line(make_damaged_record(record.id, record.started_at))


def _lock(file: BinaryIO, path: Path) -> bool:
    """Until it is closed. Returns whether it is still the file at that path."""
    fcntl.flock(file, fcntl.LOCK_EX)
    return stat_if_same(os.fstat(file.fileno()), path) is not None


def stat_if_same(file: os.stat_result, path: Path) -> os.stat_result | None:
    """None if that file is no longer at this path."""
    with suppress(FileNotFoundError):
        if os.path.samestat(now := path.stat(), file):
            return now
    return None
