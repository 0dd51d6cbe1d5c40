"""Measuring with a real ledger, a simulated upstream in process, and a clock that the test moves."""

import asyncio
from contextlib import closing

import httpx

from tests.support import wire
from tests.support.core import URL
from tests.support.learning import KEY, Watched
from tests.support.ledgers import open_ledger
from tests.support.measuring import build_block, connect, read
from tests.support.responses import record_response
from usage_gateway.config.ledger import LedgerSettings
from usage_gateway.learning.allowance import Books
from usage_gateway.learning.attempt import Prober
from usage_gateway.learning.choosing import choose_needs
from usage_gateway.learning.knowledge import read_clock
from usage_gateway.learning.notebook import Notebook
from usage_gateway.learning.probe_records import ProbeRecorder
from usage_gateway.learning.traffic import TrafficCounter
from usage_gateway.ledger.errands import Errands
from usage_gateway.ledger.schema import from_microseconds
from usage_gateway.ledger.spending import sum_spending
from usage_gateway.proxy.upstream import Upstream
from usage_gateway.shapes.catalog import Catalog
from usage_gateway.shapes.registry import Registry

SECOND, HOUR, DAY = 10**6, 3600 * 10**6, 86_400 * 10**6


class Desk:
    def __init__(self, flag):
        self.flag, self.database = flag, open_ledger(flag, create=True)
        self.now, self.limit, self.on_file, self.records = read_clock(), 2_000_000, [], []
        self.upstream, self.can_write_rows = Watched(), True
        self.notebook = Notebook(URL, lambda: self.on_file, lambda: self.now)

    @property
    def knowledge(self):
        return self.notebook.read_knowledge(self.database)

    @property
    def used(self):
        return sum_spending(self.database, self.now, with_claims=False).total()

    def ask(self, model=wire.MODEL, times=1, words=1200):
        """One request, counted as many. Returns its outcome."""
        self.now += 1
        response = self.upstream.answer(
            "/v1/messages", wire.request(model=model, system=[build_block(words)])
        )
        shapes = [self.knowledge.shapes[key] for key in self.knowledge.catalog.measured]
        pins = {name: value for name, value in response.headers.items() if "litellm" in name}
        at, body = from_microseconds(self.now), asyncio.run(read(response))
        record, counter = (
            record_response(None, shapes, model=model, pins=pins, body=body, at=at),
            TrafficCounter(),
        )
        for _ in range(times):
            counter.take(record)
        self.notebook.routes.add_traffic(self.database, counter.drain())
        return record.outcome

    def choose(self):
        return choose_needs(self.notebook.survey(self.database), (), self.limit, self.now)

    def work(self, after=0):
        """Makes every attempt that is due `after` from now. Returns how many probes that took."""
        self.now += after
        before, self.attempts = len(self.upstream.probes), []
        while chosen := self.choose().chosen:
            self.attempts += asyncio.run(self.attempt(chosen))
            assert len(self.attempts) < 100
        return len(self.upstream.probes) - before

    async def attempt(self, needs):
        async def open_row(_):
            return self.can_write_rows

        async def close_row(record):
            self.records.append(record)

        headers = {"x-api-key": KEY}
        recorder = ProbeRecorder(Upstream(f"{URL}/v1", None, Registry(Catalog(None))), headers)
        with closing(Errands(LedgerSettings(ledger=self.flag).locate_ledger())) as errands:
            books = Books(errands, self.notebook, self.limit, recorder, open_row, close_row)
            async with httpx.AsyncClient(transport=connect(self.upstream)) as client:
                prober = Prober(books, client, headers)
                return await asyncio.gather(*(prober.attempt(need, lambda *_: True) for need in needs))
