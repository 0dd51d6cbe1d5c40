"""Measures in the background. Only a gateway that has the key loads this module."""

import asyncio
import logging
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress

import httpx

from ..config.printable import make_printable
from ..learning.allowance import Books
from ..learning.attempt import Attempt, Prober
from ..learning.choosing import choose_needs, find_open_need
from ..learning.holds import compute_wait_us
from ..learning.needs import Need
from ..learning.notebook import Notebook, Survey
from ..learning.probe_records import ProbeRecorder
from ..learning.wording import describe_attempt
from ..ledger.database import LedgerError
from ..ledger.spending import sum_spending
from ..measure.sender import KeyRefused
from ..proxy.apis import Api
from ..proxy.gateway import Gateway
from ..telemetry.record import Record
from ..wire.transport import UpstreamTransport
from .sharing import Sharing

SURVEY_SECONDS = 3
PAUSE_SECONDS = 0.2  # between two surveys, however much is happening
LONGEST_PAUSE_US = 900_000_000
ERROR_NOTICES = {"key": 1, "other": 100}

logger = logging.getLogger(__name__)


class Measurer:
    def __init__(self, gateway: Gateway, sharing: Sharing, key: str, is_draining: Callable[[], bool]) -> None:
        ledger, upstream = gateway.ledger, gateway.upstreams[Api.ANTHROPIC]
        assert ledger
        assert sharing.errands

        async def close_row(record: Record) -> None:
            if stored := gateway.write_last(record):
                await stored

        # Upstreams differ in which of the two they read.
        headers = {"x-api-key": key, "authorization": f"Bearer {key}"}
        notebook = Notebook(upstream.url, sharing.get_file_shapes)
        recorder, limit = ProbeRecorder(upstream, headers), gateway.settings.measure_budget
        self._books = Books(sharing.errands, notebook, limit, recorder, ledger.begin, close_row)
        self._client = httpx.AsyncClient(transport=UpstreamTransport(upstream.url), trust_env=False)
        self._prober, self._sharing = Prober(self._books, self._client, headers), sharing
        self._ledger, self._is_draining = ledger, is_draining
        self._under_way: dict[str, asyncio.Task[None]] = {}  # by model
        self._key_refusals = self._paused_until_us = 0
        self._has_told_of_budget, self._error_notices = False, Counter[str]()
        self.counts = Counter[str]()  # for the metrics

    @asynccontextmanager
    async def run(self) -> AsyncIterator[None]:
        async with self._client:
            loop = asyncio.create_task(self._keep_surveying())
            try:
                yield
            finally:
                tasks = [loop, *self._under_way.values()]
                for task in tasks:
                    task.cancel()
                await asyncio.wait(tasks)

    async def _keep_surveying(self) -> None:
        news = self._sharing.news
        while True:
            news.clear()
            with self._outlast_failures():
                await self._start_attempts()
            await asyncio.sleep(PAUSE_SECONDS)
            with suppress(TimeoutError):
                async with asyncio.timeout(SURVEY_SECONDS):
                    await news.wait()

    async def _start_attempts(self) -> None:
        books = self._books
        now_us = books.notebook.clock()
        used = (await books.errands.run(sum_spending, now_us, with_claims=False)).total()
        self.counts["tokens"] = used
        if now_us < self._paused_until_us or self._is_draining() or not self._ledger.is_writable:
            return
        under_way = set(self._under_way)
        choice = await books.errands.run(
            lambda database: choose_needs(books.notebook.survey(database), under_way, books.limit, now_us)
        )
        for need in choice.chosen:
            self._under_way[need.route.model] = asyncio.create_task(self._attempt(need))
        if not self._under_way:
            if choice.unaffordable and not self._has_told_of_budget:
                _tell(
                    f"{choice.unaffordable[0].route} waits for its share of --measure-budget"
                    f" ({used:,} of {books.limit:,} tokens are used, and a part is kept for busy"
                    " models); `usage-gateway shapes` lists every route that waits"
                )
            self._has_told_of_budget = bool(choice.unaffordable)

    async def _attempt(self, need: Need) -> None:
        with self._outlast_failures():
            self._report(await self._prober.attempt(need, self._is_open))
        del self._under_way[need.route.model]
        self._sharing.hurry()
        self._sharing.news.set()

    @contextmanager
    def _outlast_failures(self) -> Iterator[None]:
        try:
            yield
        except LedgerError:
            pass  # sharing has said so, and the need is found again
        except Exception:
            # Without a pause, a fault of ours would be repeated until the budget is spent.
            self._paused_until_us = self._books.notebook.clock() + LONGEST_PAUSE_US
            logger.exception("measuring failed, and pauses for a quarter of an hour")

    def _is_open(self, need: Need, survey: Survey) -> bool:
        return find_open_need(need, survey, self._books.notebook.clock()) is not None

    def _report(self, attempt: Attempt) -> None:
        self.counts["measurements"] += bool(attempt.results or attempt.findings)
        self.counts["failures"] += attempt.has_failed
        if isinstance(refusal := attempt.stopped_by, KeyRefused) and refusal.status == 401:
            self._pause_for_key(refusal)
            return
        if attempt.findings or any(result.samples for result in attempt.results):
            self._key_refusals = 0
        if attempt.lesson.is_news and attempt.lesson.hold and attempt.lesson.hold.cause == "error":
            # Errors cost no tokens, so nothing else bounds their notices. A refused key gets only one.
            kind = "key" if isinstance(attempt.stopped_by, KeyRefused) else "other"
            self._error_notices[kind] += 1
            if self._error_notices[kind] > ERROR_NOTICES[kind]:
                attempt.lesson = attempt.lesson._replace(is_news=False)
        for notice in describe_attempt(attempt):
            _tell(notice)

    def _pause_for_key(self, refusal: KeyRefused) -> None:
        if not self._key_refusals:
            _tell(f"nothing can be measured until UGW_MEASURE_KEY is mended: {refusal}")
        now_us = self._books.notebook.clock()
        if now_us >= self._paused_until_us:
            self._key_refusals += 1
            self._paused_until_us = now_us + min(compute_wait_us(self._key_refusals), LONGEST_PAUSE_US)


def _tell(notice: str) -> None:
    logger.warning("%s", make_printable(notice))
