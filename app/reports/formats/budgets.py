"""The budgets, as each format shows them."""

from collections.abc import Iterator
from decimal import ROUND_DOWN, Decimal

from ...config.printable import make_printable
from ...prices.rates import ZERO
from ..budgets import SHORTEST_MONTH_DAYS, Budget, Budgets
from ..period import Period
from .grid import Line, format_grid
from .text import format_decimal, format_money, format_share

BUDGET_COLUMNS = ("budget", "budget_used", "over_budget")
_FINEST_SHARE = Decimal("1e-4")


def describe_budget_period(budgets: Budgets, period: Period) -> str:
    """Say which requests count against the budgets of a report on this period."""
    counted = budgets.choose_period(period)
    if counted.is_running_month:
        return f"Budgets for {counted.first_day:%B %Y}, and what has been spent so far"
    if counted.first_day.day == 1 and counted.day_count < SHORTEST_MONTH_DAYS:
        return f"Budgets for {counted.first_day:%B %Y}, and what was spent on {counted.title}"
    return f"Budgets for {counted.title}"


def describe_budget(budget: Budget) -> str:
    """Return what stands beside a budget's figures, if anything."""
    notes = []
    if budget.is_over:
        notes.append(f"over by {format_money(budget.cost - budget.dollars)}")
    if budget.projected_cost:
        pace = f"this pace would end the month at {format_money(budget.projected_cost)}"
        if budget.is_heading_over and not budget.is_over:
            pace += ", over the budget"
        notes.append(pace)
    if budget.is_incomplete:
        notes.append("some requests have no known cost")
    return "; ".join(notes)


def add_up_budgets(budgets: Budgets) -> Budget:
    """Return one nameless budget with the sum of the budgets and the sum of their costs."""
    total = Budget("", ZERO)
    for one in budgets:
        total.dollars += one.dollars
        total.cost += one.cost
    return total


def format_budget_grid(budgets: Budgets) -> Iterator[str]:
    """Yield the lines of a table of each tenant's budget, cost and share used, with a total."""
    heading = Line(["tenant"], ["budget", "cost", "used"])
    return format_grid(
        heading, lambda: map(_format_line, budgets), _format_line(add_up_budgets(budgets)).figures
    )


def _format_line(budget: Budget) -> Line:
    """Return a budget's row: its tenant, dollars, cost, share used and note."""
    figures = (
        format_money(budget.dollars),
        format_money(budget.cost),
        format_share(budget.cost, budget.dollars),
    )
    return Line([budget.tenant], figures, describe_budget(budget))


def describe_overruns(budgets: Budgets | None) -> Iterator[str]:
    """Yield a sentence for each tenant that is over its budget."""
    for one in budgets or ():
        if one.is_over:
            cost = format_money(one.cost)
            dollars = format_money(one.dollars)
            yield f"Over budget: {make_printable(one.tenant)} spent {cost} of {dollars}."


def list_budget_fields(budget: Budget) -> dict[str, str | bool | None]:
    """Return a budget's fields in CSV and JSON: its dollars, the share used (1 is all), and if it is over."""
    share = budget.share_used
    used = None if share is None else format_decimal(share.quantize(_FINEST_SHARE, ROUND_DOWN))
    return dict(zip(BUDGET_COLUMNS, (format_decimal(budget.dollars), used, budget.is_over), strict=True))
