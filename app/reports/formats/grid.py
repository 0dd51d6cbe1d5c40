"""Rows of names and figures in aligned columns.

In a terminal that is too narrow, a row goes on over several lines: its names, its figures, and then its note.
Nothing is ever cut, since half a name or an id finds nothing. In a pipe, each row is one line.
"""

import shutil
import sys
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from rich.cells import cell_len, chop_cells

from ...config.printable import make_printable
from .text import show_name

_WIDEST_NAME = 48  # a longer name pushes its own line to the right, and no other
_NARROWEST_TERMINAL = 20
_GAP = "  "


class Line(NamedTuple):
    names: Sequence[str]  # users' text, as it is
    figures: Sequence[str]
    note: str = ""


def format_grid(
    heading: Line, list_lines: Callable[[], Iterable[Line]], total: Sequence[str]
) -> Iterator[str]:
    """Yield a table's text. The lines are asked for twice, first for their widths, and are never held."""
    name_widths = [max(len(name), len("total")) for name in heading.names]
    widths = [max(map(len, pair)) for pair in zip(heading.figures, total, strict=True)]
    note_width = len(heading.note)
    for line in list_lines():
        shown = (min(cell_len(show_name(name)), _WIDEST_NAME) for name in line.names)
        name_widths = [*map(max, name_widths, shown)]
        widths = [*map(max, widths, map(len, line.figures))]
        note_width = max(note_width, cell_len(make_printable(line.note)))
    room = _find_room()
    columns_width = sum(name_widths) + sum(widths) + len(_GAP) * (len(name_widths) + len(widths) - 1)
    are_notes_beside = columns_width + len(_GAP) + note_width <= room

    def format_line(names: Sequence[str], figures: Sequence[str], note: str = "") -> Iterator[str]:
        """Yield one row in its columns, or over several lines if the terminal is too narrow."""
        left = [name + " " * (width - cell_len(name)) for name, width in zip(names, name_widths, strict=True)]
        right = [*map(str.rjust, figures, widths)]
        note = make_printable(note)
        whole = _GAP.join([*left, *right, note if are_notes_beside else ""]).rstrip()
        fits = room == sys.maxsize or max(cell_len(whole), columns_width) <= room
        if fits:
            yield whole
        else:
            yield from filter(None, map(str.rstrip, _pack(left, room)))
            yield from (part.rjust(min(columns_width, room)).rstrip() for part in _pack(right, room))
        if note and not (fits and are_notes_beside):
            yield from wrap_text(_GAP * 2 + note)

    note_heading = heading.note if are_notes_beside else ""
    top = [*format_line(heading.names, heading.figures, note_heading)]
    rule = "-" * max(map(len, top))
    yield from (*top, rule)
    for line in list_lines():
        yield from format_line([*map(show_name, line.names)], line.figures, line.note)
    yield from (rule, *format_line(["total", *[""] * len(name_widths[1:])], total))


def wrap_text(text: str) -> Iterator[str]:
    """Yield a sentence on as many lines as the terminal needs, each with the same indent."""
    if cell_len(text) <= (room := _find_room()):
        yield text
        return
    indent = " " * (len(text) - len(text.lstrip()))
    for line in textwrap.wrap(text, room, subsequent_indent=indent, break_on_hyphens=False):
        yield from chop_cells(line, room)  # textwrap takes a wide character for one cell


def _find_room() -> int:
    """Return the terminal's width in columns, or `sys.maxsize` if standard output is not a terminal."""
    if not sys.stdout.isatty():
        return sys.maxsize
    return max(shutil.get_terminal_size().columns, _NARROWEST_TERMINAL)


def _pack(cells: Iterable[str], room: int) -> Iterator[str]:
    """Fit the cells onto as few lines of `room` columns as they need, breaking any that is wider."""
    lines: list[str] = []
    for cell in cells:
        if lines and cell_len(lines[-1] + _GAP + cell) <= room:
            lines[-1] += _GAP + cell
        else:
            lines.append(cell)
    return (part for line in lines for part in chop_cells(line, room))
