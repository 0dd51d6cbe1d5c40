"""Benchmarks the gateway beside a direct connection, nginx, Portkey and LiteLLM."""

import argparse
import asyncio
import os
import resource
import shlex
import shutil
import signal
import sys
from pathlib import Path

import uvloop

from tests.support.process import COMMAND

from . import nginx
from .chart import draw_chart
from .contenders import DIRECT, GATEWAY, PEERS, PORTKEY, list_entrants
from .measures import MEASURES
from .month import MILLION, TEN_MILLION, measure_report
from .processes import CORES, LOAD_CORE
from .report import format_figures, format_targets
from .rounds import Benchmark
from .streams import SLOW_STREAMS

CONTENDERS = [name.lower() for name in (DIRECT, GATEWAY, *PEERS)]


def main():
    options = parse_options()
    peers = [name for name in PEERS if name.lower() in options.only]
    launchers = (options.gateway_command or [COMMAND]) if GATEWAY in options.only else []
    gateways = {
        GATEWAY if number == 1 else f"{GATEWAY} {number}": launcher
        for number, launcher in enumerate(launchers, start=1)
    }
    if not gateways and not peers:
        sys.exit("--only names no proxy")
    prepare_machine(peers, options.measures)

    entrants = list_entrants(gateways, peers)
    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        benchmark = Benchmark(entrants, rounds=options.rounds, seconds=options.seconds, run_async=runner.run)
        benchmark.run([trial for name in MEASURES if name in options.measures for trial in MEASURES[name]])
    if "report" in options.measures and gateways:
        for rows in (MILLION, TEN_MILLION) if options.large_report else (MILLION,):
            with benchmark.step(f"A report over {rows:,} rows"):
                measure_report(benchmark.results, rows)
    print(format_figures(benchmark.results, [entrant.name for entrant in entrants], gateways, options))
    print(format_targets(benchmark.results, gateways), file=sys.stderr)
    if options.chart:
        options.chart.write_text(draw_chart(benchmark.results, gateways, peers), encoding="utf-8")
    return 1 if benchmark.results.failures else 0


def parse_options():
    parser = argparse.ArgumentParser(
        prog="python -m tests.bench",
        description=__doc__,
        epilog="The figures go to standard output as Markdown, and the targets to standard error. "
        "A failed check exits with 1; a missed target does not.",
    )
    add = parser.add_argument
    add("--rounds", type=positive, default=9, help="default: 9; slow peers and long tables get fewer")
    add("--seconds", type=positive, default=2, help="the length of one load (default: 2)")
    add("--only", **subset_of(CONTENDERS, "; direct is the baseline, and always runs"))
    add("--measures", **subset_of([*MEASURES, "report"], "; throughput includes memory"))
    add(
        "--gateway-command",
        type=shlex.split,
        action="append",
        metavar="COMMAND",
        help="run in place of `usage-gateway`, before `serve` and its flags; repeat it to compare several",
    )
    add("--large-report", action="store_true", help="also time a report over 10 million rows, which is slow")
    add("--chart", type=Path, metavar="FILE", help="write an SVG bar chart")
    return parser.parse_args()


def positive(text):
    if (number := int(text)) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return number


def subset_of(choices, remark):
    def parse(text):
        chosen = set(text.lower().split(","))
        if not chosen <= set(choices):
            raise argparse.ArgumentTypeError(f"choose from {','.join(choices)}")
        return chosen

    words = f"some of {','.join(choices)} (default: all){remark}"
    return {"type": parse, "default": set(choices), "metavar": "A,B", "help": words}


def prepare_machine(peers, measures):
    tools = [nginx.EXECUTABLE or "nginx", "wrk", "taskset", *(["node"] if PORTKEY in peers else [])]
    if missing := [tool for tool in tools if not shutil.which(tool)]:
        sys.exit(f"install {' and '.join(missing)} first")
    if len(CORES) < 2:
        sys.exit("two cores are needed: one for the proxy, and one for the load")
    _, open_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    if "open" in measures and open_files < (needed := 2 * SLOW_STREAMS + 1000):
        sys.exit(f"the open streams need a limit of {needed} open files, and it is {open_files}")
    resource.setrlimit(resource.RLIMIT_NOFILE, (open_files, open_files))
    os.sched_setaffinity(0, {LOAD_CORE})  # wrk inherits it
    # The servers are in sessions of their own, so only unwinding stops them.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)


if __name__ == "__main__":
    sys.exit(main())
