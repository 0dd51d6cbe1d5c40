"""Rows of names and figures in aligned columns, for a terminal."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rich.cells import cell_len

from .text import show_name

_WIDEST_NAME = 48  # a longer name pushes its own line to the right, and no other


class Line(NamedTuple):
    names: Sequence[str]  # users' text, as it is
    figures: Sequence[str]
    note: str = ""


def format_grid(heading: Line, lines: Sequence[Line], total: Sequence[str]) -> Iterator[str]:
    name_widths = [max(len(name), len("total")) for name in heading.names]
    widths = [max(map(len, pair)) for pair in zip(heading.figures, total, strict=True)]
    for line in lines:
        shown = (min(cell_len(show_name(name)), _WIDEST_NAME) for name in line.names)
        name_widths, widths = [*map(max, name_widths, shown)], [*map(max, widths, map(len, line.figures))]

    def format_line(names: Sequence[str], figures: Sequence[str], note: str = "") -> str:
        left = (name + " " * (width - cell_len(name)) for name, width in zip(names, name_widths, strict=True))
        return "  ".join([*left, *map(str.rjust, figures, widths), note]).rstrip()

    rule = "-" * len(top := format_line(*heading))
    yield from (top, rule)
    yield from (format_line([*map(show_name, line.names)], line.figures, line.note) for line in lines)
    yield from (rule, format_line(["total", *[""] * len(name_widths[1:])], total))
