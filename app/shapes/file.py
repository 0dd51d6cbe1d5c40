"""Reads and replaces the shapes file."""

import os
import secrets
import shutil
from pathlib import Path

from ..config.errors import SetupError
from .format import InvalidShapes, format_shapes, parse_shapes
from .model import Shape

FILE_LIMIT = 16 * 1024 * 1024


def load_shapes(path: Path) -> list[Shape]:
    """Return the shapes in the file. Raise SetupError if it can't be read or is invalid."""
    try:
        with path.open("rb") as file:
            text = file.read(FILE_LIMIT + 1)
        if len(text) > FILE_LIMIT:
            raise InvalidShapes("it is over the limit of 16 MiB")
        return parse_shapes(text)
    except OSError as error:
        raise SetupError(f"shapes file {path}: {error.strerror}") from None
    except InvalidShapes as error:
        raise SetupError(f"shapes file {path}: {error}") from None


def check_writable(path: Path) -> None:
    """Raise SetupError unless the file's folder exists and can be written to."""
    folder = path.resolve().parent
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise SetupError(f"shapes file {path}: {folder} is not a folder that can be written to")


def save_shapes(path: Path, shapes: list[Shape]) -> None:
    """Replace the file atomically with these shapes. It keeps its mode, and a symbolic link stays one."""
    target = path.resolve()
    draft = target.with_name(f".{target.name}.{secrets.token_hex(4)}")
    try:
        with draft.open("xb") as file:
            file.write(format_shapes(shapes))
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    except OSError as error:
        raise SetupError(f"shapes file {path} can't be written: {error.strerror}") from None
    finally:
        draft.unlink(missing_ok=True)
