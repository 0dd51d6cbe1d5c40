"""The routes that traffic has used, and those that measuring leaves alone for now. Both are bounded."""

from collections.abc import Iterable, Sequence
from hashlib import sha256
from typing import Literal, TypeAlias

from msgspec import Struct, json

from ..shapes.model import Route
from ..shapes.signatures import Signature
from ..usage.verdicts import Outcome
from .database import Database
from .schema import DAY_US

KEPT_ROWS = 1000  # of the busiest, and as many of the latest

HoldCause: TypeAlias = Literal["error", "unmeasurable", "no_effect"]


class Kind(Struct, frozen=True, array_like=True, gc=False):
    """What some responses on a route have in common."""

    outcome: Outcome
    shape_name: str | None = None  # if they were marked
    signature: Signature | None = None  # if they were not, and came whole
    has_drifted: bool = False


class Traffic(Struct, frozen=True, gc=False):
    route: Route
    kind: Kind
    reason: str
    requests: int
    weight: int  # how busy it is; older requests count for less
    first_us: int
    last_us: int


class Hold(Struct, frozen=True):
    """Why a route is not measured again yet."""

    cause: HoldCause
    why: str
    tries: int
    tried_us: int
    until_us: int
    # The signatures that it holds back have one of these identities, and no usage key but these.
    identities: frozenset[str] = frozenset()
    usage_keys: frozenset[str] = frozenset()


def _age_weight(today: str) -> str:
    return f"traffic.weight / CASE WHEN {today} <= traffic.day THEN 1 ELSE 2 * ({today} - traffic.day) END"


_ADD_TRAFFIC = f"""
    INSERT INTO traffic VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (upstream, id) DO UPDATE SET
        reason = excluded.reason, requests = traffic.requests + excluded.requests,
        weight = {_age_weight("excluded.day")} + excluded.weight, day = excluded.day,
        last_us = CASE WHEN excluded.last_us > traffic.last_us THEN excluded.last_us ELSE traffic.last_us END
"""
_decode_route = json.Decoder(Route).decode
_decode_kind = json.Decoder(Kind).decode


class RouteStore:
    """A route is stored as JSON, since a model's name is a caller's text and may hold a NUL."""

    def __init__(self, upstream: str) -> None:
        self._upstream = upstream

    def add_traffic(self, database: Database, traffic: Sequence[Traffic]) -> None:
        rows = []
        for one in traffic:
            route, kind = _encode(one.route), _encode(one.kind)
            names = (sha256((route + kind).encode()).hexdigest()[:32], route, kind, _encode(one.reason))
            counts = (one.requests, one.weight, one.last_us // DAY_US, one.first_us, one.last_us)
            rows.append((self._upstream, *names, *counts))
        # Replicas lock the rows in one order, so they can't deadlock.
        database.execute_many(_ADD_TRAFFIC, sorted(rows))
        self._trim(database, max(one.last_us for one in traffic))

    def read_traffic(self, database: Database, now_us: int) -> list[Traffic]:
        columns = f"route, kind, reason, requests, {_age_weight(str(now_us // DAY_US))}, first_us, last_us"
        rows = database.query(f"SELECT {columns} FROM traffic WHERE upstream = ?", [self._upstream])
        return [
            Traffic(_decode_route(route), _decode_kind(kind), json.decode(reason), *counts)
            for route, kind, reason, *counts in rows
        ]

    def read_holds(self, database: Database) -> dict[Route, Hold]:
        rows = database.query("SELECT route, body FROM holds WHERE upstream = ?", [self._upstream])
        return {_decode_route(route): json.decode(body, type=Hold) for route, body in rows}

    def put_hold(self, database: Database, route: Route, hold: Hold) -> None:
        database.query(
            "INSERT INTO holds VALUES (?, ?, ?)"
            " ON CONFLICT (upstream, route) DO UPDATE SET body = excluded.body",
            [self._upstream, _encode(route), _encode(hold)],
        )

    def drop_holds(self, database: Database, routes: Iterable[Route]) -> None:
        rows = [(self._upstream, _encode(route)) for route in routes]
        database.execute_many("DELETE FROM holds WHERE upstream = ? AND route = ?", rows)

    def _trim(self, database: Database, now_us: int) -> None:
        own, upstream = "FROM traffic WHERE upstream = ?", self._upstream
        if database.query(f"SELECT count(*) {own}", [upstream])[0][0] <= 2 * KEPT_ROWS:
            return
        orders = (f"{_age_weight(str(now_us // DAY_US))} DESC, id", "last_us DESC, id")
        kept = "".join(f" AND id NOT IN (SELECT id {own} ORDER BY {one} LIMIT {KEPT_ROWS})" for one in orders)
        database.query(f"DELETE {own}{kept}", [upstream] * 3)
        database.query(
            f"DELETE FROM holds WHERE upstream = ? AND route NOT IN (SELECT route {own})", [upstream] * 2
        )


def _encode(value: object) -> str:
    return json.encode(value).decode()
