"""Stores each route's traffic, and the backoffs of routes that are not measured for now. Both are bounded."""

from collections.abc import Callable, Iterable, Sequence
from hashlib import sha256
from typing import Literal, TypeAlias, TypeVar

from msgspec import DecodeError, Struct, json

from ..records.clock import read_clock
from ..shapes.model import Route
from ..shapes.signatures import Signature
from ..usage.buckets import COUNTS, Buckets
from ..usage.verdicts import Outcome
from .database import Database, Row, format_marks
from .spending import SKEW_US, is_ahead

KEPT_ROWS = 1000  # trimming keeps this many of the busiest rows, and as many of the latest

BackoffCause: TypeAlias = Literal["error", "unmeasurable", "no_effect", "dearer"]
Parsed = TypeVar("Parsed")


class TrafficKind(Struct, frozen=True, array_like=True, gc=False):
    """What some responses on a route have in common."""

    outcome: Outcome
    shape_id: str | None = None  # if they were marked
    signature: Signature | None = None  # if they were not, and came whole
    has_drifted: bool = False


class StatedCost(Struct, frozen=True, array_like=True, gc=False):
    """What a proxy such as LiteLLM said that one request cost, with that request's tokens."""

    tokens: Buckets
    dollars: float


class RouteTraffic(Struct, frozen=True, gc=False):
    """The sum of one route's responses of one kind."""

    route: Route
    kind: TrafficKind
    reason: str  # this and the next two are from the latest response
    charged_model: str | None
    stated: StatedCost | None
    requests: int
    tokens: Buckets
    first_us: int
    last_us: int


class Backoff(Struct, frozen=True):
    """Why a route is not measured again yet."""

    cause: BackoffCause
    why: str
    tries: int
    tried_us: int
    until_us: int
    # The backoff applies only to traffic with one of these identities, and with no other usage keys.
    identities: frozenset[str] = frozenset()
    usage_keys: frozenset[str] = frozenset()
    remedy: str | None = None
    deployments: int = 0  # how many answered the probes


# These are stored as JSON, since a model's name is a caller's text and may hold a NUL.
_AS_JSON = {
    "route": Route,
    "kind": TrafficKind,
    "reason": str,
    "charged_model": str | None,
    "stated": StatedCost | None,
}
_SUMS = ("requests", *COUNTS)
_COLUMNS = ("upstream", "id", *_AS_JSON, *_SUMS, "first_us", "last_us")
_ADD_TRAFFIC = f"""
    INSERT INTO traffic ({", ".join(_COLUMNS)}) VALUES ({format_marks(_COLUMNS)})
    ON CONFLICT (upstream, id) DO UPDATE SET
        reason = excluded.reason, charged_model = excluded.charged_model,
        stated = coalesce(nullif(excluded.stated, 'null'), traffic.stated),
        {", ".join(f"{name} = traffic.{name} + excluded.{name}" for name in _SUMS)},
        last_us = CASE WHEN excluded.last_us > traffic.last_us THEN excluded.last_us ELSE traffic.last_us END
"""
_DECODERS = [json.Decoder(kind).decode for kind in _AS_JSON.values()]


class TrafficTable:
    """Reads and writes one upstream's rows in the tables `traffic` and `holds` (the backoffs)."""

    def __init__(self, upstream: str, clock: Callable[[], int] = read_clock) -> None:
        self._upstream = upstream
        self._clock = clock

    def add_traffic(self, database: Database, traffic: Sequence[RouteTraffic]) -> None:
        """Add these counts to the stored ones, and trim the table if it has grown too large."""
        rows = []
        for one in traffic:
            texts = [_encode(getattr(one, name)) for name in _AS_JSON]
            row_id = sha256((texts[0] + texts[1]).encode()).hexdigest()[:32]
            rows.append(
                (self._upstream, row_id, *texts, one.requests, *one.tokens, one.first_us, one.last_us)
            )
        # Replicas lock the rows in one order, so they can't deadlock.
        database.execute_many(_ADD_TRAFFIC, sorted(rows))
        self._pull_back(database)
        self._trim(database)

    def note_stated(self, database: Database, route: Route, stated: StatedCost) -> None:
        """Store the cost that was stated for a probe, for a route whose own responses may state none."""
        statement = "UPDATE traffic SET stated = ? WHERE upstream = ? AND route = ?"
        database.query(statement, [_encode(stated), self._upstream, _encode(route)])

    def read_traffic(self, database: Database) -> list[RouteTraffic]:
        """Return the upstream's stored traffic, by route and kind. A damaged row is logged and left out."""

        def parse(row: Row) -> RouteTraffic:
            requests, *tokens, first_us, last_us = map(int, row[len(_AS_JSON) :])
            texts = (decode(text) for decode, text in zip(_DECODERS, row, strict=False))
            return RouteTraffic(*texts, requests, Buckets(*tokens), first_us, last_us)  # type: ignore[call-arg]

        columns = [*map(database.AS_BYTES.format, _AS_JSON), *_SUMS, "first_us", "last_us"]
        return self._read(database, "traffic", columns, parse)

    def read_backoffs(self, database: Database) -> dict[Route, Backoff]:
        """Return each route's backoff, except those that a wrong clock dated in the future."""

        def parse(row: Row) -> tuple[Route, Backoff]:
            return json.decode(row[0], type=Route), json.decode(row[1], type=Backoff)

        backoffs = self._read(database, "holds", [*map(database.AS_BYTES.format, ("route", "body"))], parse)
        return {route: one for route, one in backoffs if not is_ahead(one.tried_us, self._clock())}

    def put_backoff(self, database: Database, route: Route, backoff: Backoff) -> None:
        """Store the route's backoff, in place of any earlier one."""
        database.query(
            "INSERT INTO holds VALUES (?, ?, ?)"
            " ON CONFLICT (upstream, route) DO UPDATE SET body = excluded.body",
            [self._upstream, _encode(route), _encode(backoff)],
        )

    def drop_backoffs(self, database: Database, routes: Iterable[Route]) -> None:
        rows = [(self._upstream, _encode(route)) for route in routes]
        database.execute_many("DELETE FROM holds WHERE upstream = ? AND route = ?", rows)

    def _read(
        self, database: Database, table: str, columns: list[str], parse: Callable[[Row], Parsed]
    ) -> list[Parsed]:
        """Return the upstream's rows of a table, parsed. A damaged row is logged and left out."""
        parsed = []
        statement = f"SELECT {', '.join(columns)} FROM {table} WHERE upstream = ?"
        for row in database.query(statement, [self._upstream]):
            try:
                parsed.append(parse(row))
            except (DecodeError, ValueError):
                database.notice_damage(table, f"route {row[0]!r:.80}")
        return parsed

    def _pull_back(self, database: Database) -> None:
        """Reset times in the future to now. `last_us` only grows, so it would otherwise stay wrong."""
        now_us = self._clock()
        database.query(
            "UPDATE traffic SET last_us = ?, first_us = CASE WHEN first_us > ? THEN ? ELSE first_us END"
            " WHERE upstream = ? AND last_us > ?",
            [now_us, now_us, now_us, self._upstream, now_us + SKEW_US],
        )

    def _trim(self, database: Database) -> None:
        """If there are too many rows, keep only the busiest and the latest, and their routes' backoffs."""
        rows = "FROM traffic WHERE upstream = ?"
        upstream = self._upstream
        if database.query(f"SELECT count(*) {rows}", [upstream])[0][0] <= 2 * KEPT_ROWS:
            return
        orders = (f"{' + '.join(COUNTS)} DESC, id", "last_us DESC, id")
        kept = "".join(
            f" AND id NOT IN (SELECT id {rows} ORDER BY {one} LIMIT {KEPT_ROWS})" for one in orders
        )
        database.query(f"DELETE {rows}{kept}", [upstream] * 3)
        database.query(
            f"DELETE FROM holds WHERE upstream = ? AND route NOT IN (SELECT route {rows})", [upstream] * 2
        )


def _encode(value: object) -> str:
    return json.encode(value).decode()
