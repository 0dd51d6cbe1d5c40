"""Times the dashboard on N requests in the 31 days up to now, and as many before, and checks what it shows.

    python -m tests.bench.dashboard --rows 1000000
    python -m tests.bench.dashboard --rows 10000000 --keep /var/tmp/ten-million

Its figures must equal those of `report` and `cache` on the same ledger. Memory is the most that its
processes held together, so the libraries that they share count in each.
"""

import argparse
import csv
import json
import os
import re
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from statistics import median, quantiles
from typing import NamedTuple

import httpx
import psutil
from msgspec import structs

from tests.support.ledgers import fill_ledger, open_ledger
from tests.support.peer import run_process
from tests.support.process import COMMAND, clean_environment, find_free_port, run_command
from tests.support.records import build_record
from usage_gateway.ledger.records import store_records
from usage_gateway.ledger.rows import format_moment
from usage_gateway.records.clock import to_microseconds
from usage_gateway.reports.formats.text import format_money
from usage_gateway.usage.fingerprints import Fingerprints

from .ledger_data import LENGTH, START, invent_records, split_into_batches
from .machine import describe_machine

OPERATOR_KEY = "the-benchmarks-operator-key"
TEAM = "team-000"  # the largest, with about a seventh of the requests
LOADS = 5
VIEWERS = 20
POLL_SECONDS = 0.2
TIMEOUT_SECONDS = 3600
# Each page's address, and the figure from `report` or `cache` that it must show.
PAGES = {
    "Overview": ("?", "cost"),
    "Breakdown by user": ("table?by=user&", "cost"),
    "Breakdown by model, compared": ("table?by=model&compare=true&", "cost"),
    "Breakdown by day": ("table?by=day&", "cost"),
    "Breakdown by session": ("table?by=session&", "cost"),
    "Breakdown by request": ("table?by=request&", "cost"),
    "Waste": ("waste?", "lost_cost"),
    "Exactness": ("exactness?", "exact_cost"),
    "Budgets": ("budgets?", None),
    "CSV": ("costs.csv?", None),
    "`/api/report`": ("api/report?", None),
}


def invent_recent_records(count, end):
    """Yield the made-up month, moved so that it ends at `end`, with each session as one conversation."""
    shift = end - (START + LENGTH)
    for session, records in groupby(invent_records(count, settled=0), attrgetter("session")):
        answered = ""
        for turn, record in enumerate(records):
            last = f"{turn:02}{session[:6]}"
            prints = Fingerprints("tools", "rules", session[:8], last, answered, 2 * turn + 1, "b", "")
            answered = last
            moment = record.started_at + shift
            yield structs.replace(
                record,
                id=f"{to_microseconds(moment) * 1000:016x}{record.id[16:]}",
                started_at=moment,
                time=moment,
                fingerprints=str(prints),
            )


def prepare_ledger(folder, count):
    """Make the ledger, or reuse an earlier run's. Return its path and the time at which its month ends."""
    ledger = folder / f"ledger-{count}.db"
    end_file = ledger.with_suffix(".end")  # written last, so that half a ledger is never reused
    if not end_file.exists():
        assert not ledger.exists(), f"an earlier run did not finish {ledger}; delete it"
        end = datetime.now(UTC)
        with open_ledger(ledger, create=True) as database:
            # The earlier month is what pages compare with. It ends on the day before the later one begins.
            for month_end in (end - LENGTH - timedelta(days=1), end):
                for batch in split_into_batches(invent_recent_records(count, month_end)):
                    store_records(database, batch)
        end_file.write_text(end.isoformat())
    end = datetime.fromisoformat(end_file.read_text())
    with open_ledger(ledger) as database:  # an earlier run has added requests
        database.query("DELETE FROM records WHERE started_at >= ?", [format_moment(end)])
    os.sync()  # or the writer's first checkpoint would wait for all that was generated
    return ledger, end


def count_todays_requests(ledger):
    midnight = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    with open_ledger(ledger) as database:
        return database.query(
            "SELECT count(*) FROM records WHERE started_at >= ?", [format_moment(midnight)]
        )[0][0]


def read_json(command, ledger, *flags):
    done = run_command(command, f"--ledger={ledger}", "--format=json", *flags, timeout=TIMEOUT_SECONDS)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


class Viewer(NamedTuple):
    """Someone who loads pages, and what the commands say of the requests that they may see."""

    key: str
    period: str  # as query parameters
    report: dict
    cache_report: dict


def make_viewer(ledger, period, *scope):
    """Return a viewer with the operator's key. A team's key is known only once the dashboard runs."""
    flags = [*(f"--{one}" for one in period.split("&")), *scope]
    return Viewer(
        OPERATOR_KEY, period, read_json("report", ledger, *flags), read_json("cache", ledger, *flags)
    )


class Dashboard:
    def __init__(self, process, client, launched_at, temporary_folder):
        self.launched_at = launched_at
        self._process = psutil.Process(process.pid)
        self._client = client
        self._temporary_folder = temporary_folder

    def get(self, address, key=OPERATOR_KEY):
        return self._client.get(address, headers={"authorization": f"Bearer {key}"})

    def wait_for_report(self, query):
        return self.wait_for(f"api/report?{query}").json()

    def wait_for(self, address):
        """Return the operator's answer, as soon as the dashboard is up and has priced its period."""
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while True:
            assert self._process.status() != psutil.STATUS_ZOMBIE, "the dashboard has stopped"
            assert time.monotonic() < deadline, "the period was never priced"
            with suppress(httpx.ConnectError):
                response = self.get(address)
                if response.is_success:
                    return response
                assert "still being priced" in response.text, response.text
            time.sleep(POLL_SECONDS)

    def count_cpu_seconds(self):
        """Return the CPU time of its processes, including those that have ended."""
        times = [one.cpu_times() for one in self._list_processes()]
        return sum(one.user + one.system + one.children_user + one.children_system for one in times)

    def count_temporary_bytes(self):
        return sum(file.stat().st_size for file in self._temporary_folder.rglob("*.parquet"))

    @contextmanager
    def watch_memory(self):
        """Give a list that gains samples of its processes' summed memory, until this block ends."""

        def sample():
            with suppress(psutil.NoSuchProcess):
                samples.append(sum(one.memory_info().rss for one in self._list_processes()))

        samples = []
        with repeat(sample, pause=0.1):
            yield samples

    def _list_processes(self):
        return [self._process, *self._process.children(recursive=True)]


@contextmanager
def repeat(action, pause):
    """Call `action` again and again in another thread, until this block ends."""
    stop = threading.Event()

    def loop():
        while not stop.is_set():
            action()
            stop.wait(pause)

    with ThreadPoolExecutor(1) as pool:
        looping = pool.submit(loop)
        try:
            yield
        finally:
            stop.set()
            looping.result()


@contextmanager
def run_dashboard(ledger):
    port = find_free_port()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "budgets.csv").write_text(f"tenant,budget\n{TEAM},1000\n")
        command = [*COMMAND, "dashboard", f"--ledger={ledger}", f"--port={port}", "--budgets=budgets.csv"]
        env = clean_environment({"UGW_DASHBOARD_KEY": OPERATOR_KEY, "TMPDIR": name})
        with httpx.Client(base_url=f"http://127.0.0.1:{port}/", timeout=300, trust_env=False) as client:
            launched_at = time.perf_counter()
            with run_process(command, lambda: True, folder=folder, env=env) as process:
                yield Dashboard(process, client, launched_at, folder)


def time_page(dashboard, viewer, page):
    """Load a page, check its figures, and return the seconds that it took."""
    address, figure = PAGES[page]
    began = time.perf_counter()
    response = dashboard.get(address + viewer.period, viewer.key)
    seconds = time.perf_counter() - began
    assert response.status_code == 200 and "still being priced" not in response.text, response.text
    total = viewer.report["total"]
    if figure:
        amount = total[figure] if figure in total else viewer.cache_report["total"][figure]
        assert format_money(Decimal(amount)) in response.text, f"{page} lacks its {figure}"
    elif page == "`/api/report`":
        assert (response.json()["total"], response.json()["rows"]) == (total, viewer.report["rows"])
    else:
        assert TEAM in response.text
    return seconds


def format_peak(samples):
    return f"{max(samples) / 1e6:,.0f} MB"


def time_start(dashboard, today_count, operator):
    with dashboard.watch_memory() as memory:
        # The API's answer would also wait for the month so far, which its budgets need.
        today = csv.DictReader(dashboard.wait_for("costs.csv?since=today&by=tenant").text.splitlines())
        assert sum(int(row["requests"]) for row in today) == today_count
        today_seconds = time.perf_counter() - dashboard.launched_at
        compared = dashboard.wait_for_report(f"{operator.period}&compare=true")
        month_seconds = time.perf_counter() - dashboard.launched_at
        assert Decimal(compared["total"]["previous_cost"]) > 0
    yield f"From the start to today's figures ({today_count:,} requests)", f"{today_seconds:.1f} s"
    yield "From the start to both months", f"{month_seconds:.1f} s, {format_peak(memory)}"
    yield "Temporary files", f"{dashboard.count_temporary_bytes() / 1e6:,.0f} MB"


def time_pages(dashboard, operator, team):
    with dashboard.watch_memory() as memory:
        for page in PAGES:
            own = median(time_page(dashboard, operator, page) for _ in range(LOADS))
            teams = median(time_page(dashboard, team, page) for _ in range(LOADS))
            yield page, f"{own:.2f} s for the operator, {teams:.2f} s for a team"
    yield "Memory during those pages", format_peak(memory)


def time_crowd(dashboard, operator, team):
    """Half of the viewers are operators. Each loads every page once, with no pause."""

    def browse(viewer):
        return [time_page(dashboard, viewer, page) for page in PAGES]

    with dashboard.watch_memory() as memory, ThreadPoolExecutor(VIEWERS) as pool:
        times = [one for own in pool.map(browse, [operator, team] * (VIEWERS // 2)) for one in own]
    figures = f"median {median(times):.2f} s, slowest {max(times):.2f} s, {format_peak(memory)}"
    yield f"A page, with {VIEWERS} viewers at once", figures


def measure_idle_cpu(dashboard, seconds):
    before = dashboard.count_cpu_seconds()
    time.sleep(seconds)
    share = (dashboard.count_cpu_seconds() - before) / seconds
    yield "CPU with no traffic and no viewers", f"{share:.1%} of a core"


@contextmanager
def keep_writing(ledger):
    """Commit a request of today every 10 ms, as a gateway would. Give the seconds that each commit took."""

    def commit():
        record = build_record(started_at=datetime.now(UTC), tenant="writer")
        began = time.perf_counter()
        store_records(database, [record])
        times.append(time.perf_counter() - began)

    times = []
    with open_ledger(ledger, create=True) as database, repeat(commit, pause=0.01):
        yield times


def time_commits(ledger, seconds, situation):
    with keep_writing(ledger) as times:
        time.sleep(seconds)
    percentiles = quantiles((one * 1000 for one in times), n=100, method="inclusive")
    figures = (
        f"median {percentiles[49]:.2f} ms, p99 {percentiles[98]:.2f} ms, slowest {max(times) * 1000:.1f} ms"
    )
    yield f"A commit, {situation}", figures


def time_new_requests(dashboard, ledger):
    """Other requests keep coming, so a new one may have to wait for a pricing that has already begun."""
    times = []
    with keep_writing(ledger), dashboard.watch_memory() as memory:
        for number in range(LOADS):
            tenant = f"new-{number}"
            began = time.perf_counter()
            fill_ledger(ledger, [build_record(started_at=datetime.now(UTC), tenant=tenant)])
            while dashboard.wait_for_report(f"since=today&where=tenant={tenant}")["total"]["requests"] != 1:
                assert time.perf_counter() < began + TIMEOUT_SECONDS, "the new request never showed"
                time.sleep(POLL_SECONDS)
            times.append(time.perf_counter() - began)
    figures = f"median {median(times):.1f} s, slowest {max(times):.1f} s, {format_peak(memory)}"
    yield "Until a new request shows", figures


def measure_everything(folder, count, seconds):
    ledger, end = prepare_ledger(folder, count)
    first_day = (end - LENGTH).date()
    period = f"since={first_day}&until={end.date()}"
    operator = make_viewer(ledger, period)
    assert operator.report["total"]["requests"] == count
    team = make_viewer(ledger, period, f"--where=tenant={TEAM}")
    today_count = count_todays_requests(ledger)

    with run_dashboard(ledger) as dashboard:
        yield from time_start(dashboard, today_count, operator)
        team_page = dashboard.get(f"?{period}&where=tenant={TEAM}").text
        team = team._replace(key=re.search(r"sign-in\?key=([\w.-]+)", team_page)[1])
        yield from time_pages(dashboard, operator, team)
        yield from time_crowd(dashboard, operator, team)
        yield from measure_idle_cpu(dashboard, seconds)
        # The ledger grows from here on, so the operator's figures no longer equal the report's.
        yield from time_new_requests(dashboard, ledger)
        with repeat(lambda: time_page(dashboard, team, "Overview"), pause=1):
            yield from time_commits(ledger, seconds, "beside the dashboard and a viewer")
    with run_dashboard(ledger) as dashboard:
        yield from time_commits(ledger, seconds, "while the dashboard starts and prices")
        assert dashboard.wait_for_report("since=today")["total"]["requests"] > today_count
    yield from time_commits(ledger, seconds, "with no dashboard")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument(
        "--keep", type=Path, metavar="FOLDER", help="keep the ledger here, and reuse it next time"
    )
    parser.add_argument("--seconds", type=float, default=30, help="how long to watch idle CPU and commits")
    options = parser.parse_args()
    lines = []
    with tempfile.TemporaryDirectory() as temporary:
        folder = (options.keep or Path(temporary)).absolute()
        for name, figures in measure_everything(folder, options.rows, options.seconds):
            print(f"{name}: {figures}", file=sys.stderr)
            lines.append(f"| {name} | {figures} |")
    print(f"| Measure | {options.rows:,} requests |", "|---|---|", *lines, sep="\n")
    print(f"\nA page's time is the median of {LOADS} loads. Measured on {describe_machine()}.")


if __name__ == "__main__":
    main()
