"""Benchmarks the gateway beside a direct connection, nginx and the compiled gateways that read usage."""

import argparse
import asyncio
import resource
import shlex
import shutil
import signal
import sys
from pathlib import Path

import uvloop

from tests.support.process import COMMAND

from . import nginx
from .calls import measure_calls
from .chart import draw_chart
from .contenders import GATEWAY, WORKERS, list_entrants
from .measures import MEASURES, PROXIES, list_trials
from .network import enter_namespace
from .peers import PEERS
from .processes import CORES
from .report import format_figures, format_targets, list_variants
from .rounds import Benchmark
from .streams import SLOW_STREAMS

SHORT_NAMES = {name.split()[0].lower(): name for name in PROXIES}


def main():
    options = parse_options()
    others = [name for short, name in SHORT_NAMES.items() if short in options.only]
    launchers = (options.gateway_command or [COMMAND]) if GATEWAY in options.only else []
    gateways = {
        GATEWAY if number == 1 else f"{GATEWAY} {number}": launcher
        for number, launcher in enumerate(launchers, start=1)
    }
    trials = list_trials(options.measures)
    if trials:
        prepare_machine(others, options.measures)
    # The servers are in sessions of their own, so only unwinding stops them.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)

    entrants = list_entrants(gateways, others)
    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        benchmark = Benchmark(entrants, rounds=options.rounds, seconds=options.seconds, run_async=runner.run)
        benchmark.run(trials)
        if "calls" in options.measures and gateways:
            with benchmark.step("Function calls"):
                measure_calls(benchmark.results, runner.run)
    print(format_figures(benchmark.results, gateways, others, options))
    print(format_targets(benchmark.results, gateways), file=sys.stderr)
    if options.chart:
        chart = draw_chart(benchmark.results, list_variants(gateways, GATEWAY, WORKERS), others)
        options.chart.write_text(chart, encoding="utf-8")
    return 1 if benchmark.results.failures else 0


def parse_options():
    parser = argparse.ArgumentParser(
        prog="python -m tests.bench",
        description=__doc__,
        epilog="The figures go to standard output as Markdown, and the targets to standard error. "
        "A failed check exits with 1; a missed target does not.",
    )
    add = parser.add_argument
    add("--rounds", type=positive, default=5, help="default: 5; the longest trials get fewer")
    add("--seconds", type=positive, default=2, help="the length of one load (default: 2)")
    add("--only", **subset_of([GATEWAY, *SHORT_NAMES]))
    add("--measures", **subset_of([*MEASURES, "calls"]))
    add(
        "--gateway-command",
        type=shlex.split,
        action="append",
        metavar="COMMAND",
        help="run in place of `usage-gateway`, before `serve` and its flags; repeat it to compare several. "
        "`calls` always runs this checkout",
    )
    add("--chart", type=Path, metavar="FILE", help="write an SVG bar chart")
    return parser.parse_args()


def positive(text):
    if (number := int(text)) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return number


def subset_of(choices):
    def parse(text):
        chosen = set(text.lower().split(","))
        if not chosen <= set(choices):
            raise argparse.ArgumentTypeError(f"choose from {','.join(choices)}")
        return chosen

    words = f"some of {','.join(choices)} (default: all)"
    return {"type": parse, "default": set(choices), "metavar": "A,B", "help": words}


def prepare_machine(others, measures):
    tools = [nginx.EXECUTABLE or "nginx", "wrk", "taskset", "unshare", "ip"]
    if missing := [tool for tool in tools if not shutil.which(tool)]:
        sys.exit(f"install {' and '.join(missing)} first")
    if len(CORES) < 2:
        sys.exit("two cores are needed: one for the proxy, and one for the load")
    _, open_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    if "open" in measures and open_files < (needed := 2 * SLOW_STREAMS + 1000):
        sys.exit(f"the open streams need a limit of {needed} open files, and it is {open_files}")
    resource.setrlimit(resource.RLIMIT_NOFILE, (open_files, open_files))
    for name in PEERS.keys() & others:
        PEERS[name].install()  # while there is a network
    enter_namespace()


if __name__ == "__main__":
    sys.exit(main())
