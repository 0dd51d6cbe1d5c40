"""Plain text for terminals."""

import os
import sys
from collections.abc import Sequence
from typing import TextIO

from ..config.printable import make_printable


def say(text: str = "", file: TextIO | None = None) -> None:
    """Print a line at once, and carry on if the reader has closed the pipe.

    A reader such as `head` must not end a run that is being paid for.
    """
    file = file or sys.stdout
    try:
        print(text, file=file, flush=True)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), file.fileno())


def format_table(rows: Sequence[Sequence[str]], indent: str = "  ") -> str:
    """Return the rows as aligned columns of plain text. No cell is wrapped."""
    # `serve` uses this module too, and must not pay for loading rich.
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table.grid(padding=(0, 2))
    for row in rows:
        table.add_row(*(Text(make_printable(cell)) for cell in row))
    lines = Console(width=10_000).render_lines(table, pad=False)
    return "\n".join(indent + "".join(segment.text for segment in line).rstrip() for line in lines)
