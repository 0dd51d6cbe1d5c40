"""Times `cache` on a made-up month of two-turn conversations, in which every tenth has a clock.

python -m tests.bench.cache_report --conversations 100000 1000000
"""

import argparse
import json
import resource
import tempfile
import time
from datetime import timedelta
from itertools import islice
from pathlib import Path

from tests.support.ledgers import open_ledger
from tests.support.process import run_command
from tests.support.records import build_record
from usage_gateway.ledger.records import store_records
from usage_gateway.usage.charges import Charge
from usage_gateway.usage.fingerprints import Fingerprints

from .ledger_report import LENGTH, MONTH, START, TENANTS

MODEL, PREFIX_TOKENS = "claude-opus-4-8", 20_000


def invent_records(conversations):
    for number in range(conversations):
        start = START + (LENGTH - timedelta(minutes=2)) * number / conversations
        first = Fingerprints("tools", "rules", f"{number:08x}", "first1", "", 1, True, False)
        second = first._replace(last="second", answered=first.last, length=3)
        warm = (second, 500, PREFIX_TOKENS)
        missed = (second._replace(system="clock"), 500 + PREFIX_TOKENS, 0)
        for turn, (prints, written, read) in enumerate(
            [(first, PREFIX_TOKENS, 0), warm if number % 10 else missed]
        ):
            yield build_record(
                MODEL,
                start + timedelta(minutes=turn),
                tenant=f"team-{number % TENANTS}",
                key_hash=f"{number % TENANTS:012x}",
                fingerprints=str(prints),
                charges=(Charge(MODEL, 3, written, read, 100),),
            )


def measure(conversations):
    with tempfile.TemporaryDirectory() as folder:
        records, ledger = invent_records(conversations), Path(folder, "ledger.db")
        with open_ledger(ledger, create=True) as database:
            while page := list(islice(records, 5000)):
                store_records(database, page)
        before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic()
        result = run_command("cache", f"--ledger={ledger}", f"--month={MONTH}", "--format=json", timeout=3600)
    seconds, after = time.monotonic() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    misses = json.loads(result.stdout)["total"]["causes"]["system_changed"]["requests"]
    assert misses == len(range(0, conversations, 10))
    cpu = sum(after[:2]) - sum(before[:2])
    print(
        f"{conversations:,} conversations: {seconds:.0f} s, {cpu:.0f} s of CPU, {after.ru_maxrss // 1024} MiB"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--conversations", type=int, nargs="+", default=[1_000_000])
    for size in sorted(parser.parse_args().conversations):  # the peak of memory is that of all runs so far
        measure(size)
