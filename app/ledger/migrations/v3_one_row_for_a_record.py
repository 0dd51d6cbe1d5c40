"""One row for each record, and measuring in dollars. The next migration moves the records.

Gateways of earlier releases may still be connected to PostgreSQL. From here on each of their statements about
records, shapes or leases fails, so their rows wait in their spools and their shapes stay as they are.
"""

from ..database import Database
from .old_shape_ids import rename_stored_shapes
from .progress import Progress

STATEMENTS = """
ALTER TABLE records RENAME TO old_records;
DROP TABLE IF EXISTS requests;

CREATE TABLE records (
    id {sorted_text} NOT NULL, started_at {sorted_text} NOT NULL, time TEXT NOT NULL,
    method TEXT NOT NULL, path TEXT NOT NULL, endpoint TEXT NOT NULL,
    outcome TEXT NOT NULL, certainty TEXT NOT NULL, caveat TEXT, reason TEXT, shape_id TEXT,
    upstream TEXT, model TEXT, served_model TEXT, mode TEXT, thinking BOOLEAN, status INTEGER,
    duration_ms DOUBLE PRECISION, ttfb_ms DOUBLE PRECISION, request_id TEXT, response_id TEXT,
    deployment TEXT, litellm_version TEXT, key_hash TEXT, tenant TEXT, session TEXT,
    complete BOOLEAN NOT NULL, stop_reason TEXT, is_fetch BOOLEAN NOT NULL,
    double_counted_tokens BIGINT NOT NULL, stated_cost DOUBLE PRECISION,
    input_tokens BIGINT, cache_creation_input_tokens BIGINT, cache_read_input_tokens BIGINT,
    output_tokens BIGINT, revision BIGINT NOT NULL, details TEXT NOT NULL,
    CONSTRAINT records_in_order PRIMARY KEY (started_at, id)
);
CREATE INDEX stored_responses ON records (response_id)
    WHERE response_id IS NOT NULL AND endpoint IN ('/v1/responses', 'other');

ALTER TABLE shapes RENAME COLUMN revision TO changes;

ALTER TABLE traffic DROP COLUMN weight;
ALTER TABLE traffic DROP COLUMN day;
ALTER TABLE traffic ADD COLUMN charged_model TEXT NOT NULL DEFAULT 'null';
ALTER TABLE traffic ADD COLUMN input_tokens BIGINT NOT NULL DEFAULT 0;
ALTER TABLE traffic ADD COLUMN cache_creation_input_tokens BIGINT NOT NULL DEFAULT 0;
ALTER TABLE traffic ADD COLUMN cache_read_input_tokens BIGINT NOT NULL DEFAULT 0;
ALTER TABLE traffic ADD COLUMN output_tokens BIGINT NOT NULL DEFAULT 0;
ALTER TABLE traffic ADD COLUMN stated TEXT NOT NULL DEFAULT 'null';

DROP TABLE leases;
CREATE TABLE leases (
    upstream TEXT NOT NULL, model TEXT NOT NULL, holder TEXT NOT NULL, until_us BIGINT NOT NULL,
    is_early INTEGER NOT NULL, tokens BIGINT NOT NULL, microdollars BIGINT NOT NULL,
    PRIMARY KEY (upstream, model)
);

-- The last day's probes had no price, so they count at that of an unknown model.
ALTER TABLE spending DROP COLUMN tier;
ALTER TABLE spending ADD COLUMN is_early INTEGER NOT NULL DEFAULT 0;
ALTER TABLE spending ADD COLUMN microdollars BIGINT NOT NULL DEFAULT 0;
UPDATE spending SET microdollars = 5 * tokens
"""


def apply(database: Database, _: Progress) -> bool:
    """Create the new table `records`, convert measuring's tables, and return True for "done"."""
    for statement in STATEMENTS.format(sorted_text=database.SORTED_TEXT_TYPE).split(";"):
        database.query(statement)
    rename_stored_shapes(database)
    return True
