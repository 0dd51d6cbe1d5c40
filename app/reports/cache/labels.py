"""The labels that a line item gets for its use of the prompt cache. `sums.py` adds the items up by them."""

from ...prices.cost import Cost
from ...prices.doubts import Doubt
from ...prices.rates import USUAL_CACHE_MINIMUM
from .causes import MissCause
from .misses import CacheFinding, Omission

# Each cause, detail and omission is a label too.
COUNTED = "counted"  # its counts can be trusted, so it is in the hit rate
LONG_PROMPT = "long_prompt"  # long enough to be cached
UNPRICED_MISS = "unpriced_miss"  # its model has no price, or a subscription paid for it
ESTIMATED_MISS = "estimated_miss"
COULD_LAST_LONGER = "could_last_longer"  # its prefix expired, and a longer lifetime can be had


def list_cache_labels(finding: CacheFinding, cost: Cost) -> tuple[str, ...]:
    """Return a call's labels: why it was left out, whether it counts, and what kind of miss it had."""
    omission = finding.omission
    labels: list[str] = [omission] if omission else []
    if not omission or omission.has_true_counts:
        labels.append(COUNTED)
    if omission is not Omission.NOT_EXACT and cost.call.buckets.prompt_tokens >= USUAL_CACHE_MINIMUM:
        labels.append(LONG_PROMPT)
    if not finding.miss:
        return tuple(labels)
    labels += filter(None, (finding.miss.cause, finding.miss.detail))
    if not cost.rates or cost.doubt is Doubt.SUBSCRIPTION:
        labels.append(UNPRICED_MISS)
    elif cost.doubt:
        labels.append(ESTIMATED_MISS)
    if finding.miss.cause is MissCause.EXPIRED and finding.long_lifetime_saving is not None:
        labels.append(COULD_LAST_LONGER)
    return tuple(labels)
