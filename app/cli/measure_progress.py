"""Shows on standard error how far `measure` is: a bar for each model, or plain lines off a terminal."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Column
from typing_extensions import override

from ..config.printable import make_printable
from ..measuring.probes.answers import ChatAnswer, ProbeAnswer, Sample
from ..measuring.probes.driver import Job
from ..measuring.probes.prompts import estimate_cost
from ..measuring.probes.sender import ProbeProgress
from ..shapes.model import Route
from ..usage.buckets import format_inputs
from .terminal import say


class ProgressLines(ProbeProgress):
    """Prints a line for each probe, for output that is not a terminal."""

    @override
    def show_answer(self, route: Route, answer: ProbeAnswer) -> None:
        self._show(route, _describe_answer(answer), probes=1)

    @override
    def show_wait(self, route: Route, seconds: float, why: str) -> None:
        self._show(route, f"waiting {seconds:.3g} s: {why}", probes=0)

    @override
    def show_end(self, model: str, summary: str) -> None:
        say(make_printable(f"  {model}: {summary}"), sys.stderr)

    def _show(self, route: Route, text: str, probes: int) -> None:
        say(f"  {route}: {text}", sys.stderr)


class ProgressBars(ProgressLines):
    """Shows a bar for each model, with its latest probe."""

    def __init__(self, progress: Progress, jobs: Sequence[Job]) -> None:
        self._progress = progress
        self._planned = {job.model: estimate_cost(job.routes)[0] for job in jobs}
        self._sent = dict.fromkeys(self._planned, 0)
        self._bars = {
            model: progress.add_task(make_printable(model), start=False, total=total, latest="")
            for model, total in self._planned.items()
        }

    @override
    def show_end(self, model: str, summary: str) -> None:
        self._progress.update(self._bars[model], total=self._sent[model], latest=summary)

    @override
    def _show(self, route: Route, text: str, probes: int) -> None:
        """Put the text beside the model's bar, and advance the bar by `probes`."""
        model = route.model
        self._sent[model] += probes
        # The plan is an estimate, and a bar must not be full while its model is under way.
        total = max(self._planned[model], self._sent[model] + 1)
        kind = f"{route.mode}, thinking" if route.thinking else route.mode
        latest = f"{kind}: {text}"
        self._progress.start_task(self._bars[model])
        self._progress.update(self._bars[model], completed=self._sent[model], total=total, latest=latest)


@contextmanager
def show_progress(jobs: Sequence[Job]) -> Iterator[ProgressLines]:
    """Yield the display for the probes: bars on a terminal, and lines elsewhere."""
    console = Console(stderr=True)
    if not console.is_interactive:
        yield ProgressLines()
        return
    # Names and the upstream's messages are text, never markup.
    with Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(20),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.fields[latest]}", markup=False, table_column=Column(no_wrap=True, ratio=1)),
        console=console,
        expand=True,
    ) as progress:
        yield ProgressBars(progress, jobs)


def _describe_answer(answer: ProbeAnswer) -> str:
    """Return a probe's name with its counts, or with the reason why it has none."""
    name = answer.probe.name
    if isinstance(answer, Sample):
        return f"{name} {format_inputs(answer.usage)}"
    if isinstance(answer, ChatAnswer):
        source = "a fallback" if answer.is_fallback else "the model"
        return f"{name}: on Chat Completions, {source} wrote {answer.written} and read {answer.read}"
    return f"{name}: {answer.reason}"
