"""What the readers of --prices and --tenants have in common."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from .errors import SetupError
from .printable import make_printable

Parsed = TypeVar("Parsed")


def read_user_file(flag: str, path: Path, parse: Callable[[str], Parsed]) -> Parsed:
    """A ValueError from `parse` becomes a message that names the flag and the file."""
    try:
        return parse(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        cause = error.strerror or str(error)
    except UnicodeDecodeError:
        cause = "it is not UTF-8 text; save it as UTF-8"
    except (ValueError, RecursionError) as error:
        cause = str(error)
    raise SetupError(make_printable(f"{flag} {path}: {cause}"))
