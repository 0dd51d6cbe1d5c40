"""The geometry of the page's charts. Lengths are percentages, so a chart fits any width of page."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from datetime import date
from decimal import Decimal
from typing import NamedTuple

from ...config.report import RowKey
from ...prices.rates import ZERO
from ...records.record import PROBES_TENANT
from ..bill import BillReport
from ..period import DAY
from .text import count_things, show_name

COLOURS = ("#2457a6", "#e08a1e", "#2a9d8f", "#8e5bb5", "#c8505f", "#6fb1e0")
OTHERS_COLOUR = "#a9b2bf"
MOST_BARS = 10
MOST_DAYS, MOST_MONTHS = 93, 60  # past these, a column is a month, and then a year
MOST_LABELS = 16

CostByModel = dict[str, Decimal]


class Segment(NamedTuple):
    colour: str
    start: float
    length: float


class Bar(NamedTuple):
    label: str
    cost: Decimal
    segments: list[Segment]
    axis_label: str = ""


class Charts(NamedTuple):
    legend: list[tuple[str, str]]  # a name and its colour
    time_unit: str
    columns: list[Bar]
    ticks: list[tuple[str, float]]  # a label and its height
    tenants: list[Bar]
    models: list[Bar]


def plan_charts(report: BillReport) -> Charts:
    by_tenant = _nest(report.sum_costs("tenant", "model"))
    model_costs = _add_up(by_tenant.values())
    by_tenant.pop(PROBES_TENANT, None)  # the page gives the cost of measuring by itself
    leaders = sorted(model_costs, key=lambda model: (-model_costs[model], model))[: len(COLOURS)]
    colours = dict(zip(leaders, COLOURS, strict=False))
    legend = [(show_name(model), colour) for model, colour in colours.items()]
    if len(model_costs) > len(colours):
        legend.append(("other models", OTHERS_COLOUR))

    unit, by_time = _sum_by_time(report)
    ticks = _choose_ticks(max(map(_total, by_time.values())))
    every = -(-len(by_time) // MOST_LABELS)
    columns = [
        Bar(
            name, _total(costs), _stack(costs, colours, ticks[-1]), "" if index % every else _label_time(name)
        )
        for index, (name, costs) in enumerate(by_time.items())
    ]
    return Charts(
        legend,
        unit,
        columns,
        [(f"${tick:,f}", float(100 * tick / ticks[-1])) for tick in ticks],
        _rank(by_tenant, colours, "other tenant"),
        _rank({model: {model: cost} for model, cost in model_costs.items()}, colours, "other model"),
    )


def _sum_by_time(report: BillReport) -> tuple[str, dict[str, CostByModel]]:
    """The unit of a column, and every column of the period, by the start of its ISO date."""
    period = report.basis.period
    day_count = (period.last_day - period.first_day).days + 1
    unit, width = (
        ("day", 10)
        if day_count <= MOST_DAYS
        else ("month", 7)
        if day_count <= MOST_MONTHS * 31
        else ("year", 4)
    )
    costs = _nest(((day[:width], model), cost) for (day, model), cost in report.sum_costs("day", "model"))
    names = dict.fromkeys(str(period.first_day + number * DAY)[:width] for number in range(day_count))
    return unit, {name: costs.get(name, {}) for name in names}


def _label_time(name: str) -> str:
    match name.split("-"):
        case [_, _, day]:
            return f"{int(day)} {date.fromisoformat(name):%b}"
        case [_, _]:
            return f"{date.fromisoformat(name + '-01'):%b %y}"
    return name


def _choose_ticks(highest: Decimal) -> list[Decimal]:
    """Round amounts from zero to just past the highest column."""
    power = Decimal(1).scaleb(max(highest.adjusted() - 1, -2))
    step = next(power * factor for factor in (1, 2, 5, 10, 20) if 5 * power * factor >= highest)
    step = step.quantize(Decimal(1 if step >= 1 else "0.01"))
    return [step * number for number in range(6) if step * (number - 1) < highest]


def _rank(costs: Mapping[str, CostByModel], colours: dict[str, str], others_noun: str) -> list[Bar]:
    """The dearest as bars. The rest get one line with no bar, since together they may dwarf any one."""
    if not costs:
        return []
    names = sorted(costs, key=lambda name: (-_total(costs[name]), name))
    shown = names if len(names) <= MOST_BARS + 1 else names[:MOST_BARS]
    longest = _total(costs[names[0]])
    bars = [
        Bar(show_name(name), _total(costs[name]), _stack(costs[name], colours, longest)) for name in shown
    ]
    if rest := names[len(shown) :]:
        bars.append(
            Bar(count_things(len(rest), others_noun), sum((_total(costs[name]) for name in rest), ZERO), [])
        )
    return bars


def _stack(costs: CostByModel, colours: dict[str, str], full_length: Decimal) -> list[Segment]:
    parts = {colour: costs.get(model, ZERO) for model, colour in colours.items()}
    parts[OTHERS_COLOUR] = _total(costs) - _total(parts)
    segments, start = [], 0.0
    for colour, cost in parts.items():
        if cost:
            segments.append(Segment(colour, start, float(100 * cost / full_length)))
            start += segments[-1].length
    return segments


def _nest(costs: Iterable[tuple[RowKey, Decimal]]) -> dict[str, CostByModel]:
    nested: dict[str, CostByModel] = defaultdict(lambda: defaultdict(Decimal))
    for (name, model), cost in costs:
        if cost:
            nested[name][model] += cost
    return nested


def _add_up(many: Iterable[CostByModel]) -> CostByModel:
    return _nest((("", model), cost) for costs in many for model, cost in costs.items())[""]


def _total(costs: CostByModel) -> Decimal:
    return sum(costs.values(), ZERO)
