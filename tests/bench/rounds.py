"""Takes the measures. Contenders take turns within a round, so that a slow minute falls on them all."""

import sys
import time
from contextlib import ExitStack, contextmanager

import aiohttp

from . import nginx
from . import results as quantities
from .client import check_one_answer, time_large_request
from .contenders import DIRECT, LITELLM, PORTKEY, Contender, scratch_folder
from .streams import measure_event_cost, measure_stream_memory
from .traffic import WrongAnswer
from .upstream import Upstream
from .wrk import run_wrk

MEASURES = ("throughput", "latency", "memory", "events", "large", "open")
LARGE_REPEATS = dict(zip(quantities.SIZES, (15, 5, 3), strict=True))
WARM_UP_SECONDS = {PORTKEY: 8}  # node's JIT; the others get 1
# wrk doesn't count requests in flight at its end. At LiteLLM's rate they are much of a short run.
RUN_LENGTH_FACTOR = {LITELLM: 3}


class Benchmark:
    def __init__(self, gateways, peers, *, rounds, seconds, run_async):
        """`gateways` and `peers` map names to functions that start a contender before an upstream's URL."""
        self.results = quantities.Results()
        self._gateways = gateways
        self._starters = gateways | peers
        self._rounds = range(1, rounds + 1)
        self._seconds = seconds
        self._run_async = run_async
        self._began = time.monotonic()

    def run(self, measures):
        if measures & {"throughput", "latency", "memory"}:
            with (
                scratch_folder() as folder,
                nginx.run_upstream(folder) as (url, _),
                self._start(url) as field,
            ):
                self._run_small_requests(field, measures)
        upstream = Upstream()
        self._run_async(upstream.start())
        if measures & {"events", "large"}:
            left_out = () if "large" in measures else (PORTKEY,)
            with self._start(upstream.url, left_out) as field:
                if "events" in measures:
                    self._run_events(field, upstream)
                if "large" in measures:
                    self._run_large_requests(field, upstream)
        if "open" in measures:
            self._run_open_streams(upstream)
        upstream.close()

    def _run_small_requests(self, field, measures):
        for contender in field:
            with self._step("warm-up", contender.name):
                self._run_async(check_one_answer(contender))
                run_wrk(contender, 16, WARM_UP_SECONDS.get(contender.name, 1))
        for number in self._rounds:
            if "latency" in measures:
                self._take_latency(field, number)
            if measures & {"throughput", "memory"}:
                self._take_throughput(field, number)

    def _take_latency(self, field, number):
        for contender in _in_turn(field, number):
            with self._step(quantities.LATENCY.title, contender.name, number):
                load = run_wrk(contender, 1, max(1, self._seconds // 2))
                self.results.add(quantities.LATENCY, contender.name, number, load.median_ms)
        for name, added in self._subtract_direct(quantities.LATENCY, number):
            self.results.add(quantities.ADDED_LATENCY, name, number, added)

    def _take_throughput(self, field, number):
        for connections, quantity in quantities.RATE.items():
            for contender in _in_turn(field, number):
                with self._step(quantity.title, contender.name, number):
                    seconds = self._seconds * RUN_LENGTH_FACTOR.get(contender.name, 1)
                    load = run_wrk(contender, connections, seconds)
                    if contender.tree and connections == max(quantities.RATE):
                        megabytes = contender.tree.resident_bytes() / 1e6
                        self.results.add(quantities.MEMORY, contender.name, number, megabytes)
                    self._run_async(check_one_answer(contender))
                    self.results.add(quantity, contender.name, number, load.per_second)

    def _run_events(self, field, upstream):
        # Portkey's Messages streams fail.
        field = [contender for contender in field if contender.name not in (DIRECT, PORTKEY)]
        for number in self._rounds:
            for contender in _in_turn(field, number):
                with self._step(quantities.EVENT_CPU.title, contender.name, number):
                    cost = self._run_async(measure_event_cost(contender, upstream, self._seconds))
                    self.results.add(quantities.EVENT_CPU, contender.name, number, cost.microseconds)
                    self.results.add(quantities.EVENT_RATE, contender.name, number, cost.events_a_second)
                    self.results.add(quantities.EVENT_CORE, contender.name, number, cost.core_share * 100)
                contender.tree.wait_until_idle()

    def _run_large_requests(self, field, upstream):
        for contender in field:
            with self._step("warm-up", contender.name):
                self._run_async(time_large_request(contender, upstream, min(LARGE_REPEATS), 30))
        for number in self._rounds:
            for size, repeats in LARGE_REPEATS.items():
                quantity = quantities.LARGE_TIME[size]
                for contender in _in_turn(field, number):
                    with self._step(quantity.title, contender.name, number):
                        taken = self._run_async(time_large_request(contender, upstream, size, repeats))
                        self.results.add(quantity, contender.name, number, taken)
                    if contender.tree:
                        contender.tree.wait_until_idle()
                for name, added in self._subtract_direct(quantity, number):
                    self.results.add(quantities.LARGE_ADDED[size], name, number, added)
                    self.results.add(quantities.LARGE_PER_MB[size], name, number, added / size * 1e6)

    def _run_open_streams(self, upstream):
        for number in self._rounds:
            for name, start in self._gateways.items():
                with start(upstream.url) as gateway, self._step(quantities.STREAM_MEMORY.title, name, number):
                    size = self._run_async(measure_stream_memory(gateway, upstream, self._seconds))
                    self.results.add(quantities.STREAM_MEMORY, name, number, size / 1000)

    def _subtract_direct(self, quantity, number):
        direct = self.results.by_round(quantity, DIRECT).get(number)
        for name in self._starters:
            through = self.results.by_round(quantity, name).get(number)
            if direct is not None and through is not None:
                yield name, through - direct

    @contextmanager
    def _start(self, upstream_url, left_out=()):
        with ExitStack() as stack:
            field = [Contender(DIRECT, upstream_url)]
            for name, start in self._starters.items():
                if name not in left_out:
                    self._say(f"starting {name}")
                    field.append(stack.enter_context(start(upstream_url)))
            yield field

    @contextmanager
    def _step(self, title, name, number=None):
        """A wrong answer voids the one figure and is reported. The run goes on."""
        label = f"{title}: {name}" + (f", round {number}" if number else "")
        self._say(label)
        try:
            yield
        except (WrongAnswer, aiohttp.ClientError, TimeoutError) as error:
            self.results.failures.append(f"{label}: {type(error).__name__}: {error}")
            self._say(f"FAILED {self.results.failures[-1]}")

    def _say(self, words):
        print(f"{time.monotonic() - self._began:4.0f} s  {words}", file=sys.stderr)


def _in_turn(field, round_number):
    """Each round starts with another contender."""
    first = (round_number - 1) % len(field)
    return field[first:] + field[:first]
