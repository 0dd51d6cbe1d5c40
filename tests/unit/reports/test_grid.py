import sys
from collections import Counter

import pytest
from rich.cells import cell_len

from usage_gateway.reports.formats.grid import Line, format_grid

HEADING = Line(["tenant", "model"], ["requests", "cache write", "cost"], "advice")
LINES = [
    Line(
        ["検索チーム", "claude-opus-4-8"],
        ["1,200", "98,765,432", "$1,234.50"],
        "Move the clock to the end. " * 3,
    ),
    Line(["x" * 130, "m"], ["1", "0", "$0.01"]),
]
TOTAL = ["1,201", "98,765,432", "$1,234.51"]


def lay_out(monkeypatch, columns, lines=LINES, is_terminal=True):
    monkeypatch.setenv("COLUMNS", str(columns))
    monkeypatch.setattr(sys.stdout, "isatty", lambda: is_terminal)
    return [*format_grid(HEADING, lambda: lines, TOTAL)]


def count_marks(lines):
    return Counter("".join(lines).replace("advice", "").replace(" ", "").replace("-", ""))


@pytest.mark.parametrize("columns", [20, 33, 60, 80, 100, 200])
def test_a_table_fits_the_terminal_and_loses_nothing(monkeypatch, columns):
    fitted, piped = lay_out(monkeypatch, columns), lay_out(monkeypatch, columns, is_terminal=False)
    assert max(map(cell_len, fitted)) <= columns
    assert len(piped) == len(LINES) + 4
    assert count_marks(fitted) == count_marks(piped)


def test_a_wide_terminal_gets_what_a_pipe_gets(monkeypatch):
    assert lay_out(monkeypatch, 300) == lay_out(monkeypatch, 300, is_terminal=False)


def test_figures_stay_under_their_headings_when_names_and_notes_get_lines_of_their_own(monkeypatch):
    assert lay_out(monkeypatch, 50, LINES[:1]) == [
        "tenant      model",
        "                  requests  cache write       cost",
        "--------------------------------------------------",
        "検索チーム  claude-opus-4-8",
        "                     1,200   98,765,432  $1,234.50",
        "    Move the clock to the end. Move the clock to",
        "    the end. Move the clock to the end.",
        "--------------------------------------------------",
        "total",
        "                     1,201   98,765,432  $1,234.51",
    ]
