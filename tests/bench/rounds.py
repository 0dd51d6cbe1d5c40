"""Runs trials. Contenders take turns within a round, so that a slow minute falls on them all."""

import os
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import ExitStack, contextmanager

import aiohttp

from . import nginx
from .client import measure_request_cpu, measure_start_up
from .contenders import DIRECT, Setup, scratch_folder
from .processes import FailedToStart
from .results import Results
from .traffic import Workload, WrongAnswer
from .upstream import run_upstream
from .wrk import run_wrk

FAILURES = (WrongAnswer, FailedToStart, aiohttp.ClientError, TimeoutError, subprocess.SubprocessError)


class Benchmark:
    def __init__(self, entrants, *, rounds, seconds, run_async):
        self.results = Results()
        self._entrants = entrants
        self._rounds = range(1, rounds + 1)
        self._seconds = seconds
        self._run_async = run_async
        self._began = time.monotonic()

    def run(self, trials):
        """Trials that need the same cores and upstream share their contenders' processes."""
        groups = defaultdict(list)
        for trial in trials:
            needs = trial.workload.api, trial.uses_wrk, trial.is_tls, trial.needs_fresh_process
            groups[trial.layout, needs].append(trial)
        for group in groups.values():
            self._run_group(group)

    def _run_group(self, trials):
        first = trials[0]
        os.sched_setaffinity(0, first.layout.load_cores)  # wrk and the upstream inherit it
        with self._start_upstream(first) as (url, upstream), ExitStack() as stack:
            setup = Setup(url, first.workload.api, first.layout.proxy_cores)
            running = {}
            for entrant in [] if first.needs_fresh_process else self._entrants:
                if any(entrant.takes_part(trial) for trial in trials):
                    with self.step(f"{first.layout.title}, {setup.api.TITLE}: starting {entrant.name}"):
                        running[entrant] = stack.enter_context(self._start(entrant, setup))
                        self._run_async(_warm_up(running[entrant], upstream, setup.api))
            for number in self._rounds:
                for trial in trials:
                    if (number - 1) % trial.stride == 0:
                        self._run_trial(trial, number, running, setup, upstream)

    def _run_trial(self, trial, number, running, setup, upstream):
        figures = {}
        due = [entrant for entrant in self._entrants if entrant.takes_part(trial)]
        seconds = self._seconds * trial.share_of_seconds
        for entrant in _in_turn(due, (number - 1) // trial.stride):
            if not trial.needs_fresh_process and entrant not in running:
                continue  # its failure to start is noted
            label = f"{trial.quantities[0].full_title}: {entrant.name}, round {number}"
            with self.step(label), ExitStack() as stack:
                contender = running.get(entrant) or stack.enter_context(self._start(entrant, setup))
                stack.callback(contender.wait_until_idle)
                contender.skip_log()
                taking = trial.take(contender, upstream, trial.workload, seconds)
                figures[entrant.name] = self._run_async(taking)
        if DIRECT in trial.others:
            direct = figures.pop(DIRECT, None)
            figures = {name: [values[0] - direct[0]] for name, values in figures.items() if direct}
        for entrant in due:
            if entrant.name not in figures:
                self.results.incomplete.update((quantity, entrant.name) for quantity in trial.quantities)
        for name, values in figures.items():
            for quantity, value in zip(trial.quantities, values, strict=False):
                self.results.add(quantity, name, number, value)

    @contextmanager
    def _start_upstream(self, trial):
        api, is_tls = trial.workload.api, trial.is_tls
        if trial.uses_wrk:
            with scratch_folder() as folder, nginx.run_upstream(folder, api, is_tls) as (url, _):
                yield url, None
        else:
            with run_upstream(self._run_async, is_tls) as started:
                yield started

    @contextmanager
    def _start(self, entrant, setup):
        with entrant.start(setup) as contender:
            yield contender
            if entrant.has_ledger:
                with self.step(f"checking the ledger: {entrant.name}"):
                    contender.accounts.check_ledger()

    @contextmanager
    def step(self, label):
        """A wrong answer voids the one figure and is reported. The run goes on."""
        self._say(label)
        try:
            yield
        except FAILURES as error:
            self.results.failures.append(f"{label}: {type(error).__name__}: {error}")
            self._say(f"FAILED {self.results.failures[-1]}")

    def _say(self, words):
        print(f"{time.monotonic() - self._began:5.1f} s  {words}", file=sys.stderr)


async def _warm_up(contender, upstream, api):
    if contender.name == DIRECT:
        return
    await measure_start_up(contender, upstream, Workload(api), 0)
    contender.wait_until_idle()  # a port may accept before every worker has started
    if upstream:
        await measure_request_cpu(contender, upstream, Workload(api), 0, repeats=30)
    else:
        await run_wrk(contender, Workload(api), 16, 1)


def _in_turn(entrants, earlier_runs):
    """Each run of a trial starts with another contender."""
    first = earlier_runs % max(1, len(entrants))
    return entrants[first:] + entrants[:first]
