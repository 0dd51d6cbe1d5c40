"""Why a price is not exact. reports/reasons.py has the sentence and the remedy for each."""

from enum import StrEnum, auto


class Doubt(StrEnum):
    """Where several apply to one call, the first in this list is reported."""

    SUBSCRIPTION = auto()
    NO_PRICE = auto()
    # A stated figure was used in place of the list price.
    FIGURE_DIFFERS = auto()
    FIGURE_ALONE = auto()
    # The counts that were priced may not be the ones that are billed.
    WRITES_HIDDEN = auto()
    REFUSAL = auto()
    # The list is not to be trusted here.
    MOVING_ALIAS = auto()
    CONTEXT = auto()
    LIST_WRONG = auto()
    CACHE = auto()
    LEFT_OUT = auto()
    IN_PROPORTION = auto()
    # The answer does not tell enough.
    AS_ASKED = auto()
    UNPRICED_PART = auto()
    OVERAGE = auto()
    SUMMED = auto()
    # Nothing confirms that the list price is the one that is paid.
    DEPLOYMENT_DIFFERS = auto()
    SELLER_UNKNOWN = auto()
    PRICE_VARIES = auto()


_RANKS = {doubt: rank for rank, doubt in enumerate(Doubt)}


def choose_doubt(one: Doubt | None, other: Doubt | None) -> Doubt | None:
    """Return the one of two doubts that is reported."""
    if one and other:
        return min(one, other, key=_RANKS.__getitem__)
    return one or other
