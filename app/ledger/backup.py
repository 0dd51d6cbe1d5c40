"""Makes a consistent copy of a SQLite ledger, also while a gateway is writing to it."""

import os
from pathlib import Path

from ..config.errors import SetupError
from .database import LedgerError
from .scratch import make_scratch_folder
from .sqlite import SqliteDatabase


def back_up(ledger: Path, target: Path) -> int:
    """Copy the ledger to `target`, check the copy, and return its size in bytes.

    The copy keeps the ledger's schema version, and appears at `target` only when it is complete.
    """
    with SqliteDatabase(ledger) as database:
        if not database.read_version():
            raise LedgerError(ledger, "it holds no ledger; give the same --ledger as `serve`")
        try:
            target = target.resolve()
            _check_target(ledger.resolve(), target)
            with make_scratch_folder(target.parent) as folder:
                unfinished = folder / target.name
                unfinished.touch(mode=0o600)
                database.copy_to(unfinished)
                with SqliteDatabase(unfinished) as copy:
                    copy.name = database.name  # an error should name the original, where the damage is
                    copy.check_integrity()
                _sync(unfinished)
                unfinished.replace(target)
            _sync(target.parent)
            return target.stat().st_size
        except OSError as error:
            raise SetupError(f"can't write {target}: {error.strerror}") from None


def _check_target(ledger: Path, target: Path) -> None:
    """Raise SetupError if writing `target` would overwrite anything but an earlier backup."""
    if str(target) in (str(ledger), f"{ledger}-wal", f"{ledger}-shm"):
        raise SetupError(f"{target} is the ledger itself; name another file for the backup")
    if target.exists() and not _is_backup(target):
        raise SetupError(f"{target} exists, and is not an earlier backup; name another file")


def _is_backup(path: Path) -> bool:
    """Return whether the file is empty or an earlier backup. A live ledger is in WAL mode, and is neither."""
    try:
        with SqliteDatabase(path) as database:  # this refuses another program's database
            return database.query("PRAGMA journal_mode") != [("wal",)]
    except LedgerError:
        return False


def _sync(path: Path) -> None:
    """Flush a file or a folder to the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
