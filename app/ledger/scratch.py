"""Private temporary folders for copies of a ledger.

A process that is killed can't delete its folder. So each folder is locked while it is in use, and whoever
makes the next one in that place deletes those whose lock is free.
"""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

PREFIX = ".usage-gateway-unfinished-"


@contextmanager
def make_scratch_folder(parent: Path) -> Iterator[Path]:
    """Yield a new private folder in `parent`, and delete it afterwards. Raise OSError on failure.

    Folders that killed processes left in `parent` are deleted first.
    """
    for abandoned in parent.glob(f"{PREFIX}*"):
        with suppress(OSError):  # it is in use, or another user's
            if any(abandoned.iterdir()):  # an empty one may be so new that it is not locked yet
                with _lock(abandoned):
                    shutil.rmtree(abandoned)
    with tempfile.TemporaryDirectory(prefix=PREFIX, dir=parent) as name, ExitStack() as stack:
        with suppress(OSError):  # some network file systems have no locks, and then nobody deletes it
            stack.enter_context(_lock(Path(name)))
        yield Path(name)


@contextmanager
def _lock(folder: Path) -> Iterator[None]:
    """Hold an exclusive lock on the folder. Raise OSError at once if another process has it."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)
