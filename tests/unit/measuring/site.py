"""The measuring loop with a real ledger, a simulated upstream in process, and a clock that the test moves."""

import asyncio
from contextlib import ExitStack, closing

import httpx

from tests.support import wire
from tests.support.core import URL
from tests.support.ledgers import open_ledger
from tests.support.measuring import build_block, connect, read
from tests.support.probed import KEY, Watched
from tests.support.responses import record_response
from usage_gateway.ledger.spending import Amount, sum_spending
from usage_gateway.ledger.thread import LedgerThread
from usage_gateway.measuring.background import MeasuringLoop
from usage_gateway.measuring.ledger_store import LedgerStore, MeasuringTables
from usage_gateway.measuring.measurer import Measurer
from usage_gateway.measuring.probe_records import ProbeRecorder
from usage_gateway.measuring.queue import build_queue
from usage_gateway.measuring.status import list_states
from usage_gateway.measuring.traffic import TrafficCounter
from usage_gateway.proxy.upstream import Upstream
from usage_gateway.records.clock import from_microseconds, read_clock
from usage_gateway.shapes.catalog import Catalog
from usage_gateway.shapes.registry import Registry

SECOND = 10**6
HOUR = 3600 * 10**6
DAY = 86_400 * 10**6
WHOLE = 8  # the probes of one route's measurement


class Site(ExitStack):
    def __init__(self, flag):
        super().__init__()
        self.database = self.enter_context(open_ledger(flag, create=True))
        self.ledger = self.enter_context(closing(LedgerThread(lambda: open_ledger(flag))))
        self.now = read_clock()
        self.tokens = 2_000_000
        self.dollars = 5
        self.on_file = []
        self.records = []
        self.upstream = Watched()
        self.can_write_rows = True
        self.budget_clock = lambda: self.now
        self.tables = MeasuringTables(
            URL, lambda: self.on_file, lambda: self.now, budget_clock=lambda: self.budget_clock()
        )

    @property
    def known(self):
        return self.tables.read_known(self.database)

    @property
    def spent(self):
        return sum_spending(self.database, self.now).total

    @property
    def used(self):
        return self.spent.tokens

    @property
    def limit(self):
        return Amount(self.tokens, int(self.dollars * 10**6))

    def ask(self, model=wire.MODEL, times=1, words=1200, stream=False):
        """One request, counted as many. Returns its outcome."""
        self.now += 1
        response = self.upstream.answer(
            "/v1/messages", wire.request(stream, model=model, system=[build_block(words)])
        )
        shapes = [self.known.shapes[key] for key in self.known.catalog.measured]
        pins = {name: value for name, value in response.headers.items() if "litellm" in name}
        at = from_microseconds(self.now)
        body = asyncio.run(read(response))
        mode = "stream" if stream else "json"
        counter = TrafficCounter()
        record = record_response(None, shapes, mode=mode, model=model, pins=pins, body=body, at=at)
        for _ in range(times):
            counter.take(record)
        self.tables.traffic.add_traffic(self.database, counter.drain())
        return record.outcome

    def show(self):
        """What `shapes` says of the busiest route."""
        traffic = self.tables.traffic.read_traffic(self.database)
        demand = self.tables.read_demand(self.database)
        return list_states(traffic, self.known, self.read_queue(), demand)[0]

    def read_queue(self):
        return build_queue(self.tables.read_demand(self.database), self.limit)

    def measure(self, *entries):
        """All at once, as replicas would."""

        async def measure():
            measurer = self.build_measurer()
            stores = [LedgerStore(self.ledger, self.tables, entry) for entry in entries]
            return await asyncio.gather(*map(measurer.measure, [entry.claim for entry in entries], stores))

        return asyncio.run(measure())

    def work(self, after=0):
        """Runs the loop `after` from now, until it starts nothing more. Returns how many probes that took."""

        async def work():
            loop = MeasuringLoop(self.build_measurer(), self.tables)
            for _ in range(100):
                await loop.start_round()
                if not loop.under_way:
                    return
                self.rounds.append([*loop.under_way])
                self.measurements += filter(None, await asyncio.gather(*loop.under_way.values()))
            raise AssertionError("it never ends")

        self.now += after
        before = len(self.upstream.probes)
        self.measurements = []
        self.rounds = []
        asyncio.run(work())
        return len(self.upstream.probes) - before

    def build_measurer(self):
        async def open_row(_):
            return self.can_write_rows

        async def close_row(record):
            self.records.append(record)

        upstream = Upstream(f"{URL}/v1", None, Registry(Catalog(None)))
        recorder = ProbeRecorder(upstream, {"x-api-key": KEY}, open_row, close_row)
        client = httpx.AsyncClient(transport=connect(self.upstream))
        return Measurer(client, recorder, self.ledger, self.limit, clock=self.budget_clock)
