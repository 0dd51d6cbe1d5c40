"""The budgets, as each format shows them."""

from collections.abc import Iterator
from decimal import ROUND_DOWN, Decimal

from ...config.printable import make_printable
from ..budgets import Budget, Budgets
from .grid import Line, format_grid
from .text import format_decimal, format_money, format_share

BUDGET_HEADING = Line(["tenant"], ["budget", "cost", "used"])
BUDGET_COLUMNS = ("budget", "budget_used", "over_budget")
_FINEST_SHARE = Decimal("1e-4")


def format_budget(budget: Budget) -> Line:
    notes = [f"over by {format_money(budget.cost - budget.dollars)}"] if budget.is_over else []
    if budget.is_incomplete:
        notes.append("leaves out unpriced or unknown requests")
    figures = (
        format_money(budget.dollars),
        format_money(budget.cost),
        format_share(budget.cost, budget.dollars),
    )
    return Line([budget.tenant], figures, "; ".join(notes))


def format_budget_grid(budgets: Budgets) -> Iterator[str]:
    total = Budget(
        "", Decimal(sum(one.dollars for one in budgets)), Decimal(sum(one.cost for one in budgets))
    )
    return format_grid(BUDGET_HEADING, lambda: map(format_budget, budgets), format_budget(total).figures)


def describe_overruns(budgets: Budgets | None) -> Iterator[str]:
    for one in budgets or ():
        if one.is_over:
            cost, dollars = format_money(one.cost), format_money(one.dollars)
            yield f"Over budget: {make_printable(one.tenant)} spent {cost} of {dollars}."


def name_budget_figures(budget: Budget) -> dict[str, str | bool | None]:
    """For programs. The share is 1 if all is used."""
    share = budget.share_used
    used = None if share is None else format_decimal(share.quantize(_FINEST_SHARE, ROUND_DOWN))
    return dict(zip(BUDGET_COLUMNS, (format_decimal(budget.dollars), used, budget.is_over), strict=True))
