"""Rows that the ledger could not take, as log lines in a file beside it, so that they outlive the process."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from msgspec import DecodeError

from ..records.log import format_line, parse_line
from ..records.record import Record
from .database import LedgerError
from .records import store_records
from .sqlite import SqliteDatabase


def locate_rescue_file(ledger: Path) -> Path:
    return ledger.with_name(f"{ledger.name}-rescued.jsonl")


def rescue_records(ledger: Path, records: Iterable[Record]) -> bool:
    """Returns whether they were saved. Even an empty file makes the next start check the ledger."""
    path, lines = locate_rescue_file(ledger), b"".join(map(format_line, records))
    try:
        path.touch(mode=0o600)
        with path.open("ab") as file:
            file.write(lines and b"\n" + lines)  # a full disk may have cut the last line
    except OSError:
        return False
    return True


def restore_rescued_records(database: SqliteDatabase) -> None:
    path, records = locate_rescue_file(database.path), []
    try:
        for line in path.read_bytes().splitlines():
            with suppress(DecodeError, UnicodeError):
                records.append(parse_line(line))
        store_records(database, records)
        path.unlink()
    except FileNotFoundError:
        pass
    except OSError as error:
        raise LedgerError(database.name, f"can't add the rows in {path}: {error.strerror}") from None
