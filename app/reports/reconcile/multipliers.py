"""Finds a steady ratio between a seller's prices and the list, such as a contract's discount."""

from collections import defaultdict
from collections.abc import Sequence
from decimal import Decimal
from typing import NamedTuple

from ...prices.own_prices import format_heading
from ..formats.text import CENT, format_decimal
from .compare import Difference

_STEADY = Decimal("0.003")  # of a row's dollars
_FINEST = Decimal("0.001")


class Multiplier(NamedTuple):
    section: str  # of --prices
    name: str
    value: Decimal

    def __str__(self) -> str:
        return f"{format_heading(self.section, self.name)}\nmultiplier = {format_decimal(self.value)}"


def find_multipliers(differences: Sequence[Difference], seller: str) -> list[Multiplier]:
    """One for the seller if it fits every model, and otherwise one for each model that has its own."""
    rows = [row for row in differences if row.shared_listed]
    if not any(row.has_own_price for row in rows) and (ratio := _find_ratio(rows)):
        return [Multiplier("sellers", seller, ratio)]
    by_model = defaultdict(list)
    for row in rows:
        by_model[row.model].append(row)
    return [
        Multiplier("models", model, ratio)
        for model, own in sorted(by_model.items())
        if (ratio := _find_ratio(own))
    ]


def _find_ratio(rows: Sequence[Difference]) -> Decimal | None:
    """None if it is not steady, or if the ledger's prices are right already."""
    if all(abs(row.causes["rate"]) <= _allow(row) for row in rows):
        return None
    ratio = sum(row.shared_billed for row in rows) / sum((row.shared_listed for row in rows), Decimal())
    is_steady = all(abs(row.shared_billed - ratio * row.shared_listed) <= _allow(row) for row in rows)
    return ratio.quantize(_FINEST) if is_steady and ratio > 0 else None


def _allow(row: Difference) -> Decimal:
    """A console's file rounds each of a row's several amounts to the cent."""
    return row.shared_billed * _STEADY + (0 if row.billed % CENT else 2 * CENT)
