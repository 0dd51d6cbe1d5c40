"""An answer that is one table with a few headlines and notes, and its four formats."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Generic, NamedTuple, Protocol, TextIO, TypeVar

from ...config.printable import make_printable
from ...config.questions import RowKey
from ..inquiry import Basis
from .data import Fields, flatten, list_common_cells, write_csv_rows, write_json_rows
from .grid import Line, format_grid, wrap_text
from .text import shorten_value


class Headline(NamedTuple):
    label: str
    figure: str
    detail: str
    is_warning: bool = False


class Row(Protocol):
    """A row of a sheet. There may be millions, so each format reads only the part that it shows."""

    @property
    def key(self) -> RowKey: ...

    @property
    def line(self) -> Line:
        """The row for people."""

    @property
    def figures(self) -> Fields:
        """The row for programs. A CSV joins nested names with "_"."""


class SheetRow(NamedTuple):
    """A row that is worked out beforehand."""

    line: Line
    figures: Fields

    @property
    def key(self) -> RowKey:
        return tuple(self.line.names)


SomeRow = TypeVar("SomeRow", bound=Row)


@dataclass
class Repeatable(Generic[SomeRow]):
    """Rows that are made again each time that they are read, so that they need not be held."""

    make: Callable[[], Iterator[SomeRow]]

    def __iter__(self) -> Iterator[SomeRow]:
        return self.make()

    def __bool__(self) -> bool:
        return next(self.make(), None) is not None


@dataclass
class Sheet(ABC):
    title: str
    basis: Basis
    heading: Line  # its names are the keys of a row's names in CSV and JSON
    rows: Iterable[Row]  # it may be read more than once, and is false if it is empty
    total: Row
    headlines: Sequence[Headline] = ()
    notes: Sequence[str] = ()  # below the table; one of several lines is shown as it is, to be copied
    extras: Fields = field(default_factory=dict)  # further members of the JSON

    def write(self, format: str, out: TextIO) -> None:
        writers = {"json": self.write_json, "csv": self.write_csv, "html": self.write_page}
        writers.get(format, self.write_text)(out)

    def write_json(self, out: TextIO) -> None:
        """Write the total, the extras and every row as one JSON object."""
        rows = ((row.key, row.figures) for row in self.rows)
        write_json_rows(
            self.basis, self.heading.names, {"total": self.total.figures, **self.extras}, rows, out
        )

    def write_csv(self, out: TextIO) -> None:
        """Write every row as CSV, each with the period and the price sources, and no total."""
        common = list_common_cells(self.basis)
        columns = self.list_cells(self.total, common)
        rows = ((row.key, map(self.list_cells(row, common).get, columns)) for row in self.rows)
        write_csv_rows(self.heading.names, columns, rows, out)

    @abstractmethod
    def write_page(self, out: TextIO) -> None: ...

    def write_text(self, out: TextIO) -> None:
        out.writelines(f"{line}\n" for line in self.format_text())

    def list_cells(self, row: Row, common: Mapping[str, str]) -> dict[str, object]:
        """Return a row's cells in a CSV, by their columns. Every row repeats the `common` ones."""
        return {**dict(flatten(row.figures)), **common}

    def format_text(self) -> Iterator[str]:
        """Yield the lines for a terminal: the title, the table if it has rows, headlines and notes."""
        yield from (f"{self.title} from {self.basis.period}", "")
        if self.rows:
            yield from chain(self.format_table(), [""])
        headlines = (f"{one.label}: {one.figure} {one.detail}." for one in self.headlines)
        for text in chain(headlines, self.notes):
            if "\n" in text:
                yield from map(make_printable, text.split("\n"))
            else:
                yield from wrap_text(make_printable(text))

    def format_table(self) -> Iterator[str]:
        return format_grid(self.heading, self.list_lines, self.total.line.figures)

    def list_lines(self) -> Iterator[Line]:
        """Yield the rows as people are shown them."""
        return (shorten_line(self.heading, row.line) for row in self.rows)


def shorten_line(heading: Line, line: Line) -> Line:
    """Return a row with its long ids cut short."""
    if "deployment" not in heading.names:
        return line
    return line._replace(names=[*map(shorten_value, heading.names, line.names)])
