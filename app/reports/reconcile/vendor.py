"""What reconciling has to know of a seller, and the items that its reports come down to."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import date, timedelta
from decimal import Decimal
from enum import StrEnum
from functools import lru_cache
from math import prod
from typing import NamedTuple, TypeAlias

from ...config.reconcile import ReconcileSettings
from ...prices.names import find_common_name
from ...prices.rates import ZERO
from ..period import Period
from .rows import ReportRow

NO_MODEL = ""  # the line for fees, such as those for searches
FREE_TIER = "incentivized"  # OpenAI's free tokens for sharing data
NO_PREMIUM = Decimal(1)
# The most that each of these multiplies a rate by. The usage reports don't count such tokens apart.
_PREMIUMS = {"long context": Decimal(2), "fast": Decimal(6), "us": Decimal("1.1")}
LineKey: TypeAlias = tuple[date, str]  # the day and the model
ApiQuery: TypeAlias = dict[str, str | int | list[str]]


class Report(StrEnum):
    COST = "cost"
    USAGE = "usage"


class TokenKind(NamedTuple):
    """A class of tokens with a rate of its own. No token is of two kinds."""

    unit: str  # the name of its rate in `Rates`
    tier: str | None  # None for the standard one


@dataclass
class BilledItem:
    """One row of a cost report, or of a usage report."""

    report: Report
    model: str | None  # None if the report is not grouped by model
    # The id and the name of its workspace, project and key, if given, under the flag that chooses each.
    owners: Mapping[str, list[str]]
    tokens: dict[TokenKind, int] = field(default_factory=dict)
    token_dollars: Decimal = ZERO
    other_dollars: Decimal = ZERO
    tier: str | None = None  # of a cost, if its label names one
    premium: Decimal = NO_PREMIUM  # at most this many times the usual rate, by what its label says

    @property
    def dollars(self) -> Decimal:
        return self.token_dollars + self.other_dollars


class Vendor(NamedTuple):
    """How to fetch and read one seller's reports."""

    id: str
    name: str
    url: str
    delay: timedelta  # after its end, until a day's reports are taken to be whole
    bucket_times: tuple[str, str]  # the names of a bucket's start and end
    day_column: str
    usage_column: str  # one that only its usage export has
    account_flag: str  # chooses a part of an account
    unbilled_tier: str | None  # one that its cost report leaves out
    make_headers: Callable[[str], dict[str, str]]
    list_queries: Callable[[Period, ReconcileSettings], Iterator[tuple[str, ApiQuery]]]  # with their paths
    filters_by_itself: bool  # whether those queries do the narrowing
    read_item: Callable[[ReportRow], BilledItem | None]  # None for a row that stands for an idle day


def normalize_tier(tier: str | None) -> str | None:
    """Return a tier's usual name if it has prices of its own, and None for the standard tier."""
    tier = (tier or "").lower().removesuffix("-tier")
    return tier if tier in ("batch", "flex", "priority", FREE_TIER) else None


def find_premium(*terms: str) -> Decimal:
    """Return the most that a cost's terms, such as "fast", can multiply its rate by."""
    return prod((_PREMIUMS.get(term.lower(), NO_PREMIUM) for term in terms), start=NO_PREMIUM)


@lru_cache(maxsize=1024)
def normalize_model(name: str) -> str:
    """Return one name for a model's id, its aliases and a console's "Claude Haiku 4.5"."""
    name = find_common_name("-".join(name.split()))
    if name.startswith("ft:"):  # a cost report names a fine-tune only by its base
        return f"ft-{find_common_name(name.split(':')[1])}"
    if not name.startswith("claude-"):
        return name
    # The ids of Claude 3 have the version first, and some of its display names have it last.
    return re.sub(r"^claude-([a-z]+)-(3(-\d)?)$", r"claude-\2-\1", re.sub(r"-(0|latest)$", "", name))
