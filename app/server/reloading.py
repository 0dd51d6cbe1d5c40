"""Keeps the shapes in force up to date with the shapes file."""

import asyncio
import logging
import signal
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from ..config.errors import SetupError
from ..config.settings import Settings
from ..shapes.catalog import Catalog
from ..shapes.file import load_shapes
from ..shapes.registry import Registry
from .notices import describe_shapes

POLL_SECONDS = 1

logger = logging.getLogger(__name__)


class ShapesFileWatcher:
    def __init__(self, settings: Settings) -> None:
        """Raises SetupError if the file is bad."""
        self._settings = settings
        self._stamp = self._read_stamp()
        self.registry = Registry(self._load())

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
            # In a thread, since a large file takes seconds.
            catalog = await asyncio.to_thread(self._load)
        except SetupError as error:
            logger.error("reload failed, and the old shapes stay in force: %s", error)
            return
        self.registry.replace(catalog)
        if restores:
            self.registry.restore()
        for notice in ["reloaded the shapes", *describe_shapes(self._settings, catalog)]:
            logger.info("%s", notice)

    def _load(self) -> Catalog:
        path = self._settings.shapes
        return Catalog(self._settings.anthropic_url, load_shapes(path) if path else ())

    def _read_stamp(self) -> tuple[int, ...] | None:
        """It follows links, so it also changes when Kubernetes swaps a ConfigMap's folder."""
        if not self._settings.shapes:
            return None
        try:
            status = self._settings.shapes.stat()
        except OSError:
            return None
        return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
