"""Work that a thread does again and again, beside the event loop."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def repeat_in_thread(name: str, step: Callable[[], None], pause_seconds: float) -> Iterator[None]:
    """Each step comes after a pause. Leaving waits for a step that has begun."""

    def repeat() -> None:
        while not stopping.wait(pause_seconds):
            step()

    stopping = threading.Event()
    thread = threading.Thread(target=repeat, name=name, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopping.set()
        thread.join()
