"""Remembers a bounded number of the last day's requests.

A period may be searched in stretches, each of which starts `LOOK_BACK` early. So that the result does not
depend on where a stretch starts, a turn and its keys are made from its own record alone.
"""

from collections import deque
from collections.abc import Iterable
from datetime import datetime, timedelta
from enum import Enum, auto

from msgspec import Struct

from ...records.clock import EPOCH
from ...usage.fingerprints import Fingerprints

LOOK_BACK = timedelta(days=1)
REQUESTS_KEPT = 60_000  # memory holds up to twice as many


class Turn(Struct, frozen=True, gc=False):
    """What is remembered of a request."""

    started_at: datetime
    answered_at: datetime  # when its answer began
    model: str
    deployment: int  # a hash, with its upstream
    provider: str | None
    fingerprints: str  # as text, which takes less room
    reusable: int  # the tokens of its prompt that a later request could read; 0 if that is not known
    cached: int  # those of them that it left in the cache
    start: int  # the tokens of its tools and system prompt; 0 if that is not known
    lifetime: timedelta

    @property
    def prints(self) -> Fingerprints:
        prints = Fingerprints.parse(self.fingerprints)
        assert prints
        return prints


class Relation(Enum):
    """How a prompt stands to an earlier one."""

    CONTINUES = auto()  # it holds all of the earlier one's messages
    MAY_CONTINUE = auto()  # it opens alike, and is longer
    REWRITES = auto()  # it has the same history, with another beginning
    SHARES_START = auto()  # it has only the tools and the system prompt in common


class Link(Struct, frozen=True, gc=False):
    previous: Turn
    relation: Relation


class RecentTurns:
    """Recalls turns of the last day that are among the latest `REQUESTS_KEPT` requests.

    Turns are held in two generations. When the newer one is full or a day old, the older one is dropped.
    Where a generation begins depends on where the search began, so it never decides what is recalled.
    """

    def __init__(self) -> None:
        self.shortest_memory = timedelta.max  # how long every request has been remembered, at least
        # By the keys' hashes, which take less room.
        self._newer: dict[int, Turn] = {}
        self._older: dict[int, Turn] = {}
        self._requests = 0  # in the newer generation
        self._newer_until = EPOCH
        self._start_times: deque[datetime] = deque(maxlen=REQUESTS_KEPT)
        self._forgotten_until = datetime.min

    def advance(self, now: datetime) -> None:
        """Count a request that started at `now`. Call this before anything is recalled for it."""
        if self._requests == REQUESTS_KEPT or now > self._newer_until:
            self._older = self._newer
            self._newer = {}
            self._requests = 0
            self._newer_until = now + LOOK_BACK
        self._requests += 1
        self._forgotten_until = now - LOOK_BACK
        if len(self._start_times) == REQUESTS_KEPT and self._start_times[0] > self._forgotten_until:
            self._forgotten_until = self._start_times[0]
            self.shortest_memory = min(self.shortest_memory, now - self._forgotten_until)
        self._start_times.append(now)

    def recall(self, key: object) -> Turn | None:
        """Return the turn that was last remembered under a key, unless it is too old."""
        digest = hash(key)
        turn = self._newer.get(digest) or self._older.get(digest)
        return turn if turn and turn.started_at > self._forgotten_until else None

    def remember(self, keys: Iterable[object], turn: Turn) -> None:
        for key in keys:
            self._newer[hash(key)] = turn
