"""How each maker's prompt cache behaves."""

import re
from datetime import timedelta
from functools import lru_cache
from typing import NamedTuple

from ...prices.cost import Cost
from ...prices.names import find_common_name, find_maker
from ...prices.price_list import BUNDLED
from ...prices.rates import USUAL_CACHE_MINIMUM
from ...prices.sellers import find_seller_at
from ...records.record import Record

# The shortest prompt that each model caches. The first pattern that matches holds.
_MINIMUMS = {
    r"claude-(opus-4-[56]|haiku-4-5)": 4096,
    r"claude-(opus-4-7|3-.*haiku)": 2048,
    r"claude-(opus-5|fable|mythos-5|\w+-5-[5-9])": 512,
}


class CacheRules(NamedTuple):
    needs_breakpoint: bool
    lifetime: timedelta  # from the start of the last request that used the prefix
    long_lifetime: timedelta | None  # for a higher price of writes


ANTHROPIC = CacheRules(True, timedelta(minutes=5), timedelta(hours=1))
OPENAI = CacheRules(False, timedelta(minutes=30), timedelta(hours=12))  # the models that bill writes
OTHERS = CacheRules(False, timedelta(minutes=5), None)  # they may keep a prefix longer, and promise nothing
OPENAI_EXTENDED = CacheRules(False, timedelta(hours=24), None)  # at most, so no pause proves an expiry


def find_rules(record: Record, cost: Cost) -> tuple[CacheRules, int]:
    """Return the rules of the model's cache, and the fewest tokens that it caches."""
    listing = cost.tariff.listing
    rates = cost.rates
    model = listing.model.id if listing else cost.tariff.name
    maker, minimum, may_last_a_day = _look_up(model)
    bills_writes = rates is not None and rates.write > rates.input
    if maker == "anthropic" or (not maker and bills_writes and record.endpoint == "/v1/messages"):
        return ANTHROPIC, minimum
    if maker == "openai" and bills_writes:
        return OPENAI, minimum
    if may_last_a_day:
        return OPENAI_EXTENDED, minimum
    return OTHERS, minimum


@lru_cache(maxsize=1024)
def is_vendors_host(upstream: str | None) -> bool:
    """True if the upstream is a vendor itself, so that no relay can have dropped the cache counts."""
    seller = find_seller_at(upstream or "", BUNDLED)
    return seller is not None and seller.id != "openrouter"


@lru_cache(maxsize=1024)
def _look_up(model: str) -> tuple[str | None, int, bool]:
    """Return a model's maker, its minimum of tokens, and whether its cache may last a day."""
    name = find_common_name(model)
    minimums = (tokens for pattern, tokens in _MINIMUMS.items() if re.match(pattern, name))
    return find_maker(name), next(minimums, USUAL_CACHE_MINIMUM), name.startswith(("gpt-4.1", "gpt-5"))
