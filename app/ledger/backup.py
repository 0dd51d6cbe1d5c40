"""A sound copy of a SQLite ledger, which a gateway may be writing."""

import os
from pathlib import Path

from ..config.errors import SetupError
from .database import LedgerError
from .scratch import make_scratch_folder
from .sqlite import SqliteDatabase


def back_up(ledger: Path, target: Path) -> int:
    """Returns how many bytes it wrote. The copy has the ledger's version, and appears only when whole."""
    with SqliteDatabase(ledger) as database:
        if not database.read_version():
            raise LedgerError(ledger, "it holds no ledger")
        try:
            _check_target(ledger.resolve(), target := target.resolve())
            with make_scratch_folder(target.parent) as folder:
                (unfinished := folder / target.name).touch(mode=0o600)
                database.copy_to(unfinished)
                with SqliteDatabase(unfinished) as copy:
                    copy.name = database.name  # any damage has come from there
                    copy.check_integrity()
                _sync(unfinished)
                unfinished.replace(target)
            _sync(target.parent)
            return target.stat().st_size
        except OSError as error:
            raise SetupError(f"can't write {target}: {error.strerror}") from None


def _check_target(ledger: Path, target: Path) -> None:
    if str(target) in (str(ledger), f"{ledger}-wal", f"{ledger}-shm"):
        raise SetupError(f"{target} is the ledger itself; name another file for the backup")
    if target.exists() and not _is_backup(target):
        raise SetupError(f"{target} exists, and is not an earlier backup; name another file")


def _is_backup(path: Path) -> bool:
    """An empty file counts as one. A ledger that a gateway has used is in WAL mode."""
    try:
        with SqliteDatabase(path) as database:
            return database.query("PRAGMA journal_mode") != [("wal",)]
    except LedgerError:
        return False


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
