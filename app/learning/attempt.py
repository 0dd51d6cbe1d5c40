"""One attempt at one route: take its lease, send the probes, and write down what came of them."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Concatenate

import httpx

from ..ledger.database import Database, LedgerError
from ..ledger.errands import Arguments, Result
from ..measure.check import Finding, check_shape
from ..measure.driver import measure_model
from ..measure.results import RouteResult
from ..measure.sender import KeyRefused, Sender, Stopped
from ..shapes.model import Shape
from . import budget
from .allowance import Allowance, Books
from .needs import Need
from .notebook import Lesson, Survey

SAVING_TRIES, SAVING_PAUSE_SECONDS = 60, 1


@dataclass
class Attempt:
    """What one attempt did. It did nothing if it has neither results nor findings."""

    need: Need
    results: Sequence[RouteResult] = ()
    findings: list[tuple[Shape, Finding]] = field(default_factory=list)
    lesson: Lesson = Lesson()  # noqa: RUF009
    stopped_by: Stopped | None = None

    @property
    def has_failed(self) -> bool:
        return any(not result.shape for result in self.results)


class Prober:
    def __init__(self, books: Books, client: httpx.AsyncClient, headers: dict[str, str]) -> None:
        self.books, self._client, self._headers = books, client, headers

    async def attempt(self, need: Need, is_open: Callable[[Need, Survey], bool]) -> Attempt:
        """Raises LedgerError. `is_open` is asked under the lease, since another may just have been first."""
        errands, notebook = self.books.errands, self.books.notebook
        allowance, attempt = Allowance(self.books, need), Attempt(need)
        async with allowance.hold() as is_ours:
            if not is_ours:
                return attempt
            survey = await errands.run(notebook.survey)
            fresh = next((one for one in survey.needs if one.route == need.route), None)
            if not fresh or not (fresh.gaps if need.gaps else fresh.due) or not is_open(fresh, survey):
                return attempt
            sender = Sender(self._client, notebook.upstream, self._headers, allowance)
            if budget.is_check(need):
                await self._check(sender, attempt, [one for one in need.due if one in fresh.due])
            else:
                measurement = await measure_model(sender, await errands.run(notebook.prepare_job, fresh))
                attempt.results, attempt.stopped_by = measurement.results, measurement.stopped_by
            # A bad key or a lost ledger says nothing of the route, and a restart may mend it.
            is_key_bad = isinstance(attempt.stopped_by, KeyRefused) and attempt.stopped_by.status == 401
            if attempt.results and not is_key_bad and not allowance.was_cut_off:
                attempt.lesson = await self._save(notebook.note_measurement, fresh, attempt.results)
        return attempt

    async def _check(self, sender: Sender, attempt: Attempt, shapes: Sequence[Shape]) -> None:
        for shape in shapes:
            try:
                finding = await check_shape(sender, shape)
            except Stopped as error:
                finding, attempt.stopped_by = Finding("failed", str(error)), error
            if finding.status == "failed":
                attempt.results = [RouteResult(shape.route, "failed", finding.reason)]
                return
            attempt.findings.append((shape, finding))
            await self._save(self.books.notebook.note_check, shape, finding)

    async def _save(
        self,
        errand: Callable[Concatenate[Database, Arguments], Result],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Result:
        """What was paid for is worth waiting out a short outage."""
        for _ in range(SAVING_TRIES):
            try:
                return await self.books.errands.run(errand, *args, **kwargs)
            except LedgerError:
                await asyncio.sleep(SAVING_PAUSE_SECONDS)
        return await self.books.errands.run(errand, *args, **kwargs)
