"""One timer for each request, which cancels it when the side that it waits for goes quiet."""

import asyncio
import math
from time import monotonic

from .failures import Failure

STALLED_UPLOAD_SECONDS = 600  # or less with --read-timeout. A stalled upload holds a part of the memory


class Watchdog:
    def __init__(self, read_timeout: float) -> None:
        self.tripped: Failure | None = None
        self._read_timeout = read_timeout
        self._upload_timeout = min(read_timeout, STALLED_UPLOAD_SECONDS)
        self._task = asyncio.current_task()
        self.wait_for_upload()
        self._timer = asyncio.get_running_loop().call_later(self._upload_timeout, self._check)

    # These run for every chunk, so they move a deadline and leave the timer alone.
    def wait_for_upload(self) -> None:
        self._blame, self._deadline = Failure.CLIENT_STALLED, monotonic() + self._upload_timeout

    def wait_for_upstream(self) -> None:
        self._blame, self._deadline = Failure.UPSTREAM_SILENT, monotonic() + self._read_timeout

    def wait_for_client(self) -> None:
        self._deadline = math.inf  # a slow client meets back-pressure; the kernel drops one that has stopped

    def stop(self) -> None:
        self._timer.cancel()

    def _check(self) -> None:
        remaining = self._deadline - monotonic()
        if remaining > 0:
            # The next wait may be a shorter one.
            self._timer = asyncio.get_running_loop().call_later(
                min(remaining, self._upload_timeout), self._check
            )
        elif self._task:
            self.tripped = self._blame
            self._task.cancel()
