"""Finds a recent request of another conversation that had the same start: tools and a system prompt.

The tools may have another order, and the system prompt a small change. Another model or other settings
make it another job, which has to fill a cache of its own.
"""

from datetime import datetime, timedelta
from heapq import heappop, heappush
from itertools import count

from ...records.record import Record
from ...usage.fingerprints import Fingerprints
from ...usage.sketches import are_similar, list_ends
from .turns import Link, RecentTurns, Relation, Turn

RECENT = timedelta(hours=1)
SURE_SHARE = 3 / 4  # of a start's tokens; the rest may differ, or be an error of their estimate


class SharedStarts:
    def __init__(self, turns: RecentTurns) -> None:
        self._turns = turns
        self._serials = count()  # they break ties in the heap
        # A cache can be read only once its request's answer has begun, so a turn waits here until then.
        # Otherwise, on a busy key, it would always hide the earlier turn that could have been read.
        self._unanswered: list[tuple[datetime, int, tuple[object, ...], Turn]] = []

    def find(self, record: Record, prints: Fingerprints, turn: Turn) -> Link | None:
        """Return a link to a request of the last hour that had the same start."""
        self._remember_answered(turn.started_at)
        for key in _list_keys(record, prints, turn):
            previous = self._turns.recall(key)
            if not previous or turn.started_at - previous.started_at > RECENT:
                continue
            if _have_same_start(previous, turn, prints):
                return Link(previous, Relation.SHARES_START)
        return None

    def add(self, record: Record, prints: Fingerprints, turn: Turn) -> None:
        """Remember a request's start. Requests must come in order of time."""
        if turn.reusable and (prints.tool_set or prints.system_sketch):
            self._remember_answered(turn.started_at)
            answered_at = min(turn.answered_at, turn.started_at + RECENT)
            keys = _list_keys(record, prints, turn)
            heappush(self._unanswered, (answered_at, next(self._serials), keys, turn))

    def _remember_answered(self, now: datetime) -> None:
        while self._unanswered and self._unanswered[0][0] <= now:
            _, _, keys, turn = heappop(self._unanswered)
            self._turns.remember(keys, turn)


def _list_keys(record: Record, prints: Fingerprints, turn: Turn) -> tuple[object, ...]:
    """Return one key for each end of the system prompt, since a small change leaves one end alone."""
    job = hash((record.key_hash, record.tenant, turn.model, prints.settings, prints.tool_set))
    head, tail = list_ends(prints.system_sketch)
    return (job, head), (job, tail)


def _have_same_start(previous: Turn, turn: Turn, prints: Fingerprints) -> bool:
    """Return whether two requests have the same system prompt, or similar ones of about the same size."""
    before = previous.prints
    if before.system == prints.system:
        return True
    smaller, larger = sorted((previous.start or turn.start, turn.start))
    return smaller >= SURE_SHARE * larger and are_similar(before.system_sketch, prints.system_sketch)
