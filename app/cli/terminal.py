"""Plain text for terminals."""

import os
import sys
from collections.abc import Sequence
from typing import TextIO


def say(text: str = "", file: TextIO | None = None) -> None:
    """A reader that has gone, such as `head`, must not end a run that is being paid for."""
    file = file or sys.stdout
    try:
        print(text, file=file, flush=True)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), file.fileno())


def format_table(rows: Sequence[Sequence[str]], indent: str = "  ") -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)) for row in rows)
    return "\n".join(indent + line.rstrip() for line in lines)
