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
    def __init__(self, settings: Settings, *, needs_file: bool = True) -> None:
        """Raises SetupError if the file is bad and needed."""
        self._settings = settings
        self._stamp = self._read_stamp()
        try:
            on_file = self._load()
        except SetupError as error:
            if needs_file:
                raise
            logger.error("starting without the file's shapes, until it is mended: %s", error)
            on_file = ()
        self.known = KnownShapes(settings.anthropic_url, on_file, StoredShapes())
        self.registry = Registry(self.known.catalog)
        self.restorations = 0  # how often SIGHUP has ended the withdrawals
        self._changing = asyncio.Lock()

    async def take_learnt(self, stored: StoredShapes) -> None:
        self._withdraw(stored)  # at once, since building a large catalog takes seconds
        async with self._changing:
            await self._replace(self.known.on_file, stored)

    @asynccontextmanager
    async def run(self) -> AsyncIterator[None]:
        hangup, loop = asyncio.Event(), asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGHUP, hangup.set)
        task = asyncio.create_task(self._watch(hangup))
        try:
            yield
        finally:
            task.cancel()
            loop.remove_signal_handler(signal.SIGHUP)
            signal.signal(signal.SIGHUP, signal.SIG_IGN)  # or it would end the process before its last rows

    async def _watch(self, hangup: asyncio.Event) -> None:
        faults = FaultLog("reloading the shapes")
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(hangup.wait(), POLL_SECONDS if self._settings.shapes else None)
            is_asked = hangup.is_set()
            hangup.clear()
            if (stamp := self._read_stamp()) != self._stamp or is_asked:
                self._stamp = stamp
                with faults.catch():
                    await self._reload(restores=is_asked)

    async def _reload(self, *, restores: bool) -> None:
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
        self.known = await _build_aside(lambda: KnownShapes(self._settings.anthropic_url, on_file, stored))
        self.registry.replace(self.known.catalog)
        self._withdraw(stored)

    def _withdraw(self, stored: StoredShapes) -> None:
        for shape_id, status in stored.statuses.items():
            if status.withdrawn_us:
                self.registry.withdraw(shape_id)

    def _load(self) -> Sequence[Shape]:
        return load_shapes(self._settings.shapes) if self._settings.shapes else ()

    def _read_stamp(self) -> tuple[int, ...] | None:
        """It follows links, so it also changes when Kubernetes swaps a ConfigMap's folder."""
        if not self._settings.shapes:
            return None
        try:
            status = self._settings.shapes.stat()
        except OSError:
            return None
        return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


async def _build_aside(build: Callable[[], Built]) -> Built:
    """In a thread, since many shapes take seconds.

    The collector would stop the event loop for as long as it searches them, so it never gets to see them.
    They have no cycles, and are freed all the same.
    """
    gc.collect(0)  # or the latest garbage would be spared too
    gc.disable()
    try:
        before, built = gc.get_count()[0], await asyncio.to_thread(build)
        if gc.get_count()[0] - before > MANY_OBJECTS:
            gc.freeze()
        return built
    finally:
        gc.enable()
