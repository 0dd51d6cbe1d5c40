"""What `report`, `cache` and `reconcile` do alike in a terminal."""

import gc
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import TextIO

from ..config.errors import SetupError
from .terminal import say


@contextmanager
def loading_prices() -> Iterator[None]:
    """Keep the garbage collector from searching the large price list, which loads in this block."""
    gc.disable()
    yield
    gc.freeze()
    gc.enable()


@contextmanager
def show_progress() -> Iterator[Callable[[float], None] | None]:
    """Give a function that moves a progress bar in a terminal. The bar goes when it is told 1."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as progress:
        task = progress.add_task("Reading the ledger", total=1)
        yield lambda share: progress.stop() if share == 1 else progress.update(task, completed=share)


def print_answer(format: str, write: Callable[[str, TextIO], None], notices: Iterable[str]) -> None:
    """Have `write` print the answer on standard output, and then print the notices on standard error.

    A closed pipe is ignored. Any other failure to write raises SetupError.
    """
    encoding = sys.stdout.encoding if format == "table" else "utf-8"
    try:
        with (
            suppress(BrokenPipeError),
            open(
                sys.stdout.fileno(),
                "w",
                encoding=encoding,
                errors="backslashreplace",
                newline="",
                closefd=False,
            ) as out,
        ):
            write(format, out)
    except OSError as error:
        raise SetupError(f"the report could not be written: {error.strerror}") from None
    for line in notices:
        say(line, sys.stderr)
