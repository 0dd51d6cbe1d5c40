"""Why a cost is not exact: a kind and a cause in the data, and one sentence where it is shown."""

from typing import NamedTuple

from ..prices.rates import Doubt
from ..records.caveats import SENTENCES
from ..usage.charges import Caveat

_SENTENCES: dict[Caveat | Doubt, str] = {
    **SENTENCES,  # type: ignore[dict-item]
    Doubt.CONTEXT: "the prices have no rate for the service tier, speed or region,"
    " so the standard rate was used",
    Doubt.CACHE: "the prices have no rate for this use of the cache, so the nearest rate was used",
    Doubt.LEFT_OUT: "a fee or a rate is missing from the prices, so that part was left out",
    Doubt.NO_PRICE: "the model has no price",
}


class Reason(NamedTuple):
    kind: str  # a record's certainty, or "estimated" or "unpriced"
    cause: Caveat | Doubt | None

    @property
    def sentence(self) -> str:
        return _SENTENCES[self.cause] if self.cause else ""

    def __str__(self) -> str:
        return f"{self.kind}: {self.sentence}" if self.cause else self.kind


UNPRICED = Reason("unpriced", Doubt.NO_PRICE)
