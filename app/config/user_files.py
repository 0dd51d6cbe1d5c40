"""What the readers of --prices, --tenants and --budgets have in common."""

import io
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from .errors import SetupError
from .printable import make_printable

Parsed = TypeVar("Parsed")


def read_user_file(flag: str, path: Path, parse: Callable[[str], Parsed]) -> Parsed:
    """A ValueError from `parse` becomes a message that names the flag and the file."""
    from bs4 import UnicodeDammit  # a gateway with no such file saves its memory

    try:
        # A byte order mark comes first. Windows-1252 is what Excel saves a plain CSV in.
        text = UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "cp1252"]).unicode_markup
        # Text that was copied from a web page has no-break spaces.
        return parse(io.StringIO(text, newline=None).read().replace("\xa0", " "))
    except OSError as error:
        cause = error.strerror or str(error)
    except (ValueError, RecursionError) as error:
        cause = str(error)
    raise SetupError(make_printable(f"{flag} {path}: {cause}"))
