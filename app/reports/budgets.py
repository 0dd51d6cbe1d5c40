"""The --budgets file, and how much of its budget each tenant used."""

import re
import unicodedata
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

from ..config.printable import NO_NAME, make_printable
from ..config.user_files import read_user_file
from ..config.user_tables import read_columns
from ..prices.rates import ZERO

IDLE_NAMED = 10
_DECORATION = re.compile(r"us\$|usd|[$\s'\u2019]", re.IGNORECASE)
_COMMA_GROUPS = re.compile(r"[1-9]\d{0,2}(,\d{2,3})*,\d{3}(\.\d*)?")
_POINT_GROUPS = re.compile(r"[1-9]\d{0,2}(\.\d{3})+(,\d*)?")
_PLAIN = re.compile(r"\+?(\d{1,12}\.?|\d{0,12}\.\d{1,20})(e[+-]?0?\d)?", re.IGNORECASE)


@dataclass
class Budget:
    tenant: str
    dollars: Decimal
    cost: Decimal = ZERO
    requests: int = 0
    is_incomplete: bool = False  # the cost leaves out unpriced or unknown requests

    @property
    def is_over(self) -> bool:
        return self.cost > self.dollars

    @property
    def share_used(self) -> Decimal | None:
        return self.cost / self.dollars if self.dollars else None


class Budgets:
    def __init__(self, budgets: Collection[Budget] = ()) -> None:
        self._by_name = {_fold(one.tenant): one for one in budgets}

    def __len__(self) -> int:
        return len(self._by_name)

    def __iter__(self) -> Iterator[Budget]:
        """Those that are over come first, and then the most used."""
        budgets = self._by_name.values()
        return iter(sorted(budgets, key=lambda one: (not one.is_over, -(one.share_used or 0), one.tenant)))

    def find(self, tenant: str | None) -> Budget | None:
        return self._by_name.get(_fold(tenant))

    def add_spending(self, tenant: str, requests: int, cost: Decimal, is_incomplete: bool) -> None:
        """Several spellings of a tenant share one budget."""
        if budget := self.find(tenant):
            budget.requests += requests
            budget.cost += cost
            budget.is_incomplete |= is_incomplete

    def list_notices(self) -> Iterator[str]:
        """A misspelled tenant would never be over."""
        if idle := [make_printable(one.tenant) for one in self if not one.requests]:
            others = f" and {len(idle) - IDLE_NAMED:,} more" if len(idle) > IDLE_NAMED else ""
            yield f"These tenants of --budgets had no request: {'; '.join(idle[:IDLE_NAMED])}{others}."


def read_budgets(path: Path, only_tenants: Collection[str] = ()) -> Budgets:
    budgets, wanted = read_user_file("--budgets", path, _parse, limit_mb=10), {*map(_fold, only_tenants)}
    return Budgets([one for one in budgets if not wanted or _fold(one.tenant) in wanted])


def _fold(tenant: str | None) -> str:
    """Spreadsheets capitalize what is typed, and systems differ in how they store an accent."""
    return unicodedata.normalize("NFC", tenant or NO_NAME).casefold()


def _parse(text: str) -> list[Budget]:
    budgets: dict[str, Budget] = {}
    for line, (tenant, cell) in read_columns(text, ("tenant", "budget")):
        budget = Budget(tenant, _parse_dollars(cell, f"line {line}: the budget {cell!r:.40}"))
        if budgets.setdefault(_fold(tenant), budget).dollars != budget.dollars:
            raise ValueError(f"line {line}: an earlier line gives {tenant:.40} another budget")
    # A spreadsheet's last row may be the sum of the others.
    if (total := budgets.get("total")) and 2 * total.dollars == sum(one.dollars for one in budgets.values()):
        del budgets["total"]
    return list(budgets.values())


def _parse_dollars(cell: str, subject: str) -> Decimal:
    text = _DECORATION.sub("", cell)
    if _COMMA_GROUPS.fullmatch(text):
        text = text.replace(",", "")
    elif _POINT_GROUPS.fullmatch(text):
        if text.count(".") == 1 and "," not in text:
            remedy = f"write {text.replace('.', '')} for thousands, or cents as 1.50"
            raise ValueError(f"{subject} can be read in two ways; {remedy}")
        text = text.replace(".", "")
    if not _PLAIN.fullmatch(text := text.replace(",", ".")):
        raise ValueError(f"{subject} is not an amount of dollars, such as 1500 or 99.50")
    return round(Decimal(text), 6)  # a spreadsheet's formula can leave 17 digits
