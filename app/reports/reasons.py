"""Why a cost is not exact: a kind and a cause. `explanations.py` has what people are told about each."""

from typing import NamedTuple

from ..prices.cost import Cost
from ..prices.doubts import Doubt
from ..records.caveats import SENTENCES
from ..records.record import Record
from ..usage.charges import Caveat, Certainty
from .explanations import EXPLANATIONS, Explanation

# Programs know a reason by this text, in CSV and JSON, so none may change.
_DOUBT_SENTENCES = {
    Doubt.NO_PRICE: "the model has no price",
    Doubt.SUBSCRIPTION: "a plan paid for it",
    Doubt.SELLER_UNKNOWN: "nothing shows who sold it, so a list price was assumed",
    Doubt.PRICE_VARIES: "its seller's prices vary by place or deal, so a list price was assumed",
    Doubt.FIGURE_DIFFERS: "a layer's own figure differs from the list price, and was used",
    Doubt.DEPLOYMENT_DIFFERS: "the list price was used, but the cost that this deployment stated"
    " just before or after differs",
    Doubt.FIGURE_ALONE: "only a layer's own figure prices it",
    Doubt.MOVING_ALIAS: "the name is an alias that moves from one model to the next",
    Doubt.LIST_WRONG: "the price list is known to get this model, fee or day wrong",
    Doubt.CONTEXT: "the prices have no rate for the service tier, speed or region, so the standard "
    "rate was used",
    Doubt.CACHE: "the prices have no rate for this use of the cache, so the nearest rate was used",
    Doubt.LEFT_OUT: "a fee or a rate is missing from the prices, so that part was left out",
    Doubt.IN_PROPORTION: "its entry in --prices lacks a rate that it needed, so the list's was taken in "
    "proportion",
    Doubt.AS_ASKED: "the answer does not confirm a tier, lifetime, tool or payer, so it was priced as"
    " the request asked",
    Doubt.WRITES_HIDDEN: "a layer left out the cache writes, so they were priced as input, or as the "
    "request asked",
    Doubt.UNPRICED_PART: "the answer has a count or an item that no rule prices",
    Doubt.SUMMED: "the counts add up several prompts, which may lie on either side of a rate's threshold",
    Doubt.REFUSAL: "the model refused in a category that is not known to be free or billed, and it "
    "was taken as free",
    Doubt.OVERAGE: "it went beyond a plan's limit, and was priced by the token",
}
_SENTENCES = {str(cause): sentence for cause, sentence in [*_DOUBT_SENTENCES.items(), *SENTENCES.items()]}
_CAUSES = {str(cause): cause for cause in EXPLANATIONS}
_NO_CAUSE = Explanation("The record does not say why.")
_NEEDS_NO_REASON = (Certainty.EXACT, Certainty.FREE)


class Reason(NamedTuple):
    kind: str  # a record's certainty, or "estimated", "unpriced" or "subscription"
    cause: Caveat | Doubt | None

    @property
    def explanation(self) -> Explanation:
        return EXPLANATIONS[self.cause] if self.cause else _NO_CAUSE

    @property
    def code(self) -> str:
        """The reason's name in line items, such as `estimated:seller_unknown`."""
        return f"{self.kind}:{self.cause or ''}"

    @classmethod
    def from_code(cls, code: str) -> "Reason":
        kind, _, cause = code.partition(":")
        return cls(kind, _CAUSES.get(cause))

    def __str__(self) -> str:
        """Return its name in CSV and JSON."""
        return f"{self.kind}: {_SENTENCES[self.cause]}" if self.cause else self.kind


UNPRICED = Reason("unpriced", Doubt.NO_PRICE)
SUBSCRIPTION = Reason("subscription", Doubt.SUBSCRIPTION)


def list_reasons(record: Record, cost: Cost) -> tuple[Reason, ...]:
    """Return why the cost of one call is not exact. It is exact if there is no reason."""
    if cost.doubt is Doubt.SUBSCRIPTION:
        return (SUBSCRIPTION,)
    reasons: tuple[Reason, ...] = ()
    if record.certainty not in _NEEDS_NO_REASON and _rests_on_counts(record, cost):
        reasons = (Reason(record.certainty.value, record.caveat),)
    if cost.doubt is Doubt.NO_PRICE:
        return (*reasons, UNPRICED)
    if cost.doubt and not reasons:
        return (Reason("estimated", cost.doubt),)
    return reasons


def _rests_on_counts(record: Record, cost: Cost) -> bool:
    """Return whether the cost depends on the record's counts. A stated cost makes up for missing ones."""
    if cost.is_sellers_charge and record.caveat is Caveat.UNCOUNTED_PART:
        return False
    return bool(record.charges) or not cost.amount
