"""Times each command that reads a whole ledger, with its start-up, and checks what it answers.

    python -m tests.bench.ledger_report
    python -m tests.bench.ledger_report --rows 10000000 --reports-only

Memory is the most that a command's processes held together, so the libraries that they share count in each.
Except during a migration, another connection writes to the same ledger, as a gateway would.
"""

import argparse
import csv
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections import defaultdict
from contextlib import contextmanager, nullcontext, suppress
from decimal import Decimal
from functools import partial
from pathlib import Path

import psutil

from tests.support.ledgers import open_ledger
from tests.support.postgres import run_postgres
from tests.support.process import COMMAND, clean_environment
from tests.support.records import build_record
from tests.support.releases import make_script
from usage_gateway.ledger.migrations import VERSION
from usage_gateway.ledger.records import store_records
from usage_gateway.ledger.rows import format_moment
from usage_gateway.ledger.sqlite import SqliteDatabase

from . import ledger_data
from .ledger_data import LENGTH, MONTH, START

TENANT, TOP = "team-000", 20
BY_REQUEST = ["--by", "request", "--format", "csv"]
CASES = {"`report`, table": [], "`report --by request`": BY_REQUEST}  # from both kinds of ledger
MORE_CASES = {
    "`report`, html": ["--format", "html"],
    "`report`, json by day and key": ["--by", "day,key", "--format", "json"],
    "`report`, csv by session": ["--by", "session", "--format", "csv"],
    "`report --where`": ["--where", f"tenant={TENANT}", "--format", "json"],
    f"`report --by request --top {TOP}`": ["--by", "request", "--top", str(TOP), "--format", "json"],
}
SAMPLE_SECONDS = 0.05


@contextmanager
def keep_writing(flag):
    """Commits a record every 5 ms, as a gateway would. Gives the seconds that each commit took."""
    waits, stop = [], threading.Event()

    def write():
        with open_ledger(flag, create=True) as database:
            while not stop.wait(0.005):
                record, began = build_record(started_at=START + 2 * LENGTH), time.perf_counter()
                store_records(database, [record])
                waits.append(time.perf_counter() - began)

    writer = threading.Thread(target=write)
    writer.start()
    try:
        yield waits
    finally:
        stop.set()
        writer.join()


# Linux gives a new process its parent's peak memory, so a small parent starts the command and reports on it.
LAUNCHER = """
import resource, subprocess, sys, time
began = time.perf_counter()
subprocess.run(sys.argv[2:], stdout=open(sys.argv[1], "w"), check=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print([time.perf_counter() - began, used.ru_utime + used.ru_stime, used.ru_maxrss])
"""


def count_busy_seconds():
    times = psutil.cpu_times()
    return times.user + times.nice + times.system


def watch_memory(launcher):
    """Waits for the launcher, and returns the most bytes that the processes below it held at one time."""
    peak = 0
    while launcher.poll() is None:
        with suppress(psutil.NoSuchProcess):
            peak = max(peak, sum(one.memory_info().rss for one in launcher.children(recursive=True)))
        time.sleep(SAMPLE_SECONDS)
    return peak


def time_command(ledger, *arguments, beside_writer=True, program=COMMAND, read=lambda file: file.read()):
    """Returns a command's figures, and what `read` makes of its output."""
    os.sync()  # or the writer's first checkpoint would wait for all that was generated
    with tempfile.NamedTemporaryFile("r", encoding="utf-8") as output, tempfile.TemporaryFile() as errors:
        command = [sys.executable, "-c", LAUNCHER, output.name, *program, *arguments, f"--ledger={ledger}"]
        busy_before = count_busy_seconds()
        with (
            keep_writing(ledger) if beside_writer else nullcontext([0]) as waits,
            psutil.Popen(command, env=clean_environment(), stdout=subprocess.PIPE, stderr=errors) as launcher,
        ):
            summed_bytes = watch_memory(launcher)
            figures = launcher.stdout.read()
        errors.seek(0)
        assert launcher.returncode == 0, errors.read().decode()
        seconds, cpu_seconds, largest_kib = json.loads(figures)
        return {
            "seconds": round(seconds, 2),
            "cpu_seconds": round(cpu_seconds, 2),
            # The time means little if other programs took much.
            "other_cpu_seconds": round(count_busy_seconds() - busy_before - cpu_seconds, 2),
            "peak_mb": round(max(summed_bytes, largest_kib * 1024) / 1e6),  # a sample can miss a short peak
            "slowest_write_ms": round(max(waits) * 1000, 1),
        }, read(output)


def add_up_column(name, file):
    return sum(int(row[name]) for row in csv.DictReader(file))


def time_report(ledger, flags, truth, program=COMMAND):
    requests, output_tokens = (one[TENANT] if "--where" in flags else one.total() for one in truth)
    arguments = ("report", f"--month={MONTH}", *flags)
    if "csv" in flags:
        timing, total = time_command(ledger, *arguments, read=partial(add_up_column, "output_tokens"))
        assert total == output_tokens
        return timing
    timing, text = time_command(ledger, *arguments, program=program)
    if "json" in flags:
        report = json.loads(text)
        assert (report["total"]["requests"], report["total"]["output_tokens"]) == (requests, output_tokens)
        costs = [Decimal(row["cost"]) for row in report["rows"]]
        if "--top" in flags:
            assert costs == sorted(costs, reverse=True) and report["rows_left_out"] == requests - TOP
        else:
            assert sum(costs) == Decimal(report["total"]["cost"]) > 0
    else:
        assert f"{requests:,}" in text and f"{output_tokens:,}" in text
    return timing


def count_stored(path):
    """The month's rows and their output tokens, in a file of this release's version."""
    with SqliteDatabase(path) as database:
        assert database.read_version() == VERSION
        statement = "SELECT count(*), sum(output_tokens) FROM records WHERE started_at < ?"
        return database.query(statement, [format_moment(START + LENGTH)])


def time_main_reports(ledger, truth, options, suffix=""):
    for case, flags in CASES.items():
        yield case + suffix, time_report(ledger, flags, truth)
    if release := options.beside:
        program = [sys.executable, "-c", make_script(release)]
        yield f"`report` of {release}, table{suffix}", time_report(ledger, [], truth, program)


def time_traffic(folder, count, options):
    ledger = folder / "ledger.db"
    truth = ledger_data.generate_ledger(ledger, count, options.settled)
    yield from time_main_reports(ledger, truth, options)
    if not options.reports_only:
        for case, flags in MORE_CASES.items():
            yield case, time_report(ledger, flags, truth)
        yield from time_upkeep(ledger, folder / "copy.db", count, options.settled)
    ledger.unlink()  # it takes a gigabyte for each million records

    with run_postgres() as server:
        ledger_data.generate_postgres_ledger(url := server.create_database(), count, options.settled)
        yield from time_main_reports(url, truth, options, ", from PostgreSQL")


def time_upkeep(ledger, copy, count, settled):
    stored = count_stored(ledger)
    yield "`ledger backup`", time_command(ledger, "ledger", "backup", str(copy))[0]
    assert count_stored(copy) == stored
    copy.unlink()

    ledger_data.generate_old_ledger(copy, count, settled)
    # Any command that writes will upgrade the ledger first.
    yield "Migration from 0.3.0", time_command(copy, "ledger", "import", os.devnull, beside_writer=False)[0]
    assert count_stored(copy) == stored


def time_conversations(folder, count):
    ledger, bill, conversations = folder / "ledger.db", folder / "bill.json", count // 2
    ledger_data.generate_conversations(ledger, bill, conversations)
    flags = (f"--month={MONTH}", "--format=json")

    timing, text = time_command(ledger, "cache", *flags)
    misses = json.loads(text)["total"]["causes"]["system_changed"]["requests"]
    assert misses == len(range(0, conversations, ledger_data.CONVERSATIONS_FOR_A_CLOCK))
    yield "`cache`", timing

    read = partial(add_up_column, "requests")
    timing, requests = time_command(ledger, "cache", f"--month={MONTH}", *BY_REQUEST, read=read)
    assert requests == 2 * conversations
    yield "`cache --by request`", timing

    timing, text = time_command(ledger, "reconcile", "--seller=anthropic", str(bill), *flags)
    total = json.loads(text)["total"]
    assert Decimal(total["billed"]) == Decimal(total["recorded"]) > 0
    yield "`reconcile`, from files", timing


def time_every_command(count, options):
    with tempfile.TemporaryDirectory() as folder:
        yield from time_traffic(Path(folder), count, options)
    with tempfile.TemporaryDirectory() as folder:
        yield from time_conversations(Path(folder), count)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1000, 1_000_000])
    parser.add_argument("--settled", type=float, default=0, help="the share of Messages to settle")
    parser.add_argument("--reports-only", action="store_true", help="leave out other formats, and upkeep")
    parser.add_argument("--beside", choices=["0.5.0"], help="also time the report of this earlier release")
    options = parser.parse_args()
    cells = defaultdict(list)
    list(time_every_command(100, options))  # the first run after an install compiles the modules
    slowest_write_ms = 0
    for count in options.rows:
        for name, timing in time_every_command(count, options):
            print(f"{count:,} records, {name}: {json.dumps(timing)}", file=sys.stderr)
            cells[name].append("{seconds:.1f} s, {peak_mb} MB".format(**timing))
            slowest_write_ms = max(slowest_write_ms, timing["slowest_write_ms"])
    print("| Command |", *(f"{count:,} records |" for count in options.rows))
    print("|---|" + "---|" * len(options.rows))
    for name, own in cells.items():
        print(f"| {name} | {' | '.join(own)} |")
    print(f"\nThe slowest commit beside them took {slowest_write_ms} ms.")


if __name__ == "__main__":
    main()
