"""The tables of release 0.2.0, except for `requests`, which only repeated `records` for its reports."""

from ..database import Database
from .progress import Progress

STATEMENTS = """
CREATE TABLE records (id TEXT PRIMARY KEY, revision BIGINT NOT NULL, line TEXT NOT NULL);

-- A row for each shape that was learnt, checked or withdrawn, also if it comes from a shapes file.
CREATE TABLE shapes (
    upstream TEXT NOT NULL, id TEXT NOT NULL, body TEXT NOT NULL, is_learnt INTEGER NOT NULL,
    is_replaced INTEGER NOT NULL, withdrawn_us BIGINT NOT NULL, confirmed_us BIGINT NOT NULL,
    checked_us BIGINT NOT NULL, revision BIGINT NOT NULL, PRIMARY KEY (upstream, id)
);

-- Each time that probes bore a shape out. Reports settle earlier records by these.
CREATE TABLE confirmations (
    upstream TEXT NOT NULL, shape_id TEXT NOT NULL, at_us BIGINT NOT NULL,
    PRIMARY KEY (upstream, shape_id, at_us)
);

-- What the operator has declared of a model's cache.
CREATE TABLE words (
    upstream TEXT NOT NULL, model TEXT NOT NULL, word TEXT NOT NULL, PRIMARY KEY (upstream, model, word)
);

CREATE TABLE traffic (
    upstream TEXT NOT NULL, id TEXT NOT NULL, route TEXT NOT NULL, kind TEXT NOT NULL, reason TEXT NOT NULL,
    requests BIGINT NOT NULL, weight BIGINT NOT NULL, day BIGINT NOT NULL, first_us BIGINT NOT NULL,
    last_us BIGINT NOT NULL, PRIMARY KEY (upstream, id)
);

-- The backoff of each route that could not be measured.
CREATE TABLE holds (
    upstream TEXT NOT NULL, route TEXT NOT NULL, body TEXT NOT NULL, PRIMARY KEY (upstream, route)
);

CREATE TABLE leases (
    upstream TEXT NOT NULL, model TEXT NOT NULL, holder TEXT NOT NULL, until_us BIGINT NOT NULL,
    tier INTEGER NOT NULL, claim BIGINT NOT NULL, PRIMARY KEY (upstream, model)
);

CREATE TABLE spending (
    id TEXT PRIMARY KEY, at_us BIGINT NOT NULL, tier INTEGER NOT NULL, tokens BIGINT NOT NULL
)
"""


def apply(database: Database, _: Progress) -> bool:
    """Create the first tables. Return True, since one call does it all."""
    for statement in STATEMENTS.split(";"):
        database.query(statement)
    return True
