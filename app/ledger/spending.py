"""What probes have cost, and who is measuring which model.

Whoever wants tokens writes that down first, and then reads what everyone has written. Of two replicas that
do so at once, at least one sees the other, so neither needs a lock.
"""

from collections import Counter
from typing import NamedTuple

from .database import Database
from .schema import DAY_US
from .sqlite import SqliteDatabase

LEASE_US = 6_000_000


class Lease(NamedTuple):
    """The sole right to measure a model. It lapses unless it is renewed."""

    upstream: str
    model: str
    holder: str


def take_lease(database: Database, lease: Lease, tier: int, claim: int) -> bool:
    """`claim` is what its holder still expects to spend."""
    now = _format_now(database)
    database.query(f"DELETE FROM leases WHERE until_us < {now}")
    statement = f"INSERT INTO leases VALUES (?, ?, ?, {now} + {LEASE_US}, ?, ?) ON CONFLICT DO NOTHING"
    database.query(statement, [*lease, tier, claim])
    return renew_lease(database, lease, claim)


def renew_lease(database: Database, lease: Lease, claim: int) -> bool:
    own = "WHERE upstream = ? AND model = ? AND holder = ?"
    until = f"{_format_now(database)} + {LEASE_US}"
    database.query(f"UPDATE leases SET until_us = {until}, claim = ? {own}", [claim, *lease])
    return bool(database.query(f"SELECT 1 FROM leases {own}", lease))


def end_lease(database: Database, lease: Lease) -> None:
    database.query("DELETE FROM leases WHERE upstream = ? AND model = ? AND holder = ?", lease)


def list_leased_models(database: Database, upstream: str) -> set[str]:
    statement = f"SELECT model FROM leases WHERE upstream = ? AND until_us >= {_format_now(database)}"
    return {model for (model,) in database.query(statement, [upstream])}


def note_spending(database: Database, probe_id: str, now_us: int, tier: int, tokens: int) -> None:
    """Noting a probe again corrects its tokens."""
    database.query(
        "DELETE FROM spending WHERE id = ? OR at_us < ?", ["" if tokens else probe_id, now_us - DAY_US]
    )
    if tokens:
        database.query(
            "INSERT INTO spending VALUES (?, ?, ?, ?)"
            " ON CONFLICT (id) DO UPDATE SET tokens = excluded.tokens",
            [probe_id, now_us, tier, tokens],
        )


def sum_spending(database: Database, now_us: int, *, with_claims: bool) -> Counter[int]:
    """The tokens of the last 24 hours by tier, for all the upstreams that share the ledger."""
    rows = "SELECT tier, tokens FROM spending WHERE at_us >= ?"
    if with_claims:
        rows += f" UNION ALL SELECT tier, claim FROM leases WHERE until_us >= {_format_now(database)}"
    statement = f"SELECT tier, sum(tokens) FROM ({rows}) spent GROUP BY tier"
    return Counter(dict(database.query(statement, [now_us - DAY_US])))


def _format_now(database: Database) -> str:
    """Leases go by the database's clock, since those of two replicas may be seconds apart."""
    if isinstance(database, SqliteDatabase):
        return f"CAST((julianday('now') - 2440587.5) * {DAY_US} AS INTEGER)"
    return "CAST(extract(epoch FROM clock_timestamp()) * 1000000 AS BIGINT)"
