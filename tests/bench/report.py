"""Writes a run's results as Markdown."""

import shlex

from . import results as quantities
from .contenders import DIRECT
from .machine import describe_machine, describe_versions
from .results import format_number
from .targets import TARGETS

SECTIONS = {
    "JSON, 2 KB each way": [
        *quantities.RATE.values(),
        quantities.LATENCY,
        quantities.ADDED_LATENCY,
        quantities.MEMORY,
    ],
    "Streams": [quantities.EVENT_CPU, quantities.EVENT_RATE, quantities.EVENT_CORE, quantities.STREAM_MEMORY],
    "Large requests": [
        *quantities.LARGE_TIME.values(),
        *quantities.LARGE_ADDED.values(),
        *quantities.LARGE_PER_MB.values(),
    ],
}


def format_report(results, gateways, peers, options):
    names = [DIRECT, *gateways, *peers]
    lines = [
        f"- Machine: {describe_machine()}",
        f"- Versions: {describe_versions(names)}",
        f"- Run: `--rounds {options.rounds} --seconds {options.seconds}`; figures are median (min to max)",
    ]
    for name, command in zip(gateways, options.gateway_command or (), strict=False):
        lines.append(f"- {name}: `{shlex.join(command)}`")
    for title, section in SECTIONS.items():
        lines += _figures(results, title, section, names)
    for gateway in gateways:
        lines += _targets(results, gateway, options.rounds)
    lines += ["", "### Checks", ""]
    lines += [f"- FAILED {failure}" for failure in results.failures] or ["Every check passed."]
    return "\n".join(lines)


def _figures(results, title, section, names):
    names = [name for name in names if any(results.values(quantity, name) for quantity in section)]
    rows = [
        [quantity, *(_spread(results.median(quantity, n), results.values(quantity, n)) for n in names)]
        for quantity in section
        if any(results.values(quantity, name) for name in names)
    ]
    return _table(title, ["Measure", *names], rows)


def _targets(results, gateway, rounds):
    rows = []
    for target in TARGETS:
        bound = f">= {target.at_least}" if target.at_most is None else f"<= {target.at_most}"
        measured, verdict = "-", "not measured"
        if figures := target.measure(results, gateway):
            measured = _spread(*figures, target.unit)
            verdict = "met" if target.is_met(figures[0]) else "**missed**"
            if len(figures[1]) < rounds:  # the rounds that went well prove nothing alone
                verdict = "**incomplete**"
        rows.append([target.title, bound + target.unit, measured, verdict])
    return _table(f"Targets: {gateway}", ["Measure", "Target", "Measured", "Result"], rows)


def _spread(middle, values, unit=""):
    if not values:
        return "-"
    extremes = f" ({format_number(min(values))} to {format_number(max(values))})" if len(values) > 1 else ""
    return f"{format_number(middle)}{unit}{extremes}"


def _table(title, head, rows):
    lines = [f"| {' | '.join(map(str, row))} |" for row in (head, ["---"] * len(head), *rows)]
    return ["", f"### {title}", "", *lines] if rows else []
