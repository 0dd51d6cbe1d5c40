"""A report, as every format sees it."""

from collections import defaultdict
from dataclasses import dataclass, field
from decimal import Decimal

from .period import Period
from .rates import ZERO
from .rows import Row, Rows


@dataclass
class Unpriced:
    requests: int = 0
    tokens: int = 0


@dataclass
class Report:
    period: Period
    by: tuple[str, ...]
    price_sources: list[str]
    rows: Rows = field(default_factory=Rows)
    total: Row = field(default_factory=Row)
    # The costs that are not exact, each under one reason. They add up to the cost less the exact cost.
    cost_by_reason: dict[str, Decimal] = field(default_factory=lambda: defaultdict(Decimal))
    unpriced: dict[str, Unpriced] = field(default_factory=lambda: defaultdict(Unpriced))  # by model
    priced_as: list[tuple[str, str]] = field(default_factory=list)  # each model, and the listing for it
    cache_savings: Decimal = ZERO
    double_counted_tokens: int = 0
    double_counted_cost: Decimal = ZERO
    settled_requests: int = 0  # stored as unverified, and exact by a later measurement
    notices: list[str] = field(default_factory=list)
    # These two are filled only for charts, and do not depend on `by`.
    cost_by_day_and_model: dict[tuple[str, str], Decimal] = field(
        default_factory=lambda: defaultdict(Decimal)
    )
    cost_by_tenant_and_model: dict[tuple[str, str], Decimal] = field(
        default_factory=lambda: defaultdict(Decimal)
    )

    def list_reasons(self) -> list[tuple[str, int, Decimal | None]]:
        """Each reason with its requests and its cost, dearest first. The cost is None if nobody knows it."""
        reasons = sorted((self.total.not_exact or {}).items())
        listed = [(reason, requests, self.cost_by_reason.get(reason)) for reason, requests in reasons]
        return sorted(listed, key=lambda one: -(one[2] or 0))

    def list_unpriced(self) -> list[tuple[str, Unpriced]]:
        return sorted(self.unpriced.items(), key=lambda item: (-item[1].tokens, item[0]))
