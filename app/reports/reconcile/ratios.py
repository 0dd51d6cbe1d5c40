"""Finds steady ratios between a seller's prices and the list, such as a discount, and when they changed.

A ratio below the operator's prices comes with lines for --prices. One above them never does, since pasting
it would hide an overcharge.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time
from decimal import Decimal
from itertools import groupby
from typing import NamedTuple, TypeAlias

from ...prices.own_prices import Heading, OwnPrices, format_heading
from ...prices.rates import ZERO
from ...records.clock import EPOCH
from ..formats.text import format_decimal
from .compare import Difference

RatioSteps: TypeAlias = dict[datetime, Decimal | None]  # each multiplier by its `since`; None ends one

_FINEST = Decimal("0.001")
_MOST_STRETCHES = 3  # a ratio that changes more often follows the traffic, and no contract


@dataclass
class RatioStretch:
    """The rows of consecutive days."""

    rows: list[Difference]

    @property
    def first_day(self) -> date:
        return self.rows[0].day

    @property
    def ratio(self) -> Decimal:
        billed = sum((row.shared_billed for row in self.rows), ZERO)
        return billed / sum((row.shared_listed for row in self.rows), ZERO)

    @property
    def multiplier(self) -> Decimal:
        return self.ratio.quantize(_FINEST)

    @property
    def is_steady(self) -> bool:
        """True if one ratio fits every row."""
        ratio = self.ratio
        return all(abs(row.shared_billed - ratio * row.shared_listed) <= row.rounding for row in self.rows)

    @property
    def is_dearer(self) -> bool:
        """True if any row was billed above the operator's prices."""
        return any(row.is_dearer for row in self.rows)

    @property
    def is_cheaper(self) -> bool:
        """True if some rows were billed below the operator's prices, and none above them."""
        return any(row.is_cheaper for row in self.rows) and not self.is_dearer and self.multiplier > 0


class Ratio(NamedTuple):
    """The ratio of the bill to the list price over time, for all of a seller's models or for one."""

    heading: Heading
    stretches: list[RatioStretch]
    add_to_prices: str  # empty if no stretch is cheaper than the operator's prices

    @property
    def is_dearer(self) -> bool:
        return any(stretch.is_dearer for stretch in self.stretches)


def find_ratios(differences: Sequence[Difference], seller: str, own_prices: OwnPrices) -> list[Ratio]:
    """Return the seller's ratio if one fits every model, and otherwise each model's that is steady."""
    rows = [row for row in differences if row.shared_listed]
    found: dict[Heading, list[RatioStretch]] = {}
    stretches = [] if any(row.has_own_price for row in rows) else _split(rows)
    if stretches:
        found["sellers", seller] = stretches
    else:
        by_model = defaultdict(list)
        for row in rows:
            by_model[row.model].append(row)
        for model, its_rows in sorted(by_model.items()):
            if not all(row.takes_multiplier for row in its_rows):
                continue
            if stretches := _split(its_rows):
                found["models", model] = stretches
    has_contract = ("sellers", seller) in own_prices.entries
    return [
        Ratio(
            heading,
            stretches,
            _format_entries(heading, _plan_entries(heading, stretches, own_prices, has_contract)),
        )
        for heading, stretches in found.items()
    ]


def _split(rows: Sequence[Difference]) -> list[RatioStretch]:
    """Split rows into stretches with one ratio each. Return none if there is no such pattern."""
    stretches: list[RatioStretch] = []
    for _, group in groupby(rows, lambda row: row.day):
        day = RatioStretch(list(group))
        longer = RatioStretch(stretches[-1].rows + day.rows) if stretches else None
        if longer and longer.is_steady:
            stretches[-1] = longer
        else:
            stretches.append(day)
    steady = [one for one in stretches if one.is_steady and (len(one.rows) > 1 or len(rows) == 1)]
    # A price may change in the middle of a day, which then fits neither side.
    return steady if len(stretches) - 1 <= len(steady) <= _MOST_STRETCHES else []


def _plan_entries(
    heading: Heading, stretches: Sequence[RatioStretch], own_prices: OwnPrices, has_contract: bool
) -> RatioSteps:
    """Return the heading's multipliers as they should be, with those of the operator's that stay in force."""
    if not any(stretch.is_cheaper for stretch in stretches):
        return {}
    schedule = {entry.since: entry.multiplier for entry in own_prices.entries.get(heading, ())}
    follows_change = False
    for stretch in stretches:
        start = datetime.combine(stretch.first_day, time(), UTC)
        end = datetime.combine(stretch.rows[-1].day, time(), UTC)
        if stretch.is_cheaper:
            # Earlier days keep the operator's prices, if there are any: they may be lower still.
            if stretch is stretches[0] and not schedule and not has_contract:
                start = EPOCH
            schedule = {since: value for since, value in schedule.items() if not start <= since <= end}
            schedule[start] = stretch.multiplier
        elif follows_change:
            entry = own_prices.get(*heading, start)
            schedule[start] = entry.multiplier if entry else None
        follows_change = stretch.is_cheaper
    return schedule


def _format_entries(heading: Heading, schedule: RatioSteps) -> str:
    """Return the TOML for --prices that gives a heading these multipliers, each from its `since` on."""
    title = format_heading(*heading)
    if [*schedule] != [EPOCH]:
        title = f"[{title}]"
    entries = []
    for since, multiplier in sorted(schedule.items()):
        lines = [title]
        if since != EPOCH:
            lines.append(f"since = {since.isoformat().removesuffix('T00:00:00+00:00')}")
        if multiplier is None:
            lines.append("# the usual price")
        else:
            lines.append(f"multiplier = {format_decimal(multiplier)}")
        entries.append("\n".join(lines))
    return "\n\n".join(entries)
