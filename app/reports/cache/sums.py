"""A row of `cache`: the hits and misses that its line items add up to."""

from collections.abc import Iterator
from decimal import Decimal
from typing import NamedTuple

from ...config.questions import RowKey
from ...prices.rates import ZERO
from ..line_items.sql import Breakdown, Ranking
from ..line_items.sums import LineItems, Sums
from .causes import DETAILS, Detail, MissCause
from .labels import COULD_LAST_LONGER, COUNTED, ESTIMATED_MISS, LONG_PROMPT, UNPRICED_MISS
from .misses import Omission

MOST_LOST_FIRST = Ranking("lost_cost")
_SUMMED = ("lost_cost", "long_lifetime_saving", "cost")
# shares of the long prompts' tokens
_FEW_HITS = 0.1
_EXPLAINED = 0.25


class LabelSums(NamedTuple):
    """The line items that have one label. The fields after `requests` are sums of columns."""

    requests: int = 0
    input_tokens: int = 0
    cache_creation_input_tokens: int = 0
    cache_read_input_tokens: int = 0
    cost: Decimal = ZERO
    lost_tokens: int = 0
    lost_cost: Decimal = ZERO

    @property
    def prompt_tokens(self) -> int:
        return self.input_tokens + self.cache_creation_input_tokens + self.cache_read_input_tokens


_BY_LABEL = Breakdown("cache_labels", LabelSums._fields[1:])
NOTHING = LabelSums()


class CacheRow:
    """The hits, misses and omissions of one group of requests."""

    def __init__(self, sums: Sums) -> None:
        by_label = {label: LabelSums(*figures) for label, figures in sums.by_label.items()}
        self.key: RowKey = sums.key
        self.lost_cost: Decimal = sums.figures[1]
        # None unless a prefix expired for which a longer lifetime could be had.
        self.long_lifetime_saving: Decimal | None = sums.figures[2] if COULD_LAST_LONGER in by_label else None
        self.counted = by_label.get(COUNTED, NOTHING)  # the requests whose counts can be trusted
        self.losses = {cause: by_label[cause] for cause in MissCause if cause in by_label}
        self.omissions = {one: by_label[one].requests for one in Omission if one in by_label}
        self.unpriced_misses = by_label.get(UNPRICED_MISS, NOTHING).requests
        self.estimated_misses = by_label.get(ESTIMATED_MISS, NOTHING).requests
        self.long_prompts = by_label.get(LONG_PROMPT, NOTHING)
        self._by_label = by_label

    @property
    def has_unexplained_low_hit_rate(self) -> bool:
        """True if its long prompts had hardly any cache hits, and misses explain little of that."""
        long = self.long_prompts
        has_few_hits = long.cache_read_input_tokens < _FEW_HITS * long.prompt_tokens
        return has_few_hits and long.lost_tokens < _EXPLAINED * long.prompt_tokens

    def find_detail(self, cause: MissCause) -> Detail | None:
        """Return the detail of a cause, if at least half of the cause's tokens have it."""
        detail = DETAILS.get(cause)
        if detail not in self._by_label:
            return None
        return detail if 2 * self._by_label[detail].lost_tokens >= self.losses[cause].lost_tokens else None

    def list_causes(self) -> list[MissCause]:
        """Return the causes of its misses, costliest first."""
        losses = self.losses
        return sorted(losses, key=lambda cause: (-losses[cause].lost_cost, -losses[cause].lost_tokens))


def list_cache_rows(
    items: LineItems, by: tuple[str, ...], ranking: Ranking = MOST_LOST_FIRST
) -> Iterator[CacheRow]:
    examined = items.having("cache_labels")
    return map(CacheRow, examined.add_up(by, _SUMMED, _BY_LABEL, ranking))


def add_up_cache(items: LineItems) -> CacheRow:
    return next(list_cache_rows(items, ()), None) or CacheRow(Sums((), (0, ZERO, ZERO), {}))
