"""Writes a run's results as Markdown."""

import shlex

from .contenders import GATEWAY, NGINX
from .machine import describe_machine, describe_versions
from .measures import MEASURES
from .month import REPORT
from .results import format_number
from .targets import TARGETS

QUANTITIES = [quantity for trials in MEASURES.values() for trial in trials for quantity in trial.quantities]
QUANTITIES += REPORT.values()


def format_figures(results, names, gateways, options):
    lines = [
        f"- Machine: {describe_machine()}",
        f"- Versions: {describe_versions(names)}",
        f"- Run: `--rounds {options.rounds} --seconds {options.seconds}`. "
        "Each figure is a median, with the lowest and the highest in brackets.",
    ]
    if options.gateway_command:
        lines += [f"- {name}: `{shlex.join(command)}`" for name, command in gateways.items()]
    lines += [f"- FAILED {failure}" for failure in results.failures] or ["- Every check passed."]
    measured = [quantity for quantity in QUANTITIES if any(results.values(quantity, n) for n in names)]
    for section in dict.fromkeys(quantity.section for quantity in measured):
        lines += _section(results, section, [one for one in measured if one.section == section], names)
    return "\n".join(lines)


def format_targets(results, gateways):
    lines = []
    for gateway in gateways:
        rows = []
        for target in TARGETS:
            bound = f">= {target.at_least}" if target.at_most is None else f"<= {target.at_most}"
            middle, values = target.measure(results, gateway)
            if not values:
                verdict = "not measured"
            elif {target.quantity, target.base} & results.incomplete:
                verdict = "**incomplete**"  # the rounds that went well prove nothing alone
            else:
                verdict = "met" if target.is_met(middle) else "**missed**"
            rows.append([target.title, bound + target.unit, _spread(middle, values, target.unit), verdict])
        lines += _table(f"Targets: {gateway}", ["Measure", "Target", "Measured", "Result"], rows)
    return "\n".join(lines)


def _section(results, title, quantities, names):
    columns = {
        name: [_spread(results.median(one, name), results.values(one, name)) for one in quantities]
        for name in names
    }
    columns["gateway to nginx"] = [
        _spread(*results.compare((one, GATEWAY), (one, NGINX)), "x") for one in quantities
    ]
    columns = {name: cells for name, cells in columns.items() if set(cells) != {"-"}}
    head = [name.replace(GATEWAY, GATEWAY.capitalize()) for name in columns]
    return _table(title, ["Measure", *head], list(zip(quantities, *columns.values(), strict=True)))


def _spread(middle, values, unit=""):
    if not values:
        return "-"
    extremes = f" ({format_number(min(values))} to {format_number(max(values))})" if len(values) > 1 else ""
    return f"{format_number(middle)}{unit}{extremes}"


def _table(title, head, rows):
    lines = [f"| {' | '.join(map(str, row))} |" for row in (head, ["---"] * len(head), *rows)]
    return ["", f"## {title}", "", *lines] if rows else []
