"""Adds up hits and misses, by row."""

from decimal import Decimal

from msgspec import Struct

from ...prices.book import Cost
from ...prices.doubts import Doubt
from ...prices.rates import ZERO
from .misses import Cause, Finding, Omission


class Loss(Struct, frozen=True, gc=False):
    requests: int = 0
    tokens: int = 0
    cost: Decimal = ZERO


NO_LOSS = Loss()


class CacheRow(Struct, gc=False):
    """Its requests, tokens and cost are those whose counts can be trusted."""

    requests: int = 0
    prompt_tokens: int = 0
    read_tokens: int = 0
    cost: Decimal = ZERO
    lost_cost: Decimal = ZERO
    losses: dict[Cause, Loss] = {}
    omissions: dict[Omission, int] = {}
    unpriced_misses: int = 0  # a plan's too
    estimated_misses: int = 0
    _long_lifetime_saving: Decimal = ZERO
    _could_last_longer: bool = False

    @property
    def long_lifetime_saving(self) -> Decimal | None:
        """None unless a prefix expired for which a longer lifetime could be had."""
        return self._long_lifetime_saving if self._could_last_longer else None

    def list_causes(self) -> list[Cause]:
        """The dearest first."""
        return sorted(self.losses, key=lambda cause: (-self.losses[cause].cost, -self.losses[cause].tokens))

    def add(self, finding: Finding, costs: list[Cost]) -> None:
        """One request, with those of its calls that belong to this row."""
        if omission := finding.omission:
            self.omissions[omission] = self.omissions.get(omission, 0) + 1
            if not omission.has_true_counts:
                return
        self.requests += 1
        for cost in costs:
            self.prompt_tokens += cost.call.buckets.prompt_tokens
            self.read_tokens += cost.call.cache_read_input_tokens
            self.cost += cost.amount
        if miss := finding.miss:
            loss, (cost,) = self.losses.get(miss.cause, NO_LOSS), costs
            self.losses[miss.cause] = Loss(
                loss.requests + 1, loss.tokens + miss.tokens, loss.cost + miss.cost
            )
            self.lost_cost += miss.cost
            if not cost.rates or cost.doubt is Doubt.SUBSCRIPTION:
                self.unpriced_misses += 1
            elif cost.doubt:
                self.estimated_misses += 1
        if finding.long_lifetime_saving is not None:
            self._long_lifetime_saving += finding.long_lifetime_saving
            self._could_last_longer |= miss is not None and miss.cause is Cause.EXPIRED
