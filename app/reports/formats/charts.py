"""The geometry of the chart of cost over time. Lengths are percentages, so it fits any width of page."""

from collections import defaultdict
from datetime import date
from decimal import Decimal
from typing import NamedTuple

from ...prices.rates import ZERO
from ..bill import BillReport
from ..period import DAY, Period

COLOURS = 6  # page.css has a class for each, from colour-0 on, and one more for all other models
MOST_DAYS = 93  # past this, a column is a month
MOST_MONTHS = 60  # past this, a column is a year
MOST_LABELS = 16

CostByModel = dict[str, Decimal]


class Segment(NamedTuple):
    colour: int
    start: float
    length: float


class Column(NamedTuple):
    time: str  # as --by spells it
    cost: Decimal
    segments: list[Segment]
    axis_label: str


class Chart(NamedTuple):
    unit: str  # of time, for each column
    columns: list[Column]
    ticks: list[tuple[str, float]]  # a label and its height
    colours: dict[str, int]  # of the costliest models
    has_other_models: bool


def plan_chart(report: BillReport) -> Chart | None:
    """Return the chart of the period's cost, by model. Return None if it would have just one column."""
    unit, times = _list_times(report.basis.period)
    by_time: dict[str, CostByModel] = {time: defaultdict(Decimal) for time in times}
    by_model: CostByModel = defaultdict(Decimal)
    time_name = "hour" if unit == "hour" else "day"
    for (time, model), cost in report.sum_costs(time_name, "model"):
        if cost:
            by_time[time[: len(times[0])]][model] += cost
            by_model[model] += cost
    if sum(map(bool, by_time.values())) < 2:
        return None
    leaders = sorted(by_model, key=lambda model: (-by_model[model], model))[:COLOURS]
    colours = {model: number for number, model in enumerate(leaders)}
    totals = {time: sum(costs.values(), ZERO) for time, costs in by_time.items()}
    ticks = _choose_ticks(max(totals.values()))
    labelled = times[:: -(-len(times) // MOST_LABELS)]
    labels = {time: _label_time(time) for time in labelled}
    columns = [
        Column(time, totals[time], _stack(costs, colours, ticks[-1]), labels.get(time, ""))
        for time, costs in by_time.items()
    ]
    labelled_ticks = [(f"${tick:,f}", float(100 * tick / ticks[-1])) for tick in ticks]
    return Chart(unit, columns, labelled_ticks, colours, len(by_model) > COLOURS)


def _list_times(period: Period) -> tuple[str, list[str]]:
    """Return the unit of a column, and the time of every column."""
    if period.day_count == 1:
        return "hour", [f"{period.first_day} {hour:02}:00" for hour in range(24)]
    if period.day_count > MOST_MONTHS * 31:
        return "year", [*map(str, range(period.first_day.year, period.last_day.year + 1))]
    days = [str(period.first_day + number * DAY) for number in range(period.day_count)]
    if period.day_count > MOST_DAYS:
        return "month", [*dict.fromkeys(day[:7] for day in days)]
    return "day", days


def _label_time(time: str) -> str:
    """Return a column's short label on the axis, such as "14", "3 Jan", "Jan 27" or "2027"."""
    match time.replace(" ", "-").split("-"):
        case [_, _, _, hour]:
            return hour
        case [_, _, day]:
            return f"{int(day)} {date.fromisoformat(time):%b}"
        case [_, _]:
            return f"{date.fromisoformat(time + '-01'):%b %y}"
    return time


def _choose_ticks(highest: Decimal) -> list[Decimal]:
    """Return round amounts, from zero to just past the highest column."""
    power = Decimal(1).scaleb(max(highest.adjusted() - 1, -2))
    step = next(power * factor for factor in (1, 2, 5, 10, 20) if 5 * power * factor >= highest)
    precision = Decimal(1) if step >= 1 else Decimal("0.01")
    step = step.quantize(precision)
    return [step * number for number in range(6) if step * (number - 1) < highest]


def _stack(costs: CostByModel, colours: dict[str, int], full_length: Decimal) -> list[Segment]:
    """Return a column's segments from the bottom up, one for each colour, in percent of `full_length`."""
    by_colour: dict[int, Decimal] = defaultdict(Decimal)
    for model, cost in costs.items():
        by_colour[colours.get(model, COLOURS)] += cost
    segments = []
    start = 0.0
    for colour, cost in sorted(by_colour.items()):
        segments.append(Segment(colour, start, float(100 * cost / full_length)))
        start += segments[-1].length
    return segments
