"""What reconciling has to know of a seller, and the items that its reports come down to."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from decimal import Decimal
from enum import StrEnum
from functools import lru_cache
from typing import NamedTuple, TypeAlias

from ...config.reconcile import ReconcileSettings
from ...prices.names import find_common_name
from ...prices.rates import ZERO
from ..period import Period
from .rows import ReportRow

NO_MODEL = ""  # the line for fees, such as those for searches
Query: TypeAlias = dict[str, str | int | list[str]]


class Report(StrEnum):
    COST = "cost"
    USAGE = "usage"


class TokenKind(NamedTuple):
    """No token is of two kinds."""

    unit: str  # the name of its rate in `Rates`
    tier: str | None  # None for the standard one


@dataclass
class BilledItem:
    """One row of a cost report, or of a usage report."""

    report: Report
    model: str | None  # None if the report is not grouped by model
    owners: Mapping[str, str]  # its workspace, project and key, each under the flag that chooses it
    tokens: dict[TokenKind, int] = field(default_factory=dict)
    token_dollars: Decimal = ZERO
    other_dollars: Decimal = ZERO


class Vendor(NamedTuple):
    id: str
    name: str
    url: str
    delay: timedelta  # after its end, until a day's reports are taken to be whole
    bucket_times: tuple[str, str]  # the names of a bucket's start and end
    day_column: str
    unbilled_tier: str | None  # one that its cost report leaves out
    make_headers: Callable[[str], dict[str, str]]
    list_queries: Callable[[Period, ReconcileSettings], Iterator[tuple[str, Query]]]  # with their paths
    filters_by_itself: bool  # whether those queries do the narrowing
    read_item: Callable[[ReportRow], BilledItem | None]  # None for a row that stands for an idle day


def name_tier(tier: str | None) -> str | None:
    """Only the tiers that have prices of their own."""
    return tier if tier in ("batch", "flex", "priority") else None


@lru_cache(maxsize=1024)
def name_model(name: str) -> str:
    """One name for an id, its aliases and a console's "Claude Haiku 4.5"."""
    name = find_common_name("-".join(name.split()))
    if not name.startswith("claude-"):
        return name
    # The ids of Claude 3 have the version first, and some of its display names have it last.
    return re.sub(r"^claude-([a-z]+)-(3(-\d)?)$", r"claude-\2-\1", re.sub(r"-(0|latest)$", "", name))
