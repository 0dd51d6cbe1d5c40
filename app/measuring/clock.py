"""The clock of the budget. One that is set a day ahead by mistake would make all spending look old."""

from collections.abc import Callable
from time import monotonic_ns

from ..ledger.spending import SKEW_US
from ..records.clock import read_clock

STEP_PATIENCE_US = 600_000_000


class SteadyClock:
    """The system's time, but it follows a large step only once that has lasted ten minutes."""

    def __init__(
        self,
        read_wall: Callable[[], int] = read_clock,
        read_monotonic: Callable[[], int] = lambda: monotonic_ns() // 1000,
    ) -> None:
        self._read_wall, self._read_monotonic = read_wall, read_monotonic
        self._offset_us = read_wall() - read_monotonic()
        self._stepped_us: int | None = None

    def __call__(self) -> int:
        wall_us, monotonic_us = self._read_wall(), self._read_monotonic()
        if abs(wall_us - monotonic_us - self._offset_us) > SKEW_US:
            stepped_us = self._stepped_us = self._stepped_us or monotonic_us
            if monotonic_us < stepped_us + STEP_PATIENCE_US:
                return monotonic_us + self._offset_us
        self._offset_us, self._stepped_us = wall_us - monotonic_us, None
        return wall_us


read_steady_clock = SteadyClock()
