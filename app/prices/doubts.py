"""Why a price is not exact. reports/reasons.py has the sentence and the remedy for each."""

from enum import StrEnum, auto


class Doubt(StrEnum):
    NO_PRICE = auto()
    SUBSCRIPTION = auto()
    # The price is not known. A layer's figure that agrees with the list ends these two.
    SELLER_UNKNOWN = auto()
    PRICE_VARIES = auto()
    # A stated figure stands against the list, or in its place.
    FIGURE_DIFFERS = auto()
    DEPLOYMENT_DIFFERS = auto()
    FIGURE_ALONE = auto()
    # The list is not to be trusted here.
    MOVING_ALIAS = auto()
    LIST_WRONG = auto()
    CONTEXT = auto()
    CACHE = auto()
    LEFT_OUT = auto()
    IN_PROPORTION = auto()
    # The answer does not tell enough.
    AS_ASKED = auto()
    WRITES_HIDDEN = auto()
    UNPRICED_PART = auto()
    SUMMED = auto()
    REFUSAL = auto()
    OVERAGE = auto()
