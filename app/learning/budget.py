"""Who may spend how much of the budget. No I/O.

A wildcard route answers any name that a caller makes up. So models stand in tiers by their traffic, and
each tier, together with those below it, may use only a share of the budget. Daily checks may use it all.
"""

from bisect import bisect_right
from collections.abc import Mapping
from itertools import product

from ..measure.check import can_check, estimate_check
from ..measure.probes import Probe, estimate_cost
from ..usage.buckets import CREATION, INPUT, INPUTS, READ, Counts
from .needs import Need

TIER_WEIGHTS = (5, 25, 125)  # where the second, third and fourth tier begin
SHARES = (0.25, 0.5, 0.7, 0.9, 1)
CHECKS_TIER = len(SHARES) - 1
# A model adds hidden instructions for tools and thinking, and the first probes know nothing of its tokenizer.
MARGIN, HIDDEN_TOKENS = 1.25, 1500
LIKELY_MARGIN = 1.1


def is_check(need: Need) -> bool:
    """Whether two probes for each shape will do. Otherwise the route is measured in full."""
    return not need.gaps and all(map(can_check, need.due))


def choose_tier(need: Need) -> int:
    if is_check(need):
        return CHECKS_TIER
    return max(bisect_right(TIER_WEIGHTS, need.model_weight), int(need.was_measured))


def estimate_need(need: Need) -> int:
    if is_check(need):
        return sum(map(estimate_check, need.due)) + 2 * HIDDEN_TOKENS
    deployments = len({signature.pins for signature in need.signatures}) or 1
    return estimate_cost([need.route])[1] * min(deployments, 4) + 2 * HIDDEN_TOKENS


def fits(spent: Mapping[int, int], tier: int, cost: int, limit: int) -> bool:
    """`spent` is by tier, and already includes `cost`."""
    for upper in range(tier, len(SHARES)):
        # Where a share is less than one measurement, the lowest tier must leave room for a second one.
        least = min(cost, limit if upper else limit - cost)
        if sum(tokens for own, tokens in spent.items() if own <= upper) > max(SHARES[upper] * limit, least):
            return False
    return True


def bound_tokens(probe: Probe) -> int:
    """What is set aside before a probe is sent."""
    return int(probe.estimated_tokens * MARGIN) + HIDDEN_TOKENS


def count_tokens(probe: Probe, counts: Counts) -> int:
    """What an answered probe cost. Its treatment is not known yet, so this is the largest likely reading."""
    readings = [
        counts.get(INPUT, 0) + written + read
        for written, read in product((0, counts.get(CREATION, 0)), (0, counts.get(READ, 0)))
    ]
    likely = [one for one in readings if probe.tokens <= one <= probe.estimated_tokens * LIKELY_MARGIN]
    return max(likely, default=max(sum(counts.get(key, 0) for key in INPUTS), probe.estimated_tokens))
