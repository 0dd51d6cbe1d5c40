"""One timer for each request, which cancels it when the side that it waits for goes quiet."""

import asyncio
import math
from time import monotonic

from .failures import Failure


class Watchdog:
    def __init__(self, read_timeout: float) -> None:
        self.tripped: Failure | None = None
        self._read_timeout = read_timeout
        self._task = asyncio.current_task()
        self.wait_for_request()
        self._timer = asyncio.get_running_loop().call_later(read_timeout, self._check)

    # These run for every chunk, so they move a deadline and leave the timer alone.
    def wait_for_request(self) -> None:
        self._blame, self._deadline = Failure.CLIENT_STALLED, monotonic() + self._read_timeout

    def wait_for_upstream(self) -> None:
        self._blame, self._deadline = Failure.UPSTREAM_SILENT, monotonic() + self._read_timeout

    def wait_for_reader(self) -> None:
        self._deadline = math.inf  # a slow reader meets back-pressure; the kernel drops one that has stopped

    def stop(self) -> None:
        self._timer.cancel()

    def _check(self) -> None:
        remaining = self._deadline - monotonic()
        if remaining > 0:
            # The next wait may be a shorter one.
            self._timer = asyncio.get_running_loop().call_later(
                min(remaining, self._read_timeout), self._check
            )
        elif self._task:
            self.tripped = self._blame
            self._task.cancel()
