"""What probes have cost, and who is measuring which model.

Whoever wants to spend writes that down first, and then reads what everyone has written. Of two replicas that
do so at once, at least one sees the other, so neither needs a lock.
"""

from dataclasses import dataclass
from typing import NamedTuple

from ..records.clock import DAY_US
from .database import Database

LEASE_US = 6_000_000
SKEW_US = 300_000_000  # the clocks of two replicas are closer than this
KEPT_PROBES = 10_000  # whatever their age, since a clock that is ahead makes all of them look old


@dataclass(frozen=True)
class Amount:
    """Input tokens and money, the two units in which probes are budgeted."""

    tokens: int = 0  # of input
    microdollars: int = 0

    def __add__(self, other: "Amount") -> "Amount":
        return Amount(self.tokens + other.tokens, self.microdollars + other.microdollars)

    def __sub__(self, other: "Amount") -> "Amount":
        """Subtract each unit, stopping at zero."""
        return Amount(max(self.tokens - other.tokens, 0), max(self.microdollars - other.microdollars, 0))

    def __mul__(self, share: float) -> "Amount":
        return Amount(int(self.tokens * share), int(self.microdollars * share))

    def is_within(self, limit: "Amount") -> bool:
        return self.tokens <= limit.tokens and self.microdollars <= limit.microdollars


class Spent(NamedTuple):
    """What probes have cost in all, and how much of that was early measuring."""

    total: Amount = Amount()
    early: Amount = Amount()  # the part for models whose traffic had not yet cost as much as their probes

    def add(self, amount: Amount, is_early: bool) -> "Spent":
        """Return these totals with `amount` added, also to the early part if `is_early`."""
        if is_early:
            return Spent(self.total + amount, self.early + amount)
        return Spent(self.total + amount, self.early)


class ModelLease(NamedTuple):
    """The sole right to measure a model. It lapses unless it is renewed."""

    upstream: str
    model: str
    holder: str


def is_ahead(moment_us: int, now_us: int) -> bool:
    """Return whether the time lies so far in the future that a wrong clock must have stamped it."""
    return moment_us > now_us + SKEW_US


# Leases go by the database's clock, since those of two replicas may be seconds apart.
def take_lease(database: Database, lease: ModelLease, claim: Amount, is_early: bool) -> bool:
    """Take or renew the lease on a model. Return False if another holder has it.

    `claim` is what the holder still expects to spend.
    """
    database.query(f"DELETE FROM leases WHERE NOT {_is_live(database)}")
    database.query(
        f"INSERT INTO leases VALUES (?, ?, ?, {database.NOW_US} + {LEASE_US}, ?, ?, ?)"
        " ON CONFLICT DO NOTHING",
        [*lease, int(is_early), claim.tokens, claim.microdollars],
    )
    return renew_lease(database, lease, claim)


def renew_lease(database: Database, lease: ModelLease, claim: Amount) -> bool:
    """Extend the lease and update what its holder expects to spend. Return False if it has been lost."""
    statement = (
        f"UPDATE leases SET until_us = {database.NOW_US} + {LEASE_US}, tokens = ?, microdollars = ?"
        " WHERE upstream = ? AND model = ? AND holder = ? RETURNING 1"
    )
    return bool(database.query(statement, [claim.tokens, claim.microdollars, *lease]))


def end_lease(database: Database, lease: ModelLease) -> None:
    database.query("DELETE FROM leases WHERE upstream = ? AND model = ? AND holder = ?", lease)


def list_leased_models(database: Database, upstream: str) -> set[str]:
    statement = f"SELECT model FROM leases WHERE upstream = ? AND {_is_live(database)}"
    return {model for (model,) in database.query(statement, [upstream])}


def note_spending(database: Database, probe_id: str, now_us: int, amount: Amount, is_early: bool) -> None:
    """Store what a probe costs. A second call for it corrects the amount, and zero deletes it."""
    if amount == Amount():
        database.query("DELETE FROM spending WHERE id = ?", [probe_id])
    else:
        database.query(
            "INSERT INTO spending (id, at_us, is_early, tokens, microdollars) VALUES (?, ?, ?, ?, ?)"
            " ON CONFLICT (id) DO UPDATE SET tokens = excluded.tokens, microdollars = excluded.microdollars",
            [probe_id, now_us, int(is_early), amount.tokens, amount.microdollars],
        )


def tidy_spending(database: Database, now_us: int) -> None:
    """Delete old probes' spending, and count probes that are dated in the future as spent now."""
    oldest_kept = f"SELECT at_us FROM spending ORDER BY at_us DESC LIMIT 1 OFFSET {KEPT_PROBES}"
    database.query(f"DELETE FROM spending WHERE at_us < ? AND at_us < ({oldest_kept})", [now_us - DAY_US])
    # They are copied and not moved, since it may be this clock that is wrong.
    database.query(
        "INSERT INTO spending (id, at_us, is_early, tokens, microdollars)"
        " SELECT id || '+', ?, is_early, tokens, microdollars FROM spending WHERE at_us > ?"
        " ORDER BY id ON CONFLICT DO NOTHING",
        [now_us, now_us + SKEW_US],
    )


def sum_spending(database: Database, now_us: int, *, with_claims: bool = False) -> Spent:
    """Return what probes cost in the last 24 hours, for all the upstreams that share the ledger.

    `with_claims` adds what the measurements under way still expect to spend.
    """
    rows = "SELECT is_early, tokens, microdollars FROM spending WHERE at_us BETWEEN ? AND ?"
    if with_claims:
        rows += " UNION ALL SELECT is_early, tokens, microdollars FROM leases"
        rows += f" WHERE {_is_live(database)}"
    statement = f"SELECT is_early, sum(tokens), sum(microdollars) FROM ({rows}) spent GROUP BY is_early"
    spent = Spent()
    for is_early, *amount in database.query(statement, [now_us - DAY_US, now_us + SKEW_US]):
        spent = spent.add(Amount(*amount), is_early)
    return spent


def _is_live(database: Database) -> str:
    """Return the SQL condition for a lease that has not expired.

    One that ends too far ahead counts as expired: it was taken while the clock was wrong, and its holder may
    be dead.
    """
    return f"(until_us - {database.NOW_US} BETWEEN 0 AND {2 * LEASE_US})"
