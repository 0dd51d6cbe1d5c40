"""`usage-gateway report`."""

import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import TextIO

from ..config.errors import SetupError
from ..config.report import ReportSettings
from ..report.build import build_report
from ..report.exports import write_csv, write_json
from ..report.model import Report
from ..report.page import write_page
from ..report.table import describe_unpriced, write_table
from .terminal import say

_WRITERS = {"table": write_table, "csv": write_csv, "json": write_json, "html": write_page}


def run(settings: ReportSettings) -> int:
    gc.freeze()  # the price list is large, and the collector would search it again and again
    with _show_progress() as show_progress:
        report = build_report(settings, show_progress)
    with closing(report.rows):
        _print(report, settings.format)
    for notice in report.notices:
        say(notice, sys.stderr)
    if settings.format != "table":  # the table ends with these lines, and the other formats go to a file
        for line in describe_unpriced(report):
            say(line, sys.stderr)
    return 0


def _print(report: Report, format_name: str) -> None:
    encoding = sys.stdout.encoding if format_name == "table" else "utf-8"
    try:
        with suppress(BrokenPipeError), _open_output(encoding) as out:
            _WRITERS[format_name](report, out)
    except OSError as error:
        raise SetupError(f"the report could not be written: {error.strerror}") from None


def _open_output(encoding: str) -> TextIO:
    return open(
        sys.stdout.fileno(), "w", encoding=encoding, errors="backslashreplace", newline="", closefd=False
    )


@contextmanager
def _show_progress() -> Iterator[Callable[[float], None]]:
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as progress:
        task = progress.add_task("Reading the ledger", total=1)
        yield lambda share: progress.update(task, completed=share)
