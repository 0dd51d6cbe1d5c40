"""Splits the difference between a billed and a recorded line into its causes.

Tokens are weighed by their list rates. The seller's dollars are shared between the tokens that both sides
have and those that only it has, and the ledger's dollars likewise. What is left is the same tokens at
another price. So the causes add up to the difference, and a discount is not taken for missing tokens.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time
from decimal import Decimal
from functools import partial
from math import isqrt

from ...prices.book import PriceBook
from ...prices.rates import ZERO, Rates
from ...usage.charges import make_charge
from ..formats.text import CENT
from .recorded import Recorded, RecordedLine, get_rate
from .statement import BilledLine, Statement
from .vendor import TokenKind

CAUSES = ("rate", "unrecorded", "excess", "other")
# A write that one side takes for another lifetime, or a token of another tier, is still the same token.
_BUCKETS = (("input",), ("write", "write_1h", "write_12h"), ("read",), ("output",))
_FINEST = Decimal("1e-10")  # below this are a float's last digits
_SAME_PRICE = Decimal("0.003")  # of a row's dollars


@dataclass
class Difference:
    """One day's bill for one model, beside the ledger's figure."""

    day: date
    model: str
    billed: Decimal
    recorded: Decimal
    causes: dict[str, Decimal] = field(default_factory=lambda: dict.fromkeys(CAUSES, ZERO))
    unrecorded_tokens: int = 0
    excess_tokens: int = 0
    cut_estimate: Decimal = ZERO  # the part of the difference that cancelled streams explain
    free_tokens_cost: Decimal = ZERO  # what the ledger charged for free tokens, which `rate` includes
    cost_rows: int = 0  # as in `BilledLine`
    is_counted: bool = False  # the seller's reports have token counts by model for that day
    is_priced: bool = True
    # The tokens that both sides have, apart from free ones: as billed, and at list rates.
    # Both are zero where the row shows nothing about prices.
    shared_billed: Decimal = ZERO
    shared_listed: Decimal = ZERO
    # As in `RecordedLine`.
    has_own_price: bool = False
    takes_multiplier: bool = True

    @property
    def amount(self) -> Decimal:
        return self.billed - self.recorded

    @property
    def price_gap(self) -> Decimal:
        """How much more the seller billed for the same tokens, apart from free ones."""
        return self.causes["rate"] + self.free_tokens_cost

    @property
    def rounding(self) -> Decimal:
        """The largest price gap that rounding can explain.

        A console rounds each row of its export to the cent. Such errors grow with the root of their number.
        """
        leeway = abs(self.shared_billed) * _SAME_PRICE
        return leeway if self.billed % CENT else leeway + max(2, isqrt(self.cost_rows)) * CENT

    @property
    def is_dearer(self) -> bool:
        """True if the seller billed more than the operator's prices."""
        return self.price_gap > self.rounding

    @property
    def is_cheaper(self) -> bool:
        return self.price_gap < -self.rounding


def price_billed_tokens(
    statement: Statement, url: str, book: PriceBook
) -> tuple[dict[date, Decimal], set[date]]:
    """Return what each day's tokens in the seller's reports cost at list rates, apart from free ones.

    Also return the days on which some tokens have no price.
    """
    dollars: dict[date, Decimal] = defaultdict(Decimal)
    unpriced_days = set()
    for (day, model), line in statement.lines.items():
        for kind, count in (line.tokens - line.free).items():
            if rates := _find_rates(book, url, day, model, kind.tier):
                dollars[day] += count * get_rate(rates, kind)
            else:
                unpriced_days.add(day)
    return dollars, unpriced_days


def compare(statement: Statement, recorded: Recorded, book: PriceBook) -> Iterator[Difference]:
    """Yield a row for each day and model that either side has, in order."""
    billed_days = {day for (day, _), line in statement.lines.items() if line.token_dollars}
    for day, model in sorted(statement.lines.keys() | recorded.lines.keys()):
        if day not in statement.days or (model and day in statement.lumped_days):
            continue
        theirs = statement.lines.get((day, model), BilledLine())
        ours = recorded.lines.get((day, model), RecordedLine())
        billed = (theirs.token_dollars + theirs.other_dollars).quantize(_FINEST)
        row = Difference(
            day, model, billed, ours.token_dollars + ours.other_dollars, cost_rows=theirs.cost_rows
        )
        if not (billed or row.recorded or theirs.tokens or ours.tokens):
            continue
        # A day with no bill at all needs no counts.
        has_counts = day in statement.counted_days or day not in billed_days
        row.is_counted = has_counts and day not in statement.lumped_days
        if row.is_counted:
            _explain_tokens(row, theirs, ours, partial(_find_rates, book, recorded.vendor.url, day, model))
        row.causes["other"] = row.amount - sum(row.causes.values())
        missing = row.causes["unrecorded" if row.is_counted else "other"]
        row.cut_estimate = max(min(ours.cut_estimate, missing), ZERO)
        yield row


def _find_rates(book: PriceBook, url: str, day: date, model: str, tier: str | None) -> Rates | None:
    call = make_charge(model, service_tier=tier)
    return book.find_rates(url, call, datetime.combine(day, time(), UTC))


def _explain_tokens(
    row: Difference, theirs: BilledLine, ours: RecordedLine, find_rates: Callable[[str | None], Rates | None]
) -> None:
    """Fill in the row's causes that concern tokens: `unrecorded`, `excess` and `rate`."""
    their_tokens = theirs.tokens
    our_tokens = ours.tokens
    if (row.billed and not their_tokens) or (ours.token_dollars and not our_tokens):
        return  # dollars for something that one side does not count in tokens, such as images
    weights = {kind: get_rate(find_rates(kind.tier), kind) for kind in their_tokens - our_tokens}
    weights |= {kind: ours.worth[kind] / count for kind, count in our_tokens.items()}
    row.unrecorded_tokens, unrecorded = _weigh_surplus(their_tokens, our_tokens, weights)
    row.excess_tokens, excess = _weigh_surplus(our_tokens, their_tokens, weights)
    shared = sum(ours.worth.values(), ZERO) - excess
    billed = theirs.token_dollars.quantize(_FINEST)
    causes = row.causes
    # The reports don't say which requests were free. Tokens that the ledger lacks are taken to be the
    # free ones first, so that no `unrecorded` cost stands against a `free` one that only cancels it.
    free_unrecorded = min(_weigh(theirs.free & (their_tokens - our_tokens), weights), unrecorded)
    unrecorded -= free_unrecorded
    free = min(_weigh(+theirs.free, weights) - free_unrecorded, shared)
    causes["unrecorded"] = _share(billed, unrecorded, shared - free + unrecorded)
    causes["excess"] = -_share(ours.token_dollars, excess, shared + excess)
    row.free_tokens_cost = _share(ours.token_dollars + causes["excess"], free, shared)
    at_our_prices = billed + row.free_tokens_cost - ours.token_dollars - causes["excess"]
    is_weighed = not unrecorded or (
        _can_weigh_tiers(theirs, ours, find_rates)
        and not _may_be_premium(at_our_prices, causes["unrecorded"], theirs.premium)
    )
    if not is_weighed:  # then our prices are taken to be right, since nothing shows another
        causes["unrecorded"] = max(at_our_prices, ZERO)
    causes["rate"] = billed - ours.token_dollars - causes["unrecorded"] - causes["excess"]
    row.is_priced = not ours.is_unpriced
    if row.is_priced and is_weighed:
        row.shared_billed = billed - causes["unrecorded"]
        row.shared_listed = (shared - free).quantize(_FINEST)
        row.has_own_price = ours.has_own_price
        row.takes_multiplier = ours.takes_multiplier


def _can_weigh_tiers(
    theirs: BilledLine, ours: RecordedLine, find_rates: Callable[[str | None], Rates | None]
) -> bool:
    """True if each billed tier, such as flex, has token counts in the reports and rates in the price list."""
    counted = {kind.tier for kind in theirs.tokens if kind.tier}
    new_rates = map(find_rates, counted - {kind.tier for kind in ours.tokens})
    return theirs.tiers <= counted and all(rates and not rates.doubt for rates in new_rates)


def _may_be_premium(dollars: Decimal, estimate: Decimal, premium: Decimal) -> bool:
    """True if missing tokens may cost `dollars` and not their estimate, since only some had a premium."""
    return estimate / premium < dollars < estimate * premium


def _weigh_surplus(
    tokens: Counter[TokenKind], others: Counter[TokenKind], weights: Mapping[TokenKind, Decimal]
) -> tuple[int, Decimal]:
    """Return how many of `tokens` are missing from `others`, and what those are worth."""
    count = 0
    worth = ZERO
    for units in _BUCKETS:
        gaps = {kind: tokens[kind] - others[kind] for kind in {*tokens, *others} if kind.unit in units}
        if (lacking := sum(gaps.values())) > 0:
            fewer = {kind: gap for kind, gap in gaps.items() if gap > 0}
            count += lacking
            worth += _weigh(fewer, weights) * lacking / sum(fewer.values())
    return count, worth


def _weigh(tokens: Mapping[TokenKind, int], weights: Mapping[TokenKind, Decimal]) -> Decimal:
    return sum((count * weights[kind] for kind, count in tokens.items()), ZERO)


def _share(dollars: Decimal, part: Decimal, whole: Decimal) -> Decimal:
    """Return the share of `dollars` that `part` is of `whole`."""
    return (dollars * part / whole).quantize(_FINEST) if whole else ZERO
