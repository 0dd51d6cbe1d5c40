"""`usage-gateway report`."""

import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TextIO

from ..config.errors import SetupError
from ..config.report import ReportSettings
from .terminal import say


def run(settings: ReportSettings) -> int:
    # The price list is large. The collector would search it again and again, while it loads and afterwards.
    gc.disable()
    from ..reports.build import build_report
    from ..reports.formats.csv_json import write_csv, write_json
    from ..reports.formats.page import write_page
    from ..reports.formats.table import describe_unpriced, write_table

    gc.freeze()
    gc.enable()

    with _show_progress() as show_progress:
        report = build_report(settings, show_progress)
    write = {"table": write_table, "csv": write_csv, "json": write_json, "html": write_page}[settings.format]
    is_table = settings.format == "table"
    try:
        with (
            suppress(BrokenPipeError),
            _open_output(sys.stdout.encoding if is_table else "utf-8") as out,
        ):
            write(report, out)
    except OSError as error:
        raise SetupError(f"the report could not be written: {error.strerror}") from None
    # The table ends with the unpriced models. The other formats go to a file, which nobody may read.
    for line in (*report.notices, *(() if is_table else describe_unpriced(report))):
        say(line, sys.stderr)
    return 0


def _open_output(encoding: str) -> TextIO:
    return open(
        sys.stdout.fileno(), "w", encoding=encoding, errors="backslashreplace", newline="", closefd=False
    )


@contextmanager
def _show_progress() -> Iterator[Callable[[float], None] | None]:
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as progress:
        task = progress.add_task("Reading the ledger", total=1)
        yield lambda share: progress.update(task, completed=share)
