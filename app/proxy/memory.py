"""One budget for all the bodies that are held in memory."""

from ..usage.documents import SIZE_LIMIT

ALWAYS_TAKEN_BYTES = 256 * 1024  # a connection's own buffers hold as much
SMALL_BYTES = 1024 * 1024
LARGE_SHARE = 7 / 8  # the rest is kept for small bodies, so that large ones can't shut them out


class MemoryBudget:
    def __init__(self, size: int) -> None:
        self.size = size
        self.used = 0


class Lease:
    """One body's part of the budget."""

    __slots__ = ("_budget", "_least_size", "_size")

    def __init__(self, budget: MemoryBudget, least_size: int = 0) -> None:
        self._budget = budget
        self._least_size = least_size
        self._size = 0

    def would_fit(self, size: int) -> bool:
        """Return whether this lease could grow to `size` bytes, without reserving them."""
        if size <= ALWAYS_TAKEN_BYTES:
            return True
        budget = self._budget
        others = budget.used - self._size
        limit = budget.size if size <= SMALL_BYTES else budget.size * LARGE_SHARE
        # A body that is larger than the whole budget is taken while no other large one is held.
        return size <= SIZE_LIMIT and (others + size <= limit or (size > limit and others < SMALL_BYTES))

    def resize(self, size: int) -> bool:
        """Reserve `size` bytes in all for this body. Return False, and change nothing, if they don't fit."""
        size = max(size, self._least_size)
        if size > self._size and not self.would_fit(size):
            return False
        self._budget.used += size - self._size
        self._size = size
        return True

    def release(self) -> None:
        self._budget.used -= self._size
        self._size = 0
