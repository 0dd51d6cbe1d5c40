"""Finds the request that each one continues, among a bounded number of the latest.

A conversation's requests share a key, a tenant, a session if they have one, and a first message. So a
sub-agent has its own, and compaction starts another. Conversations that open alike differ in later messages.
"""

from collections import OrderedDict
from datetime import datetime, timedelta

from msgspec import Struct

from ...records.record import Record
from ...usage.fingerprints import Fingerprints, digest_response_id

KEYS_KEPT = 300_000  # a request has up to four


class Turn(Struct, frozen=True, gc=False):
    """What is remembered of a request."""

    started_at: datetime
    ttfb_ms: float
    model: str
    deployment: tuple[str | None, str | None]  # with its upstream
    tools: str
    system: str
    length: int  # in messages
    reusable: int  # the tokens of its prompt that a later request could read; 0 if that is not known
    cached: int  # those of them that it left in the cache
    lifetime: timedelta


class Link(Struct, frozen=True, gc=False):
    previous: Turn
    is_confirmed: bool  # whether the later prompt is known to hold the earlier one's last message


class Conversations:
    def __init__(self) -> None:
        self.shortest_memory = timedelta.max  # the age of the youngest request that had to be forgotten
        self._turns: OrderedDict[int, Turn] = OrderedDict()  # by the keys' hashes, which take less room

    def follow(self, record: Record, prints: Fingerprints, turn: Turn) -> Link | None:
        """Takes requests in order of time. None for the first of a conversation."""
        caller = (record.key_hash, record.tenant)
        keys = []
        if prints.first:
            opening, setup = (
                hash((caller, record.session, prints.first)),
                (turn.model, turn.tools, turn.system),
            )
            keys = [opening, hash((opening, prints.last)), hash((opening, prints.last, setup))]
            link = self._find_link(opening, setup, prints)
        else:
            previous = self._turns.get(hash((caller, prints.answered)))
            link = Link(previous, True) if previous else None
        if stored := record.stored_response:
            keys.append(hash((caller, digest_response_id(stored[1]))))
        for key in keys:
            self._turns[key] = turn
            self._turns.move_to_end(key)
        while len(self._turns) > KEYS_KEPT:
            _, oldest = self._turns.popitem(last=False)
            self.shortest_memory = min(self.shortest_memory, turn.started_at - oldest.started_at)
        return link

    def _find_link(self, opening: int, setup: object, prints: Fingerprints) -> Link | None:
        # The same request again; else the one that was answered, since two agents may get the same task.
        for key in (
            (opening, prints.last, setup),
            (opening, prints.answered, setup),
            (opening, prints.answered),
        ):
            if previous := self._turns.get(hash(key)):
                return Link(previous, True)
        # Some clients add context to the last message, and take it out again on the next turn.
        latest = self._turns.get(opening)
        return Link(latest, False) if latest and latest.length < prints.length else None
