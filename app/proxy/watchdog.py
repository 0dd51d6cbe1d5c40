"""Cancels a request when the side that it waits for stays quiet for too long.

Requests only note whom they wait for, and one timer looks at them all: a timer for each costs too much.
"""

import asyncio
from enum import Enum, auto

from .failures import Failure

STALLED_UPLOAD_SECONDS = 600  # or less with --read-timeout; a stalled upload holds memory
LONGEST_ROUND_SECONDS = 1


class Awaited(Enum):
    """What a request is waiting for, which decides its timeout."""

    UPLOAD = auto()
    UPSTREAM = auto()
    CLIENT = auto()  # a slow client meets back-pressure, and the kernel drops one that has stopped
    NOBODY = auto()  # a WebSocket may be idle for as long as its peers like


class Watchdog:
    """The timeout state of one request. `tripped` is the failure with which it timed out."""

    __slots__ = ("awaited", "quiet_rounds", "task", "tripped")

    def __init__(self) -> None:
        self.awaited = Awaited.UPLOAD
        self.quiet_rounds = 0
        self.tripped: Failure | None = None
        self.task = asyncio.current_task()

    def wait_for(self, awaited: Awaited) -> None:
        """Note what the request now waits for, and restart its timeout."""
        self.awaited = awaited
        self.quiet_rounds = 0


class Watchdogs:
    """The watchdogs of all open requests, and the one timer that checks them."""

    def __init__(self, read_timeout: float) -> None:
        self._round_seconds = min(read_timeout / 4, LONGEST_ROUND_SECONDS)
        self._limits = {
            Awaited.UPLOAD: (min(read_timeout, STALLED_UPLOAD_SECONDS), Failure.CLIENT_STALLED),
            Awaited.UPSTREAM: (read_timeout, Failure.UPSTREAM_SILENT),
        }
        self._running: set[Watchdog] = set()
        self._timer: asyncio.TimerHandle | None = None

    def start(self) -> Watchdog:
        """Start watching the current task, and return its watchdog."""
        watchdog = Watchdog()
        self._running.add(watchdog)
        if not self._timer:
            self._plan_round()
        return watchdog

    def stop(self, watchdog: Watchdog) -> None:
        self._running.discard(watchdog)

    def _plan_round(self) -> None:
        """Schedule the next check of the timeouts."""
        self._timer = asyncio.get_running_loop().call_later(self._round_seconds, self._make_round)

    def _make_round(self) -> None:
        """Cancel each request that has waited for too long, and schedule the next check."""
        for watchdog in self._running:
            limit = self._limits.get(watchdog.awaited)
            if limit and watchdog.task and not watchdog.tripped:
                seconds, failure = limit
                if watchdog.quiet_rounds * self._round_seconds >= seconds:
                    watchdog.tripped = failure
                    watchdog.task.cancel()
                watchdog.quiet_rounds += 1
        self._timer = None
        if self._running:
            self._plan_round()
