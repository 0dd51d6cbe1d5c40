"""Fills and reads ledgers without a gateway. `flag` is a value for --ledger."""

import json

from usage_gateway.config.ledger import LedgerSettings
from usage_gateway.ledger.opening import open_database


def open_ledger(flag, create=False):
    return open_database(LedgerSettings(ledger=str(flag)).locate_ledger(), create=create)


def fill_ledger(flag, records):
    with open_ledger(flag, create=True) as database:
        database.store(records)


def read_ledger(flag):
    """Every record, as a dictionary, oldest first."""
    with open_ledger(flag) as database:
        return [json.loads(line) for (line,) in database.query("SELECT line FROM records ORDER BY id")]
