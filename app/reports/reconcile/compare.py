"""Splits the difference between a billed and a recorded line into its causes.

Tokens are weighed by their list rates. The seller's dollars are shared between the tokens that both sides
have and those that only it has, and the ledger's dollars likewise. What is left is the same tokens at
another price. So the causes add up to the difference, and a discount is not taken for missing tokens.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time
from decimal import Decimal
from functools import partial

from ...prices.book import PriceBook
from ...prices.rates import ZERO, Rates
from ...usage.charges import Charge
from .recorded import Recorded, RecordedLine, get_rate
from .statement import BilledLine, Statement
from .vendor import TokenKind

CAUSES = ("rate", "unrecorded", "excess", "other")
# A write that one side takes for another lifetime, or a token of another tier, is still the same token.
_BUCKETS = (("input",), ("write", "write_1h", "write_12h"), ("read",), ("output",))
_FINEST = Decimal("1e-10")  # below this are a float's last digits


@dataclass
class Difference:
    day: date
    model: str
    billed: Decimal
    recorded: Decimal
    causes: dict[str, Decimal] = field(default_factory=lambda: dict.fromkeys(CAUSES, ZERO))
    unrecorded_tokens: int = 0
    excess_tokens: int = 0
    # Of the tokens that both sides have. The second is at list rates, and zero if there are none.
    shared_billed: Decimal = ZERO
    shared_listed: Decimal = ZERO
    has_own_price: bool = False

    @property
    def amount(self) -> Decimal:
        return self.billed - self.recorded


def compare(statement: Statement, recorded: Recorded, book: PriceBook) -> Iterator[Difference]:
    for day, model in sorted(statement.lines.keys() | recorded.lines.keys()):
        if day not in statement.days or (model and day in statement.lumped_days):
            continue
        theirs = statement.lines.get((day, model), BilledLine())
        ours = recorded.lines.get((day, model), RecordedLine())
        billed = (theirs.token_dollars + theirs.other_dollars).quantize(_FINEST)
        row = Difference(day, model, billed, ours.token_dollars + ours.other_dollars)
        if not (billed or row.recorded or theirs.tokens or ours.tokens):
            continue
        if day in statement.counted_days and day not in statement.lumped_days:
            _explain_tokens(row, theirs, ours, partial(_find_rates, book, recorded.vendor.url, row))
        row.causes["other"] = row.amount - sum(row.causes.values())
        yield row


def _find_rates(book: PriceBook, url: str, row: Difference, tier: str | None) -> Rates | None:
    call = Charge(row.model, 0, 0, 0, 0, service_tier=tier)
    return book.find_rates(url, call, datetime.combine(row.day, time(), UTC))


def _explain_tokens(
    row: Difference, theirs: BilledLine, ours: RecordedLine, find_rates: Callable[[str | None], Rates | None]
) -> None:
    their_tokens, our_tokens, worth = theirs.tokens, ours.tokens, ours.worth
    if (row.billed and not their_tokens) or (ours.token_dollars and not our_tokens):
        return  # dollars for something that one side does not count in tokens, such as images
    weights = {kind: get_rate(find_rates(kind.tier), kind) for kind in their_tokens - our_tokens}
    weights |= {kind: worth[kind] / count for kind, count in our_tokens.items()}
    row.unrecorded_tokens, unrecorded = _weigh_surplus(their_tokens, our_tokens, weights)
    row.excess_tokens, excess = _weigh_surplus(our_tokens, their_tokens, weights)
    shared = sum(worth.values(), ZERO) - excess
    causes, billed = row.causes, theirs.token_dollars.quantize(_FINEST)
    causes["unrecorded"] = _share(billed, unrecorded, shared + unrecorded)
    causes["excess"] = -_share(ours.token_dollars, excess, shared + excess)
    causes["rate"] = billed - ours.token_dollars - causes["unrecorded"] - causes["excess"]
    if not ours.is_unpriced:
        row.shared_billed, row.shared_listed = billed - causes["unrecorded"], shared.quantize(_FINEST)
        row.has_own_price = ours.has_own_price


def _weigh_surplus(
    tokens: Counter[TokenKind], others: Counter[TokenKind], weights: Mapping[TokenKind, Decimal]
) -> tuple[int, Decimal]:
    """How many tokens the other side lacks, and their worth as the kinds that it has fewer of."""
    count, worth = 0, ZERO
    for units in _BUCKETS:
        gaps = {kind: tokens[kind] - others[kind] for kind in {*tokens, *others} if kind.unit in units}
        if (lacking := sum(gaps.values())) > 0:
            fewer = {kind: gap for kind, gap in gaps.items() if gap > 0}
            count += lacking
            worth += (
                sum((gap * weights[kind] for kind, gap in fewer.items()), ZERO)
                * lacking
                / sum(fewer.values())
            )
    return count, worth


def _share(dollars: Decimal, part: Decimal, whole: Decimal) -> Decimal:
    return (dollars * part / whole).quantize(_FINEST) if whole else ZERO
