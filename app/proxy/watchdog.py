"""Cancels a request when the side that it waits for stays quiet for too long.

Requests only note whom they wait for, and one timer looks at them all: a timer for each costs too much.
"""

import asyncio
from enum import Enum, auto

from .failures import Failure

STALLED_UPLOAD_SECONDS = 600  # or less with --read-timeout; a stalled upload holds memory
LONGEST_ROUND_SECONDS = 1


class Awaited(Enum):
    UPLOAD = auto()
    UPSTREAM = auto()
    CLIENT = auto()  # a slow client meets back-pressure, and the kernel drops one that has stopped
    NOBODY = auto()  # a WebSocket may be idle for as long as its peers like


class Watchdog:
    """For one request."""

    __slots__ = ("awaited", "quiet_rounds", "task", "tripped")

    def __init__(self) -> None:
        self.awaited, self.quiet_rounds = Awaited.UPLOAD, 0
        self.tripped: Failure | None = None
        self.task = asyncio.current_task()

    def wait_for(self, awaited: Awaited) -> None:
        self.awaited, self.quiet_rounds = awaited, 0


class Watchdogs:
    def __init__(self, read_timeout: float) -> None:
        self._round_seconds = min(read_timeout / 4, LONGEST_ROUND_SECONDS)
        self._limits = {
            Awaited.UPLOAD: (min(read_timeout, STALLED_UPLOAD_SECONDS), Failure.CLIENT_STALLED),
            Awaited.UPSTREAM: (read_timeout, Failure.UPSTREAM_SILENT),
        }
        self._running: set[Watchdog] = set()
        self._timer: asyncio.TimerHandle | None = None

    def start(self) -> Watchdog:
        watchdog = Watchdog()
        self._running.add(watchdog)
        if not self._timer:
            self._plan_round()
        return watchdog

    def stop(self, watchdog: Watchdog) -> None:
        self._running.discard(watchdog)

    def _plan_round(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(self._round_seconds, self._make_round)

    def _make_round(self) -> None:
        for watchdog in self._running:
            if (limit := self._limits.get(watchdog.awaited)) and watchdog.task and not watchdog.tripped:
                seconds, failure = limit
                if watchdog.quiet_rounds * self._round_seconds >= seconds:
                    watchdog.tripped = failure
                    watchdog.task.cancel()
                watchdog.quiet_rounds += 1
        self._timer = None
        if self._running:
            self._plan_round()
