"""Runs long tasks in this process or in several others, and shows their progress."""

import gc
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator, MutableSequence, Sequence
from concurrent.futures import (
    FIRST_EXCEPTION,
    BrokenExecutor,
    Future,
    ProcessPoolExecutor,
    ThreadPoolExecutor,
    wait,
)
from contextlib import contextmanager
from functools import partial
from typing import Protocol, TypeAlias, TypeVar

from ...config.errors import SetupError
from ..pricing import ShowProgress

MOST_TASKS = 1024
_PROGRESS_SECONDS = 0.2
_OBJECTS_FOR_A_COLLECTION = 20_000  # by default, each page of records would start several

Result = TypeVar("Result")
Task: TypeAlias = Callable[[ShowProgress | None], Result]

_shares: MutableSequence[float]  # in a child: how far each task has got, in memory that its parent reads


class Run(Protocol):
    def __call__(self, tasks: Sequence[Task[Result]], show: ShowProgress | None) -> list[Result]:
        """Return the tasks' results in their order."""


@contextmanager
def run_here() -> Iterator[Run]:
    """Give a function that runs tasks one after another in this process, and shows their joint progress."""

    def run(tasks: Sequence[Task[Result]], show: ShowProgress | None) -> list[Result]:
        def show_part(done: int, share: float) -> None:
            if show:
                show((done + share) / len(tasks))

        return [task(partial(show_part, done)) for done, task in enumerate(tasks)]

    yield run


@contextmanager
def start_processes(count: int) -> Iterator[Run]:
    """Give a function that runs tasks in new processes, which end with this block however it ends."""
    context = multiprocessing.get_context("spawn")  # a fork would share the ledger's connection
    shares = context.RawArray("d", MOST_TASKS)

    def submit(tasks: Sequence[Task[Result]]) -> list[Future[Result]]:
        # Ctrl-C reaches every process of a terminal. The children inherit this mask, and leave it to us.
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        return [pool.submit(_run_task, task, number) for number, task in enumerate(tasks)]

    def run(tasks: Sequence[Task[Result]], show: ShowProgress | None) -> list[Result]:
        """Run the tasks in the pool, show their progress, and return their results or the first error."""
        # A pool hangs if it is interrupted while it starts a process, and only the main thread can be.
        with ThreadPoolExecutor(1) as starter:
            futures = starter.submit(submit, tasks).result()
        while True:
            done, running = wait(futures, _PROGRESS_SECONDS, FIRST_EXCEPTION)
            results = {future: future.result() for future in done}
            if not running:
                return [results[future] for future in futures]
            if show:
                show(sum(shares) / len(tasks))

    with ProcessPoolExecutor(count, context, _prepare_child, (shares,)) as pool:
        try:
            yield run
        except BrokenExecutor:
            advice = "try --processes 1" if count > 1 else "check how much is free"
            raise SetupError(f"a pricing process was killed, perhaps for memory; {advice}") from None
        except BaseException:
            # Another thread may have a pool too. From Python 3.14 on, this is `pool.kill_workers()`.
            for child in [*pool._processes.values()]:
                child.kill()
            raise


def _prepare_child(shares: MutableSequence[float]) -> None:
    """Keep the shared memory for progress, and make this process end when its parent does."""
    global _shares
    _shares = shares
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    """Block until the parent process ends, and then exit. Run this in a thread."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _run_task(task: Task[Result], number: int) -> Result:
    """Run a task in a child, with less garbage collection, and write its progress into slot `number`."""
    gc.freeze()  # the price list is large, and the collector would search it again and again
    gc.set_threshold(_OBJECTS_FOR_A_COLLECTION)
    try:
        return task(partial(_shares.__setitem__, number))
    except SetupError as error:
        raise SetupError(str(error)) from None  # its subclasses can't be unpickled
