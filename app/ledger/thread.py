"""Runs ledger work for the event loop in one thread of its own, so that no request waits for it."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, Concatenate, ParamSpec, TypeVar

from .database import Database, LedgerError

Returned = TypeVar("Returned")
Arguments = ParamSpec("Arguments")


class LedgerThread:
    """A thread with its own connection, which runs calls in order, and connects again after a failure."""

    def __init__(self, connect: Callable[[], Database]) -> None:
        """Start the thread. It calls `connect` for its first call, and again after a LedgerError."""
        self._connect = connect
        self._database: Database | None = None
        self._queue: SimpleQueue[tuple[Callable[[Database], Any], Future[Any]] | None] = SimpleQueue()
        # An executor's thread would hold up the exit while a database is silent.
        threading.Thread(target=self._work, name="ledger", daemon=True).start()

    async def run(
        self,
        call: Callable[Concatenate[Database, Arguments], Returned],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Returned:
        """Run `call(database, *args, **kwargs)` in the thread, and return its result."""
        future: Future[Returned] = Future()
        self._queue.put((lambda database: call(database, *args, **kwargs), future))
        return await asyncio.wrap_future(future)

    def close(self) -> None:
        """Have the thread disconnect and end after the calls that are queued. This does not wait."""
        self._queue.put(None)

    def _work(self) -> None:
        """Run the queued calls until `close`, connecting when there is no connection."""
        for call, future in iter(self._queue.get, None):
            if not future.set_running_or_notify_cancel():
                continue
            try:
                self._database = self._database or self._connect()
                future.set_result(call(self._database))
            except Exception as error:
                if isinstance(error, LedgerError):
                    self._disconnect()
                future.set_exception(error)
        self._disconnect()

    def _disconnect(self) -> None:
        if self._database:
            with suppress(Exception):  # if this thread ended, every later call would wait for ever
                self._database.close()
        self._database = None
