"""Fills and reads ledgers without a gateway. `flag` is a value for --ledger."""

import json

from usage_gateway.config.ledger import LedgerSettings
from usage_gateway.ledger.inbox import commit_lines
from usage_gateway.ledger.opening import open_records
from usage_gateway.telemetry.log import format_line


def open_ledger(flag, create=False, only_reads=False):
    return open_records(
        LedgerSettings(ledger=str(flag)).locate_ledger(), create=create, only_reads=only_reads
    )


def fill_ledger(flag, records):
    with open_ledger(flag, create=True) as database:
        database.store(records)


def leave_in_inbox(path, *commits):
    """As a gateway does that is killed before it files them."""
    with open_ledger(path, create=True) as database:
        for records in commits:
            commit_lines(database, [*map(format_line, records)])


def read_ledger(flag):
    """Every record, as a dictionary, oldest first."""
    with open_ledger(flag, only_reads=True) as database:
        return [json.loads(line) for (line,) in database.query("SELECT line FROM records ORDER BY id")]
