"""Writes a run's results as Markdown."""

import shlex

from .calls import CALLS
from .contenders import GATEWAY, LEDGER_OFF, METRICS, NGINX, WORKERS, name_variant
from .machine import describe_machine, describe_versions
from .measures import VARIANT_QUANTITIES, list_trials
from .peers import PEERS
from .results import format_number
from .targets import TARGETS

QUANTITIES = [quantity for trial in list_trials() for quantity in trial.quantities]


def format_figures(results, gateways, others, options):
    lines = [
        f"- Machine: {describe_machine()}",
        f"- Versions: {describe_versions(others)}",
        f"- Run: `--rounds {options.rounds} --seconds {options.seconds}`. Each figure is a median. "
        "A ratio is to the best peer other than nginx, with its lowest and highest round in brackets.",
    ]
    if options.gateway_command:
        lines += [f"- {name}: `{shlex.join(command)}`" for name, command in gateways.items()]
    lines += [f"- FAILED {failure}" for failure in results.failures] or ["- Every check passed."]
    lines += _sections(results, QUANTITIES, [*list_variants(gateways, GATEWAY, WORKERS), *others])
    variants = list_variants(gateways, GATEWAY, METRICS, LEDGER_OFF)
    lines += _section(results, "Other settings, on one core", VARIANT_QUANTITIES, variants, has_ratios=False)
    lines += _sections(results, [CALLS], list(gateways))
    return "\n".join(lines)


def list_variants(gateways, *roles):
    return [name_variant(role, gateway) for gateway in gateways for role in roles]


def format_targets(results, gateways):
    lines = []
    for gateway in gateways:
        rows = []
        for target in TARGETS:
            bound = f">= {target.at_least}" if target.at_most is None else f"<= {target.at_most}"
            middle, values = target.measure(results, gateway)
            if not values:
                verdict = "not measured"
            elif results.incomplete.intersection(target.list_figures(gateway)):
                verdict = "**incomplete**"  # the rounds that went well prove nothing alone
            else:
                verdict = "met" if target.is_met(middle) else "**missed**"
            rows.append([target.title, bound + target.unit, _spread(middle, values, target.unit), verdict])
        lines += _table(f"Targets: {gateway}", ["Measure", "Target", "Measured", "Result"], rows)
    return "\n".join(lines)


def _sections(results, quantities, names):
    for title in dict.fromkeys(quantity.section for quantity in quantities):
        yield from _section(results, title, [one for one in quantities if one.section == title], names)


def _section(results, title, quantities, names, has_ratios=True):
    quantities = [one for one in quantities if any(results.values(one, name) for name in names)]
    columns = {name: [_median(results, one, name) for one in quantities] for name in names}
    for name in names:
        if has_ratios and name not in (*PEERS, NGINX):
            columns[f"{name} to the best peer"] = [format_ratio(results, one, name) for one in quantities]
    columns = {name: cells for name, cells in columns.items() if set(cells) != {"-"}}
    head = [name.replace(GATEWAY, GATEWAY.capitalize()) for name in columns]
    return _table(title, ["Measure", *head], list(zip(quantities, *columns.values(), strict=True)))


def _median(results, quantity, name):
    median = results.median(quantity, name)
    return "-" if median is None else format_number(median)


def format_ratio(results, quantity, name):
    peer = results.find_best(quantity, PEERS)
    return _spread(*results.compare((quantity, name), (quantity, peer)), f"x {peer}")


def _spread(middle, values, unit=""):
    if not values:
        return "-"
    extremes = f" ({format_number(min(values))} to {format_number(max(values))})" if len(values) > 1 else ""
    return f"{format_number(middle)}{unit}{extremes}"


def _table(title, head, rows):
    lines = [f"| {' | '.join(map(str, row))} |" for row in (head, ["---"] * len(head), *rows)]
    return ["", f"## {title}", "", *lines] if rows else []
