"""What a page shows of a bill: in `report`, in the papers of `close`, and on the dashboard."""

from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import NamedTuple

from ...prices.rates import ZERO
from ...records.record import PROBES_TENANT
from ..bill import BillReport
from ..cache.advice import Waste, list_waste, warn_of_low_hit_rate
from ..changes import Change
from . import sentences
from .budgets import add_up_budgets
from .charts import Chart, plan_chart
from .sheet import Headline
from .text import CENT, format_difference, format_money, format_share, show_name

MOST_ENTRIES = 10


class Leader(NamedTuple):
    """One line in a list of the costliest tenants, users or models."""

    value: str
    cost: Decimal
    length: float  # of its bar, as a percentage
    change: Decimal | None
    cause: str = ""


class Leaders(NamedTuple):
    """The costliest values of one name."""

    name: str
    entries: list[Leader]
    others: int
    others_cost: Decimal


@dataclass
class Overview:
    report: BillReport
    charged: Decimal | None = None  # after the invoices were shared out
    most_entries: int = MOST_ENTRIES

    @property
    def title(self) -> str:
        tenant = self.report.tenant
        return "LLM costs" if tenant is None else f"LLM costs of {show_name(tenant)}"

    @cached_property
    def chart(self) -> Chart | None:
        return plan_chart(self.report)

    @cached_property
    def causes(self) -> list[tuple[str, Decimal, float]]:
        """Each cause of the change, with its dollars and the length of its bar."""
        change = self.report.total_change
        if not change.previous_cost:
            return []
        causes = sentences.list_causes(change)
        longest = max((abs(amount) for _, amount in causes), default=ZERO)
        return [(cause, amount, float(100 * abs(amount) / longest)) for cause, amount in causes]

    @cached_property
    def waste(self) -> list[Waste]:
        return list_waste(self.report.cache)

    @property
    def low_hit_rate(self) -> str | None:
        return warn_of_low_hit_rate(self.report.cache)

    def list_headlines(self) -> Iterator[Headline]:
        """Yield the figures that open the page, without those that have nothing to say."""
        report = self.report
        totals = report.totals
        change = report.total_change
        if report.previous_period and change.previous_cost:
            detail = f"{format_difference(change.amount)} from {format_money(change.previous_cost)}"
        else:
            detail = "in US dollars"
        yield Headline("Total cost", format_money(totals.cost), detail)
        if self.charged is not None:
            yield Headline("Charged", format_money(self.charged), "what is to be paid")
        if projected := report.basis.period.project(totals.cost):
            yield Headline("Heading for", format_money(projected), "by the month's end, at this pace")
        if report.budgets:
            budget = add_up_budgets(report.budgets)
            detail = f"{format_money(budget.cost)} of {format_money(budget.dollars)}"
            over = sum(one.is_over for one in report.budgets)
            if len(report.budgets) > 1 and over:
                detail += f"; {over:,} over"
            yield Headline("Budget used", format_share(budget.cost, budget.dollars), detail, budget.is_over)
        if totals.lost_cost >= CENT:
            share = format_share(totals.lost_cost, totals.cost)
            yield Headline("Lost to cache misses", format_money(totals.lost_cost), f"{share} of the total")
        if totals.cost:
            yield Headline(
                "Exact",
                format_share(totals.exact_cost, totals.cost),
                "has known token counts and prices",
            )

    def rank(self, name: str) -> Leaders:
        """Return the costliest values of a name, with their changes."""
        changes = self._compare(name)
        if name == "tenant":
            changes.pop(PROBES_TENANT, None)  # a sentence gives the cost of measuring
        values = [value for value, change in changes.items() if change.cost or change.previous_cost]
        values.sort(key=lambda value: (-changes[value].cost, -changes[value].previous_cost, value))
        shown = values if len(values) <= self.most_entries + 1 else values[: self.most_entries]
        longest = changes[values[0]].cost if values else ZERO
        has_changes = bool(self.report.total_change.previous_cost)
        entries = []
        for value in shown:
            change = changes[value]
            length = float(100 * change.cost / longest) if longest else 0
            amount = change.amount if has_changes else None
            cause = sentences.describe_main_cause(change) if has_changes and name == "tenant" else ""
            entries.append(Leader(value, change.cost, length, amount, cause))
        others = values[len(shown) :]
        return Leaders(name, entries, len(others), sum((changes[value].cost for value in others), ZERO))

    def _compare(self, name: str) -> dict[str, Change]:
        """Return each value's cost in both periods. Only a tenant's and a model's come with their causes."""
        report = self.report
        if report.previous_period and name in ("tenant", "model"):
            return {value: change for (value,), change in report.compare(name).items()}
        changes = {value: Change(cost=cost) for (value,), cost in report.sum_costs(name)}
        if report.previous_period:
            previous = report.question.select(report.previous_period)
            for (value,), (cost,) in previous.sum_columns([name], ["cost"]):
                changes.setdefault(value, Change()).previous_cost = cost
        return changes
