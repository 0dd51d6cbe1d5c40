"""Fills and reads ledgers without a gateway. `flag` is a value for --ledger."""

import json

from usage_gateway.config.ledger import LedgerSettings
from usage_gateway.ledger.opening import open_database
from usage_gateway.ledger.records import read_pages, store_records
from usage_gateway.records.log import format_line


def open_ledger(flag, create=False):
    return open_database(LedgerSettings(ledger=str(flag)).locate_ledger(), "create" if create else "write")


def fill_ledger(flag, records):
    with open_ledger(flag, create=True) as database:
        store_records(database, records)


def read_lines(flag):
    with open_database(LedgerSettings(ledger=str(flag)).locate_ledger(), "read") as database:
        return [format_line(record).decode().rstrip() for page in read_pages(database) for record in page]


def read_ledger(flag):
    """Every record, as a dictionary, oldest first."""
    return sorted(map(json.loads, read_lines(flag)), key=lambda record: record["id"])
