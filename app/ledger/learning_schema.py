"""The tables in which gateways keep what they learn, and share it.

Each change to them is one statement. So no gateway holds SQLite's write lock while it runs Python.
"""

_TABLES = {
    # A row for each shape that was learnt, checked or withdrawn, also if it comes from a shapes file.
    "shapes": """upstream TEXT, id TEXT, body TEXT, is_learnt INTEGER, is_replaced INTEGER,
        withdrawn_us BIGINT, confirmed_us BIGINT, checked_us BIGINT, revision BIGINT""",
    # Each time that probes bore a shape out. Reports settle earlier records by these.
    "confirmations": "upstream TEXT, shape_id TEXT, at_us BIGINT",
    "words": "upstream TEXT, model TEXT, word TEXT",
    "traffic": """upstream TEXT, id TEXT, route TEXT, kind TEXT, reason TEXT,
        requests BIGINT, weight BIGINT, day BIGINT, first_us BIGINT, last_us BIGINT""",
    "holds": "upstream TEXT, route TEXT, body TEXT",
    "leases": "upstream TEXT, model TEXT, holder TEXT, until_us BIGINT, tier INTEGER, claim BIGINT",
    "spending": "id TEXT, at_us BIGINT, tier INTEGER, tokens BIGINT",
}
_KEYS = {
    "shapes": "upstream, id",
    "confirmations": "upstream, shape_id, at_us",
    "words": "upstream, model, word",
    "traffic": "upstream, id",
    "holds": "upstream, route",
    "leases": "upstream, model",
    "spending": "id",
}


def define_learning_tables() -> list[str]:
    return [
        f"CREATE TABLE {name} ({' '.join(columns.split()).replace(',', ' NOT NULL,')} NOT NULL,"
        f" PRIMARY KEY ({_KEYS[name]}))"
        for name, columns in _TABLES.items()
    ]
