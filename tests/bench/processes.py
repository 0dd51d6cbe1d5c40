"""Starts a server on the given cores, and reads what its process tree uses. Linux only."""

import os
import signal
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple

import psutil

from tests.support.peer import run_process, signal_group

IDLE_SHARE = 0.1

# Read on import, before the harness pins itself.
CORES = tuple(sorted(os.sched_getaffinity(0)))


class Layout(NamedTuple):
    title: str
    load_cores: tuple[int, ...]  # for the client and the upstream
    proxy_cores: tuple[int, ...]


ONE_CORE = Layout("One core for each proxy", CORES[:1], CORES[-1:])
ALL_CORES = Layout("All cores, shared with the load", CORES, CORES)


class FailedToStart(Exception):
    pass


class ProcessTree:
    def __init__(self, pid, launched_at):
        self.launched_at = launched_at
        self._root = psutil.Process(pid)

    def cpu_seconds(self):
        # The clock of clock_getcpuclockid(3) counts nanoseconds; /proc counts ticks of 10 ms.
        return sum(time.clock_gettime(~process.pid << 3 | 2) for process in self._members())

    def resident_bytes(self):
        return sum(process.memory_info().rss for process in self._members())

    def wait_until_idle(self, seconds=30):
        """Work left over from one run would take the core from the next contender."""
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            before = self.cpu_seconds()
            time.sleep(0.05)
            if self.cpu_seconds() - before < 0.05 * IDLE_SHARE:
                return

    def _members(self):
        return [self._root, *self._root.children(recursive=True)]


@contextmanager
def launch(command, *, port, cores, folder, env, cwd=None, stop_seconds=0):
    """Gives the tree once `port` accepts. Its output goes to `stdout` and `stderr` in `folder`."""
    pinned = ["taskset", "--cpu-list", ",".join(map(str, cores)), *command]
    launched_at = time.perf_counter()
    starting = run_process(pinned, lambda: _listens_soon(port), folder=folder, env=env, cwd=cwd)
    with ExitStack() as stack:
        try:
            process = stack.enter_context(starting)
        except RuntimeError as error:
            raise FailedToStart(" ".join(str(error).split())[-300:]) from None
        try:
            yield ProcessTree(process.pid, launched_at)
        finally:
            # SIGTERM first, so that a launcher that profiles can write its result.
            signal_group(process, signal.SIGTERM)
            with suppress(subprocess.TimeoutExpired):
                process.wait(stop_seconds)


def _listens_soon(port):
    """Looks more often than `run_process` does, so that a start-up can be timed."""
    for _ in range(500):
        with suppress(OSError), socket.create_connection(("127.0.0.1", port), timeout=1):
            return True
        time.sleep(0.002)
    return False
