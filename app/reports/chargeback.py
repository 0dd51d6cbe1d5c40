"""Shares what the sellers invoiced among the tenants, in cents that add up."""

import csv
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from fractions import Fraction
from math import floor
from pathlib import Path
from typing import NamedTuple

from ..config.errors import SetupError
from ..config.printable import NO_NAME, make_printable
from ..config.questions import RowKey
from ..prices.rates import ZERO
from .formats.data import defuse
from .formats.text import format_money, show_name

TOLERANCE = Decimal("0.05")  # of our own figure


class TenantCharge(NamedTuple):
    tenant: str
    cost: Decimal
    amount: Decimal  # its cost, with its share of each invoice in place of its cost at that seller

    @property
    def adjustment(self) -> Decimal:
        return self.amount - self.cost


def share_invoices(
    costs: Iterable[tuple[RowKey, Decimal]], invoices: Sequence[tuple[str, Decimal]], accepts_any: bool
) -> list[TenantCharge]:
    """Return what each tenant is charged, in cents that add up.

    `costs` are by tenant and seller. Each invoice is shared in proportion to the costs at its seller. One
    that does not fit them raises SetupError.
    """
    costs = [*costs]
    by_seller = _add_up((seller, cost) for (_, seller), cost in costs)
    invoiced = _add_up(invoices)
    for seller, amount in invoiced.items():
        _check_invoice(seller, amount, by_seller, accepts_any)
    factors = {seller: Fraction(amount) / Fraction(by_seller[seller]) for seller, amount in invoiced.items()}
    ledger_costs: dict[str, Fraction] = defaultdict(Fraction)
    amounts: dict[str, Fraction] = defaultdict(Fraction)
    for (tenant, seller), cost in costs:
        ledger_costs[tenant] += Fraction(cost)
        amounts[tenant] += Fraction(cost) * factors.get(seller, 1)
    rounded_amounts = _round_to_cents(amounts)
    return [
        TenantCharge(name, cost, rounded_amounts[name])
        for name, cost in _round_to_cents(ledger_costs).items()
    ]


def write_chargeback(charges: Sequence[TenantCharge], path: Path) -> None:
    """Write a CSV file with each tenant's cost, adjustment and amount to pay."""
    # Excel reads UTF-8 only after a byte order mark, which other readers are spared where it is not needed.
    encoding = "utf-8" if all(one.tenant.isascii() for one in charges) else "utf-8-sig"
    with path.open("w", encoding=encoding, newline="") as out:
        writer = csv.writer(out)
        writer.writerow(("tenant", "cost", "adjustment", "amount"))
        writer.writerows(
            (defuse(one.tenant or NO_NAME), one.cost, one.adjustment, one.amount) for one in charges
        )


def _add_up(amounts: Iterable[tuple[str, Decimal]]) -> dict[str, Decimal]:
    """Return the sum of the amounts for each name."""
    totals: dict[str, Decimal] = {}
    for name, amount in amounts:
        totals[name] = totals.get(name, ZERO) + amount
    return totals


def _check_invoice(seller: str, amount: Decimal, costs: Mapping[str, Decimal], accepts_any: bool) -> None:
    """Raise SetupError if nothing was spent at this seller, or the invoice is over 5% off our cost.

    `accepts_any` allows any amount.
    """
    flag = make_printable(f"--invoice {seller:.40}")
    cost = costs.get(seller)
    if not seller or not cost:
        known = ", ".join(f"{show_name(name)} ({format_money(cost)})" for name, cost in costs.items() if cost)
        remedy = ". To say who is behind a proxy, name its seller in --prices" if costs.get("") else ""
        raise SetupError(
            f"{flag}: nothing was spent there. The period's sellers are: {known or 'none'}{remedy}"
        )
    if abs(amount - cost) > TOLERANCE * cost and not accepts_any:
        raise SetupError(
            f"{flag}: the invoice is {format_money(amount)} and the ledger has {format_money(cost)},"
            f" which is more than {TOLERANCE:.0%} apart. Find out why with `usage-gateway reconcile`,"
            " or add --yes to share it anyway. Nothing was written."
        )


def _round_to_cents(dollars: Mapping[str, Fraction]) -> dict[str, Decimal]:
    """Round each amount so that they add up to their rounded sum. The largest remainders are rounded up."""
    cents = {name: floor(100 * amount) for name, amount in dollars.items()}
    missing = floor(100 * sum(dollars.values()) + Fraction(1, 2)) - sum(cents.values())
    for name in sorted(cents, key=lambda name: cents[name] - 100 * dollars[name])[:missing]:
        cents[name] += 1
    return {name: Decimal(count).scaleb(-2) for name, count in cents.items()}
