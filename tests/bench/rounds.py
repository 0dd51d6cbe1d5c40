"""Runs trials. Contenders take turns within a round, so that a slow minute falls on them all."""

import subprocess
import sys
import time
from collections import defaultdict
from contextlib import ExitStack, contextmanager

import aiohttp

from . import nginx
from .client import measure_request_cpu
from .contenders import DIRECT, GATEWAY, LITELLM, PORTKEY, scratch_folder
from .results import Results
from .traffic import Workload, WrongAnswer
from .upstream import run_upstream
from .wrk import run_wrk

WARM_UP_SECONDS = {PORTKEY: 8}  # node's JIT; the others get 1
SLOW_PEER_STRIDE = 3


class Benchmark:
    def __init__(self, entrants, *, rounds, seconds, run_async):
        self.results = Results()
        self._entrants = entrants
        self._rounds = range(1, rounds + 1)
        self._seconds = seconds
        self._run_async = run_async
        self._began = time.monotonic()

    def run(self, trials):
        """Trials that need the same upstream share their contenders' processes."""
        groups = defaultdict(list)
        for trial in trials:
            groups[trial.uses_wrk, trial.is_tls, trial.needs_fresh_process].append(trial)
        for (uses_wrk, is_tls, needs_fresh_process), group in groups.items():
            with self._start_upstream(uses_wrk, is_tls) as (url, upstream), ExitStack() as stack:
                running = {}
                for entrant in [] if needs_fresh_process else self._entrants:
                    if own := [trial for trial in group if entrant.takes_part(trial)]:
                        running[entrant] = stack.enter_context(self._start(entrant, url))
                        with self.step(f"warm-up: {entrant.name}"):
                            self._run_async(_warm_up(running[entrant], upstream, own))
                for number in self._rounds:
                    for trial in group:
                        self._run_trial(trial, number, running, url, upstream)

    def _run_trial(self, trial, number, running, url, upstream):
        figures = {}
        due = [entrant for entrant in self._entrants if _is_due(entrant, trial, number)]
        seconds = self._seconds * trial.share_of_seconds
        for entrant in _in_turn(due, (number - 1) // trial.stride):
            with ExitStack() as stack:
                contender = running.get(entrant) or stack.enter_context(self._start(entrant, url))
                with self.step(f"{trial.quantities[0].full_title}: {entrant.name}, round {number}"):
                    contender.skip_log()
                    taking = trial.take(contender, upstream, trial.workload, seconds)
                    figures[entrant.name] = self._run_async(taking)
                contender.wait_until_idle()
            if entrant.name not in figures:
                self.results.incomplete.update(trial.quantities)
        if DIRECT in trial.peers:
            direct = figures.pop(DIRECT, None)
            figures = {name: [values[0] - direct[0]] for name, values in figures.items() if direct}
        for name, values in figures.items():
            for quantity, value in zip(trial.quantities, values, strict=False):
                self.results.add(quantity, name, number, value)

    @contextmanager
    def _start_upstream(self, uses_wrk, is_tls):
        if uses_wrk:
            with scratch_folder() as folder, nginx.run_upstream(folder, is_tls) as (url, _):
                yield url, None
        else:
            with run_upstream(self._run_async, is_tls) as started:
                yield started

    @contextmanager
    def _start(self, entrant, upstream_url):
        self._say(f"starting {entrant.name}")
        with entrant.start(upstream_url) as contender:
            yield contender
            if entrant.role == GATEWAY:
                with self.step(f"checking the ledger: {entrant.name}"):
                    contender.accounts.check_ledger()

    @contextmanager
    def step(self, label):
        """A wrong answer voids the one figure and is reported. The run goes on."""
        self._say(label)
        try:
            yield
        except (WrongAnswer, aiohttp.ClientError, TimeoutError, subprocess.SubprocessError) as error:
            self.results.failures.append(f"{label}: {type(error).__name__}: {error}")
            self._say(f"FAILED {self.results.failures[-1]}")

    def _say(self, words):
        print(f"{time.monotonic() - self._began:5.1f} s  {words}", file=sys.stderr)


async def _warm_up(contender, upstream, trials):
    if contender.name == DIRECT:
        return
    if not upstream:
        await run_wrk(contender, Workload(), 16, WARM_UP_SECONDS.get(contender.name, 1))
        return
    for api in dict.fromkeys(trial.workload.api for trial in trials):
        repeats = 1000 if contender.name == PORTKEY else 30
        await measure_request_cpu(contender, upstream, Workload(api), 0, repeats=repeats)


def _is_due(entrant, trial, round_number):
    """The slow peers sit out most rounds, except where a target is set against Portkey."""
    is_slow = entrant.name == LITELLM or (entrant.name == PORTKEY and not trial.uses_wrk)
    stride = SLOW_PEER_STRIDE if is_slow else trial.stride
    return entrant.takes_part(trial) and (round_number - 1) % stride == 0


def _in_turn(entrants, earlier_runs):
    """Each run of a trial starts with another contender."""
    first = earlier_runs % max(1, len(entrants))
    return entrants[first:] + entrants[:first]
