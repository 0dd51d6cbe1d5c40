"""Work that is done again and again in the background, and must outlast an unexpected exception."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

logger = logging.getLogger(__name__)


class FaultLog:
    """Logs the exception that ends one round of a loop, so that the next round still runs."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._is_failing = False

    @contextmanager
    def catch(self) -> Iterator[None]:
        """Swallow an exception from the block, and log it unless the last round failed too."""
        try:
            yield
        except Exception:
            if not self._is_failing:  # once, however many rounds fail in a row
                logger.exception("internal error in %s, which keeps trying", self._name)
            self._is_failing = True
        else:
            self._is_failing = False


@contextmanager
def repeat_in_thread(name: str, step: Callable[[], None], pause_seconds: float) -> Iterator[None]:
    """Call `step` in a thread after every pause, until the block ends. Leaving waits for a running step."""

    def repeat() -> None:
        faults = FaultLog(f"the thread {name}")
        while not stopping.wait(pause_seconds):
            with faults.catch():
                step()

    stopping = threading.Event()
    thread = threading.Thread(target=repeat, name=name, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopping.set()
        thread.join()
