"""The labels that a line item gets for its use of the prompt cache. `sums.py` adds the items up by them."""

from ...prices.cost import Cost
from ...prices.doubts import Doubt
from .misses import Cause, Finding

# Each cause and each omission is a label too.
COUNTED = "counted"  # its counts can be trusted, so it is in the hit rate
UNPRICED_MISS = "unpriced_miss"  # a plan's too
ESTIMATED_MISS = "estimated_miss"
COULD_LAST_LONGER = "could_last_longer"  # its prefix expired, and a longer lifetime can be had


def list_cache_labels(finding: Finding, cost: Cost) -> tuple[str, ...]:
    if omission := finding.omission:
        return (omission, COUNTED) if omission.has_true_counts else (omission,)
    if not finding.miss:
        return (COUNTED,)
    labels = [COUNTED, finding.miss.cause]
    if not cost.rates or cost.doubt is Doubt.SUBSCRIPTION:
        labels.append(UNPRICED_MISS)
    elif cost.doubt:
        labels.append(ESTIMATED_MISS)
    if finding.miss.cause is Cause.EXPIRED and finding.long_lifetime_saving is not None:
        labels.append(COULD_LAST_LONGER)
    return tuple(labels)
