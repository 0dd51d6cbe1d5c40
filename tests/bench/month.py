"""Takes the figures of `report` from `ledger_report`, which needs no proxy and no load."""

import os

from . import ledger_report
from .contenders import GATEWAY
from .processes import CORES
from .results import Quantity

MILLION, TEN_MILLION = 1_000_000, 10_000_000
_FIGURES = {
    "seconds": ("time", "s"),
    "peak_mb": ("peak memory", "MB"),
    "slowest_write_ms": ("slowest write", "ms"),
}
REPORT = {
    (rows, case, key): Quantity(
        f"A report over {rows:,} rows, while the ledger is written", f"{case}: {title}", unit
    )
    for rows in (MILLION, TEN_MILLION)
    for case in ledger_report.CASES
    for key, (title, unit) in _FIGURES.items()
}


def measure_report(results, rows):
    """The median of three runs of each case, or one run for a larger ledger."""
    # The writer stands for a gateway, which has a core of its own.
    os.sched_setaffinity(0, CORES)
    for timing in ledger_report.measure(rows, rounds=3 if rows <= MILLION else 1):
        for key in _FIGURES:
            results.add(REPORT[rows, timing["case"], key], GATEWAY, 1, timing[key])
