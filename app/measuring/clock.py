"""The budget's clock. It resists jumps, since a clock set a day ahead would make all spending look old."""

from collections.abc import Callable
from time import monotonic_ns

from ..ledger.spending import SKEW_US
from ..records.clock import read_clock

STEP_DELAY_US = 600_000_000


class SteadyClock:
    """Gives the system's time in microseconds, but follows a large jump only after ten minutes."""

    def __init__(
        self,
        read_wall: Callable[[], int] = read_clock,
        read_monotonic: Callable[[], int] = lambda: monotonic_ns() // 1000,
    ) -> None:
        self._read_wall = read_wall
        self._read_monotonic = read_monotonic
        self._offset_us = read_wall() - read_monotonic()
        self._stepped_us: int | None = None

    def __call__(self) -> int:
        """Return the time in microseconds since 1970. A jump of the clock counts only after STEP_DELAY_US."""
        wall_us = self._read_wall()
        monotonic_us = self._read_monotonic()
        if abs(wall_us - monotonic_us - self._offset_us) > SKEW_US:
            stepped_us = self._stepped_us = self._stepped_us or monotonic_us
            if monotonic_us < stepped_us + STEP_DELAY_US:
                return monotonic_us + self._offset_us
        self._offset_us = wall_us - monotonic_us
        self._stepped_us = None
        return wall_us


read_steady_clock = SteadyClock()
