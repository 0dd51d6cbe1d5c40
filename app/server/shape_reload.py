"""Keeps the shapes in force up to date with the shapes file, and with what the ledger has learnt."""

import asyncio
import gc
import logging
import signal
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from typing import TypeVar

from ..config.errors import SetupError
from ..config.settings import Settings
from ..records.repeating import FaultLog
from ..shapes.file import load_shapes
from ..shapes.known import KnownShapes, StoredShapes
from ..shapes.model import Shape
from ..shapes.registry import Registry
from .notices import describe_shapes

POLL_SECONDS = 1
MANY_OBJECTS = 50_000  # about 2,000 shapes

Built = TypeVar("Built")

logger = logging.getLogger(__name__)


class ShapesInForce:
    """The shapes that this process marks responses with, from the shapes file and from the ledger."""

    def __init__(self, settings: Settings, *, needs_file: bool = True) -> None:
        """Load the shapes file. If it is bad, raise SetupError, or only log that if not `needs_file`."""
        self._settings = settings
        self._stamp = self._read_stamp()
        try:
            on_file = self._load()
        except SetupError as error:
            if needs_file:
                raise
            logger.error("starting without the file's shapes, until it is corrected: %s", error)
            on_file = ()
        self.known = KnownShapes(settings.anthropic_url, on_file, StoredShapes())
        self.registry = Registry(self.known.catalog)
        self.restorations = 0  # how often SIGHUP has ended the withdrawals
        self._changing = asyncio.Lock()

    async def take_learnt(self, stored: StoredShapes) -> None:
        """Put the shapes and withdrawals that were read from the ledger in force."""
        self._withdraw(stored)  # at once, since building a large catalog takes seconds
        async with self._changing:
            await self._replace(self.known.on_file, stored)

    @asynccontextmanager
    async def run(self) -> AsyncIterator[None]:
        """Reload the shapes file whenever it changes or SIGHUP comes, until the block ends."""
        hangup = asyncio.Event()
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGHUP, hangup.set)
        task = asyncio.create_task(self._watch(hangup))
        try:
            yield
        finally:
            task.cancel()
            loop.remove_signal_handler(signal.SIGHUP)
            signal.signal(signal.SIGHUP, signal.SIG_IGN)  # or it would end the process before its last rows

    async def _watch(self, hangup: asyncio.Event) -> None:
        """Poll the shapes file for ever, and reload it after a change or a SIGHUP."""
        faults = FaultLog("reloading the shapes")
        timeout = POLL_SECONDS if self._settings.shapes else None
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(hangup.wait(), timeout)
            is_asked = hangup.is_set()
            hangup.clear()
            stamp = self._read_stamp()
            if stamp != self._stamp or is_asked:
                self._stamp = stamp
                with faults.catch():
                    await self._reload(restores=is_asked)

    async def _reload(self, *, restores: bool) -> None:
        """Read the shapes file again, keeping the old shapes if it is bad. `restores` ends withdrawals."""
        try:
            on_file = await _build_aside(self._load)
        except SetupError as error:
            logger.error("reload failed, and the old shapes stay in force: %s", error)
            return
        async with self._changing:
            await self._replace(on_file, self.known.stored)
            if restores:
                self.registry.restore()
                self.restorations += 1
        for notice in ["reloaded the shapes", *describe_shapes(self._settings, self.registry.catalog)]:
            logger.info("%s", notice)

    async def _replace(self, on_file: Sequence[Shape], stored: StoredShapes) -> None:
        """Build a catalog from the file's and the ledger's shapes, and put it in force."""
        self.known = await _build_aside(lambda: KnownShapes(self._settings.anthropic_url, on_file, stored))
        self.registry.replace(self.known.catalog)
        self._withdraw(stored)

    def _withdraw(self, stored: StoredShapes) -> None:
        """Withdraw each shape that the ledger lists as withdrawn."""
        for shape_id, status in stored.statuses.items():
            if status.withdrawn_us:
                self.registry.withdraw(shape_id)

    def _load(self) -> Sequence[Shape]:
        """Return the shapes in the --shapes file, or none without that flag."""
        return load_shapes(self._settings.shapes) if self._settings.shapes else ()

    def _read_stamp(self) -> tuple[int, ...] | None:
        """Return the shapes file's identity, size and times, to detect a change. None if there is no file.

        It follows links, so it also changes when Kubernetes swaps a ConfigMap's folder.
        """
        if not self._settings.shapes:
            return None
        try:
            status = self._settings.shapes.stat()
        except OSError:
            return None
        return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


async def _build_aside(build: Callable[[], Built]) -> Built:
    """Call `build` in a thread with garbage collection off, and return its result.

    Many shapes take seconds to build, and the collector would stop the event loop while it searched them.
    They have no cycles, so they are freed without it.
    """
    gc.collect(0)  # or the latest garbage would be spared too
    gc.disable()
    try:
        before = gc.get_count()[0]
        built = await asyncio.to_thread(build)
        if gc.get_count()[0] - before > MANY_OBJECTS:
            gc.freeze()
        return built
    finally:
        gc.enable()
