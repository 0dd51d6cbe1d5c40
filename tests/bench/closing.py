"""Times `close` and `report --compare` beside a plain `report` that prices the same two months once.

    python -m tests.bench.closing

The traffic is that of `ledger_data`, spread over two months, with the fingerprints of conversations.
"""

import argparse
import csv
import json
import sys
import tempfile
from collections import Counter
from datetime import UTC, datetime
from decimal import Decimal
from itertools import groupby
from operator import attrgetter
from pathlib import Path

from msgspec import structs

from tests.support.ledgers import open_ledger
from usage_gateway.ledger.records import store_records
from usage_gateway.records.clock import to_microseconds
from usage_gateway.usage.fingerprints import Fingerprints

from .ledger_data import LENGTH, MONTH, START, invent_records, split_into_batches
from .ledger_report import time_command

FIRST_START = datetime(2026, 11, 1, tzinfo=UTC)
STRETCH = (START + LENGTH - FIRST_START) / LENGTH
CENT = Decimal("0.01")


def invent_two_months(count):
    for session, records in groupby(invent_records(count, settled=0), attrgetter("session")):
        prints = Fingerprints("tools", "rules", session[-8:], "", "", 1, "b", "")
        for turn, record in enumerate(records):
            prints = structs.replace(
                prints, last=f"{session[-6:]}{turn}", answered=prints.last, length=2 * turn + 1
            )
            moment = FIRST_START + (record.started_at - START) * STRETCH
            record_id = f"{to_microseconds(moment) * 1000:016x}{record.id[16:]}"
            yield structs.replace(
                record, id=record_id, started_at=moment, time=moment, fingerprints=str(prints)
            )


def generate_company(folder, count):
    """Writes a ledger, and files for --tenants and --budgets. Returns each tenant's requests in `MONTH`."""
    requests, tenants = Counter(), {}
    with open_ledger(folder / "ledger.db", create=True) as database:
        for batch in split_into_batches(invent_two_months(count)):
            store_records(database, batch)
            tenants |= {one.key_hash: one.tenant for one in batch}
            requests.update(one.tenant for one in batch if one.started_at >= START)
    keys = (f"{key},{tenant},dev-{key}\n" for key, tenant in tenants.items())
    (folder / "tenants.csv").write_text("".join(["key_hash,tenant,user\n", *keys]))
    (folder / "budgets.csv").write_text("".join(["tenant,budget\n", *(f"{name},100\n" for name in requests)]))
    return requests


def time_closing(folder, count):
    requests = generate_company(folder, count)

    def run(*arguments):
        flags = (f"--tenants={folder}/tenants.csv", "--format=json")
        return time_command(folder / "ledger.db", *arguments, *flags, beside_writer=False, read=json.load)

    timing, both = run("report", f"--since={FIRST_START.date()}", f"--until={MONTH}-31", "--by=tenant")
    assert both["total"]["requests"] == count
    yield "`report` over both months", timing

    timing, compared = run("report", f"--month={MONTH}", "--compare", "--by=tenant")
    cost = Decimal(compared["total"]["cost"])
    assert cost + Decimal(compared["total"]["previous_cost"]) == Decimal(both["total"]["cost"])
    yield "`report --compare`", timing

    papers = folder / "papers"
    timing, closed = run("close", str(papers), f"--month={MONTH}", f"--budgets={folder}/budgets.csv")
    assert closed["total"]["requests"] == requests.total()
    with (papers / "chargeback.csv").open() as file:
        assert abs(sum(Decimal(row["amount"]) for row in csv.DictReader(file)) - cost) <= CENT / 2
    assert len([*papers.glob("tenant-*.html")]) == len(requests)
    yield f"`close`, {len(requests)} tenants", timing


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000, help="in both months together")
    rows = parser.parse_args().rows
    with tempfile.TemporaryDirectory() as folder:
        list(time_closing(Path(folder), 100))  # the first run after an install compiles the modules
    with tempfile.TemporaryDirectory() as folder:
        timings = dict(time_closing(Path(folder), rows))
    print(json.dumps(timings, indent=2), file=sys.stderr)
    print(f"| Command, {rows:,} records | Time | CPU time | Memory |\n|---|---|---|---|")
    for name, timing in timings.items():
        print(f"| {name} |", "{seconds:.1f} s | {cpu_seconds:.1f} s | {peak_mb} MB |".format(**timing))


if __name__ == "__main__":
    main()
