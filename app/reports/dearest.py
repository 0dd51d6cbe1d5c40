"""What --top keeps."""

from collections.abc import Callable, Sequence
from decimal import Decimal
from heapq import nsmallest
from math import inf
from typing import TypeVar

from .grouping import RowKey

SPARE_ROWS = 1000  # beyond --top, so that the cheap ones are dropped many at a time

_Row = TypeVar("_Row")


def count_rows_to_hold(by: Sequence[str], top: int | None) -> float:
    """A request's row is whole at once, so a cheap one need not be held to the end."""
    return 2 * top + SPARE_ROWS if top and "request" in by else inf


def keep_dearest(rows: dict[RowKey, _Row], top: int, get_cost: Callable[[_Row], Decimal]) -> list[_Row]:
    """Leaves them in `rows`, dearest first, and returns the others."""
    dearest = nsmallest(top, [(-get_cost(row), key) for key, row in rows.items()])
    kept = {key: rows.pop(key) for _, key in dearest}
    others = [*rows.values()]
    rows.clear()
    rows.update(kept)
    return others
