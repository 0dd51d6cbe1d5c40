"""Reads the operator's files again when they change. A broken one keeps its last good contents."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Generic, TypeVar

from ..config.dashboard import DashboardSettings
from ..config.errors import SetupError
from ..config.tenants import read_tenants
from ..prices.book import PriceBook
from ..prices.price_file import read_prices
from ..reports.budgets import read_budgets
from ..reports.inquiry import choose_price_list
from ..shapes.file import load_shapes

Contents = TypeVar("Contents")

logger = logging.getLogger(__name__)


class WatchedFile(Generic[Contents]):
    """The contents of the files that one flag names. A file that is broken at the start raises SetupError."""

    def __init__(self, paths: Sequence[Path | None], read: Callable[[], Contents]) -> None:
        self._paths = [path for path in paths if path]
        self._read = read
        self._versions = self._list_versions()
        self.contents = read()
        self.problem: str | None = None

    def reload(self) -> bool:
        """Read the files again if they were saved. Return whether that gave new contents."""
        versions = self._list_versions()
        if versions == self._versions:
            return False
        self._versions = versions
        try:
            contents = self._read()
        except SetupError as error:
            self.problem = f"{error}. The last good version of this file is still in use."
            logger.warning("%s", self.problem)
            return False
        self.problem = None
        is_new = contents != self.contents
        self.contents = contents
        return is_new

    def _list_versions(self) -> list[tuple[int, ...]]:
        return [_identify_version(path) for path in self._paths]


class OperatorFiles:
    """The contents of --prices, --shapes, --tenants and --budgets."""

    def __init__(self, settings: DashboardSettings) -> None:
        prices = settings.prices
        shapes = settings.shapes
        budgets = settings.budgets
        price_list = choose_price_list(settings)

        def read_book() -> PriceBook:
            own_prices = read_prices(prices, price_list) if prices else None
            return PriceBook(own_prices, price_list)

        self.book = WatchedFile([prices], read_book)
        self.shapes = WatchedFile([shapes], lambda: load_shapes(shapes) if shapes else [])
        self.owners = WatchedFile(settings.tenants, lambda: read_tenants(settings.tenants, settings.zone))
        self.budgets = WatchedFile([budgets], lambda: read_budgets(budgets) if budgets else None)

    def reload(self) -> bool:
        """Take up the files that were saved. Return whether the line items must be made again."""
        self.budgets.reload()
        return any([self.book.reload(), self.shapes.reload(), self.owners.reload()])

    def list_problems(self) -> list[str]:
        return [one.problem for one in (self.book, self.shapes, self.owners, self.budgets) if one.problem]


def _identify_version(path: Path) -> tuple[int, ...]:
    """Return a file's inode, size and change time, which show when it is saved, or () if it is missing."""
    try:
        status = path.stat()
    except OSError:
        return ()
    return status.st_ino, status.st_size, status.st_ctime_ns
