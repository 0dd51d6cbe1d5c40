"""An answer that is one table with a few headlines and notes, in each of the four formats."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple, TextIO

from ...config.printable import make_printable
from ..inquiry import Basis
from .data import Figures, defuse, describe_for_csv, write_csv_rows, write_json_rows
from .grid import Line, format_grid, wrap_text
from .templates import render_page

_is_number = re.compile(r"-?[\d.]+").fullmatch


class Headline(NamedTuple):
    label: str
    figure: str
    detail: str


class SheetRow(NamedTuple):
    line: Line  # for people
    figures: Figures  # for programs. Each row has the total's keys, and a CSV joins nested ones with "_".


@dataclass
class Sheet:
    title: str
    basis: Basis
    heading: Line  # its names are the keys of a row's names in CSV and JSON
    rows: Sequence[SheetRow]
    total: SheetRow
    headlines: Sequence[Headline] = ()
    notes: Sequence[str] = ()  # below the table; one of several lines is shown as it is, to be copied
    extras: Figures = field(default_factory=dict)  # further members of the JSON

    def write(self, format: str, out: TextIO) -> None:
        by = self.heading.names
        if format == "json":
            rows = ((tuple(row.line.names), row.figures) for row in self.rows)
            write_json_rows(self.basis, by, {"total": self.total.figures, **self.extras}, rows, out)
        elif format == "csv":
            common, columns = describe_for_csv(self.basis), dict(_flatten(self.total.figures))
            cells = (
                (tuple(row.line.names), (*map(dict(_flatten(row.figures)).get, columns), *common.values()))
                for row in self.rows
            )
            write_csv_rows(by, (*columns, *common), cells, out)
        elif format == "html":
            render_page("sheet.html", self.title, self.basis, out, sheet=self)
        else:
            out.writelines(f"{line}\n" for line in self._format_text())

    def _format_text(self) -> Iterator[str]:
        yield from (f"{self.title} from {self.basis.period}", "")
        if self.rows:
            yield from format_grid(self.heading, [row.line for row in self.rows], self.total.line.figures)
            yield ""
        headlines = (f"{one.label}: {one.figure} {one.detail}." for one in self.headlines)
        for text in chain(headlines, self.notes):
            yield from (
                map(make_printable, text.split("\n")) if "\n" in text else wrap_text(make_printable(text))
            )


def _flatten(figures: Figures, prefix: str = "") -> Iterator[tuple[str, object]]:
    for name, value in figures.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{name}_")
        else:
            yield prefix + name, defuse(value) if isinstance(value, str) and not _is_number(value) else value
