"""The --budgets file, and how much of its budget each tenant used."""

import unicodedata
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from pathlib import Path

from ..config.printable import NO_NAME, make_printable
from ..config.user_cells import parse_dollars
from ..config.user_files import read_user_file
from ..config.user_tables import describe_unknown_columns, read_columns
from ..prices.rates import ZERO
from .line_items.sums import LineItems
from .period import Period

IDLE_NAMED = 10
SHORTEST_MONTH_DAYS = 28
SHORTEST_OWN_DAYS = 3  # a report on today, or since yesterday, asks how the month is going


@dataclass
class Budget:
    tenant: str
    dollars: Decimal
    may_be_sum: bool = False  # it is named Total, and equals the sum of the others
    cost: Decimal = ZERO
    has_requests: bool = False
    is_incomplete: bool = False  # the cost leaves out unpriced or unknown requests
    projected_cost: Decimal | None = None  # where this pace would end a month that is still running

    @property
    def is_over(self) -> bool:
        return self.cost > self.dollars

    @property
    def is_heading_over(self) -> bool:
        return (self.projected_cost or 0) > self.dollars

    @property
    def share_used(self) -> Decimal | None:
        return self.cost / self.dollars if self.dollars else None


class Budgets:
    """Each tenant's budget. Several spellings of a tenant share one."""

    def __init__(
        self,
        budgets: Collection[Budget] = (),
        notices: Sequence[str] = (),
        shortest_days: int = SHORTEST_MONTH_DAYS,
    ) -> None:
        """`shortest_days` is the length of the shortest period that these budgets may be meant for."""
        self._by_name = {_fold(one.tenant): one for one in budgets}
        self._notices = notices
        self._shortest_days = shortest_days

    def __len__(self) -> int:
        return len(self._by_name)

    def __iter__(self) -> Iterator[Budget]:
        """Yield those that are over first, and then the most used."""
        budgets = self._by_name.values()
        return iter(sorted(budgets, key=lambda one: (not one.is_over, -(one.share_used or 0), one.tenant)))

    def find(self, tenant: str | None) -> Budget | None:
        return self._by_name.get(_fold(tenant))

    def keep_only(self, tenants: Collection[str]) -> "Budgets":
        return self._replace([budget for tenant in tenants if (budget := self.find(tenant))])

    def choose_period(self, period: Period) -> Period:
        """Return the days that count against a budget. For too short a period, they are the month so far."""
        if period.day_count < self._shortest_days:
            return period._replace(first_day=period.last_day.replace(day=1))
        return period

    def add_spending(self, items: LineItems, period: Period) -> "Budgets":
        """Return a copy of these budgets, with each tenant's cost in the period and its projection.

        The projection is for the end of a running month. A Total row that only sums the others is dropped,
        unless a tenant of that name made requests.
        """
        spent = Budgets([replace(one) for one in self._by_name.values()])
        by_tenant = items.during(period).sum_columns(["tenant", "is_incomplete"], ["cost"])
        for (tenant, is_incomplete), (cost,) in by_tenant:
            if budget := spent.find(tenant):
                budget.has_requests = True
                budget.cost += cost
                budget.is_incomplete |= bool(is_incomplete)
                budget.projected_cost = period.project(budget.cost)
        return self._replace([one for one in spent if one.has_requests or not one.may_be_sum])

    def list_notices(self) -> Iterator[str]:
        """Yield the notices about the file, and name idle tenants: a misspelled one is never over."""
        yield from self._notices
        if idle := [make_printable(one.tenant) for one in self if not one.has_requests]:
            others = f" and {len(idle) - IDLE_NAMED:,} more" if len(idle) > IDLE_NAMED else ""
            yield f"These tenants of --budgets had no request: {'; '.join(idle[:IDLE_NAMED])}{others}."

    def _replace(self, budgets: Collection[Budget]) -> "Budgets":
        return Budgets(budgets, self._notices, self._shortest_days)


def read_budgets(path: Path, shortest_days: int = SHORTEST_MONTH_DAYS) -> Budgets:
    budgets, unknown_columns = read_user_file("--budgets", path, _parse, limit_mb=10)
    return Budgets(budgets, [*describe_unknown_columns("--budgets", path, unknown_columns)], shortest_days)


def _fold(tenant: str | None) -> str:
    """Return one spelling of a name. Spreadsheets capitalize, and systems store an accent in two ways."""
    return unicodedata.normalize("NFC", tenant or NO_NAME).casefold()


def _parse(text: str) -> tuple[list[Budget], list[str]]:
    """Return a file's budgets, and the columns that were not read.

    A row named Total that equals the sum of the others is marked `may_be_sum`. Raise ValueError if a tenant
    has two different budgets.
    """
    budgets: dict[str, Budget] = {}
    table = read_columns(text, ("tenant", "budget"))
    for line, (tenant, cell) in table.rows:
        budget = Budget(tenant, parse_dollars(cell, f"line {line}: the budget {cell!r:.40}"))
        if budgets.setdefault(_fold(tenant), budget).dollars != budget.dollars:
            raise ValueError(f"line {line}: an earlier line gives {tenant:.40} another budget")
    if total := budgets.get("total"):
        total.may_be_sum = 2 * total.dollars == sum(one.dollars for one in budgets.values())
    return list(budgets.values()), table.unknown_columns
