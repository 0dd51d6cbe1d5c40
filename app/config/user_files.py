"""What the readers of --prices, --tenants and --budgets have in common."""

import json
import re
from collections.abc import Callable, Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any, TypeVar

from .errors import SetupError
from .printable import make_printable

FILE_LIMIT_MB = 100

Parsed = TypeVar("Parsed")
_find_text = re.compile(r"\S").search


def read_user_file(
    flag: str, path: Path, parse: Callable[[str], Parsed], limit_mb: int = FILE_LIMIT_MB
) -> Parsed:
    """Read a text file and parse it. Any failure becomes a SetupError that names the flag and the file."""
    from bs4 import UnicodeDammit  # a gateway with no such file saves its memory

    try:
        with path.open("rb") as file:
            data = file.read(limit_mb * 10**6 + 1)
        if len(data) > limit_mb * 10**6:
            raise ValueError(f"it is over the limit of {limit_mb} MB; is it the right file?")
        # A byte order mark comes first. Windows-1252 is what Excel saves a plain CSV in.
        text = UnicodeDammit(data, user_encodings=["utf-8", "cp1252"]).unicode_markup if data else ""
        text = (text or "").replace("\r\n", "\n").replace("\r", "\n")
        return parse(text.replace("\xa0", " "))  # text that was copied from a web page has no-break spaces
    except OSError as error:
        cause = error.strerror or str(error)
    except (ValueError, RecursionError) as error:
        cause = str(error)
    raise SetupError(make_printable(f"{flag} {path}: {cause}"))


def list_json_documents(text: str) -> Iterator[Any]:
    """Yield an API's saved answers. They may follow one another, as `curl >>` leaves them, or be a list."""
    decoder = json.JSONDecoder(parse_float=Decimal)
    position = 0
    while start := _find_text(text, position):
        try:
            document, position = decoder.raw_decode(text, start.start())
        except json.JSONDecodeError as error:
            raise ValueError(
                f"line {error.lineno}: it is not valid JSON, or is cut short ({error.msg})"
            ) from None
        yield from document if isinstance(document, list) else [document]
