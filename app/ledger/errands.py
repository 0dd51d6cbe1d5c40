"""Runs ledger work for the event loop in one thread of its own, so that no request waits for it."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, Concatenate, ParamSpec, TypeVar

from ..config.ledger import Location
from .database import Database, LedgerError
from .opening import open_database

Result = TypeVar("Result")
Arguments = ParamSpec("Arguments")


class Errands:
    """Errands run in the order in which they were sent. After a failure, the next one connects again."""

    def __init__(self, location: Location) -> None:
        self._location = location
        self._database: Database | None = None
        self._queue: SimpleQueue[tuple[Callable[[Database], Any], Future[Any]] | None] = SimpleQueue()
        # An executor's thread would hold up the exit while a database is silent.
        threading.Thread(target=self._work, name="errands", daemon=True).start()

    async def run(
        self,
        errand: Callable[Concatenate[Database, Arguments], Result],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Result:
        future: Future[Result] = Future()
        self._queue.put((lambda database: errand(database, *args, **kwargs), future))
        return await asyncio.wrap_future(future)

    def close(self) -> None:
        self._queue.put(None)

    def _work(self) -> None:
        for errand, future in iter(self._queue.get, None):
            if not future.set_running_or_notify_cancel():
                continue
            try:
                self._database = self._database or open_database(self._location)
                future.set_result(errand(self._database))
            except Exception as error:
                if isinstance(error, LedgerError):
                    self._disconnect()
                future.set_exception(error)
        self._disconnect()

    def _disconnect(self) -> None:
        if self._database:
            self._database.close()
        self._database = None
