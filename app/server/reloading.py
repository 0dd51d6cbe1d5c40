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
from ..learning.knowledge import Knowledge
from ..ledger.learnt import Learnt
from ..shapes.file import load_shapes
from ..shapes.model import Shape
from ..shapes.registry import Registry
from .notices import describe_shapes

POLL_SECONDS = 1
MANY_OBJECTS = 50_000  # about 2,000 shapes

Built = TypeVar("Built")

logger = logging.getLogger(__name__)


class ShapesInForce:
    def __init__(self, settings: Settings) -> None:
        """Raises SetupError if the file is bad."""
        self._settings = settings
        self._stamp = self._read_stamp()
        self.knowledge = Knowledge(settings.anthropic_url, self._load(), Learnt())
        self.registry = Registry(self.knowledge.catalog)
        self.restorations = 0  # how often SIGHUP has ended the withdrawals
        self._changing = asyncio.Lock()

    async def take_learnt(self, learnt: Learnt) -> None:
        async with self._changing:
            await self._replace(self.knowledge.on_file, learnt)

    @asynccontextmanager
    async def run(self) -> AsyncIterator[None]:
        hangup = asyncio.Event()
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, hangup.set)
        task = asyncio.create_task(self._watch(hangup))
        try:
            yield
        finally:
            task.cancel()

    async def _watch(self, hangup: asyncio.Event) -> None:
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(hangup.wait(), POLL_SECONDS if self._settings.shapes else None)
            is_asked = hangup.is_set()
            hangup.clear()
            if (stamp := self._read_stamp()) != self._stamp or is_asked:
                self._stamp = stamp
                await self._reload(restores=is_asked)

    async def _reload(self, *, restores: bool) -> None:
        try:
            on_file = await _build_aside(self._load)
        except SetupError as error:
            logger.error("reload failed, and the old shapes stay in force: %s", error)
            return
        async with self._changing:
            await self._replace(on_file, self.knowledge.learnt)
            if restores:
                self.registry.restore()
                self.restorations += 1
        for notice in ["reloaded the shapes", *describe_shapes(self._settings, self.registry.catalog)]:
            logger.info("%s", notice)

    async def _replace(self, on_file: Sequence[Shape], learnt: Learnt) -> None:
        self.knowledge = await _build_aside(lambda: Knowledge(self._settings.anthropic_url, on_file, learnt))
        self.registry.replace(self.knowledge.catalog)
        for shape_id, standing in learnt.standings.items():
            if standing.withdrawn_us:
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
