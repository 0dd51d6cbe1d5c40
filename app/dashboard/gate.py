"""Says whose a key is, and slows down whoever guesses."""

import asyncio
import hmac
import threading
import time
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple
from weakref import WeakValueDictionary

from fastapi import HTTPException

from ..config.dashboard import SHORTEST_KEY
from ..config.fields import hash_key
from ..config.ledger import Location
from ..ledger.days import read_key_hashes
from ..ledger.opening import open_database
from ..ledger.records import START_OF_TIME
from ..reports.period import DAY
from .viewers import OPERATOR, Tokens, Viewer, encode

WRONG_KEY_SECONDS = 0.5  # an address gets two guesses a second
WRONG_KEY_PROXY_SECONDS = 0.05  # and all clients of one proxy get twenty
QUEUE_SECONDS = 10
REST_AFTER_SEARCH = 20  # times as long as it took, so that guesses can't keep the ledger busy


class Address(NamedTuple):
    peer: str  # the other end of the connection
    client: str | None = None  # whom the peer says that it forwards for


class Gate:
    """Checks the keys that people sign in with, and slows down wrong guesses."""

    def __init__(self, operator_key: str, ledger: Location) -> None:
        self.tokens = Tokens(operator_key)
        self._operator_key = encode(operator_key)
        self._callers = _Callers(ledger)
        self._turns: WeakValueDictionary[Address, asyncio.Lock] = WeakValueDictionary()

    async def admit(self, key: str, address: Address, *, allows_api_key: bool = True) -> Viewer | None:
        """Return the viewer whom a key or a team's token belongs to, or None.

        Attempts from one address take turns, and each wrong one delays the next. A long wait raises a 429.
        """
        check = partial(self._identify, key, allows_api_key)
        if address.client:  # anyone can claim to be a proxy, so all of its clients are slowed a little too
            check = partial(self._take_turn, Address(address.peer, None), WRONG_KEY_PROXY_SECONDS, check)
        return await self._take_turn(address, WRONG_KEY_SECONDS, check)

    async def _take_turn(
        self, address: Address, penalty_seconds: float, check: Callable[[], Awaitable[Viewer | None]]
    ) -> Viewer | None:
        """Check a key once the address's earlier ones are done. A wrong one holds up those after it."""
        turn = self._turns.setdefault(address, asyncio.Lock())
        try:
            await asyncio.wait_for(turn.acquire(), QUEUE_SECONDS)
        except TimeoutError:
            message = "Too many wrong keys came from your address. Try again in a minute."
            raise HTTPException(429, message, {"Retry-After": "60"}) from None
        viewer = None
        try:
            viewer = await check()
            return viewer
        finally:
            if not viewer:  # also if the ledger can't be read, since that answer rules a guess out too
                await asyncio.sleep(penalty_seconds)
            turn.release()

    async def _identify(self, key: str, allows_api_key: bool) -> Viewer | None:
        """Return the viewer for the operator's key, a team's token or an API key in the ledger, or None."""
        if hmac.compare_digest(encode(key), self._operator_key):
            return OPERATOR
        if team := self.tokens.read_link(key):
            return team
        # Many people send a placeholder such as "none" to an upstream that needs no key.
        if allows_api_key and len(key) >= SHORTEST_KEY:
            key_hash = hash_key(encode(key))
            if key_hash in self._callers.known or await asyncio.to_thread(self._callers.search, key_hash):
                return Viewer(key_hash=key_hash)
        return None


class _Callers:
    """The hashes of the keys that the ledger has. It has no index of them, so a search reads many rows."""

    def __init__(self, ledger: Location) -> None:
        self.known: set[str] = set()
        self._ledger = ledger
        self._next_search = {True: 0.0, False: 0.0}  # of the recent days, and of all
        self._lock = threading.Lock()

    def search(self, key_hash: str) -> bool:
        """Return whether the ledger has this key hash, reading the recent days first and then all days.

        Every hash that is read is remembered. A read is skipped if the same one was made too recently.
        """
        with self._lock:
            for is_recent in (True, False):
                began = time.monotonic()
                if key_hash not in self.known and began > self._next_search[is_recent]:
                    start = datetime.now(UTC) - DAY if is_recent else START_OF_TIME
                    with open_database(self._ledger, "read") as database:
                        self.known |= read_key_hashes(database, start)
                    self._next_search[is_recent] = began + REST_AFTER_SEARCH * (time.monotonic() - began)
            return key_hash in self.known
