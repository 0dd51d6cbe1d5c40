"""Remembers a bounded number of the last day's requests.

A period may be searched in stretches, each of which starts `LOOK_BACK` early. For them to agree, a turn
and its keys are made from its own record alone, and an older turn is never recalled.
"""

from collections import OrderedDict
from collections.abc import Iterable
from datetime import datetime, timedelta
from enum import Enum, auto

from msgspec import Struct

from ...usage.fingerprints import Fingerprints

LOOK_BACK = timedelta(days=1)
KEYS_KEPT = 300_000  # a request has up to ten, and most add four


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
    def __init__(self) -> None:
        self.shortest_memory = timedelta.max  # the age of the youngest request that had to be forgotten
        self._turns: OrderedDict[int, Turn] = OrderedDict()  # by the keys' hashes, which take less room

    def recall(self, key: object, now: datetime) -> Turn | None:
        turn = self._turns.get(hash(key))
        return turn if turn and now - turn.started_at <= LOOK_BACK else None

    def remember(self, keys: Iterable[object], turn: Turn) -> None:
        turns = self._turns
        for key in map(hash, keys):
            turns[key] = turn
            turns.move_to_end(key)
        while len(turns) > KEYS_KEPT:
            _, oldest = turns.popitem(last=False)
            self.shortest_memory = min(self.shortest_memory, turn.started_at - oldest.started_at)
