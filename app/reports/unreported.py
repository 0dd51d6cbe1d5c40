"""A rough estimate of what cut streams add to the bill, from the whole answers of the same model."""

from collections import defaultdict
from collections.abc import Container
from dataclasses import astuple, dataclass
from decimal import Decimal

from ..prices.book import Cost
from ..prices.rates import ZERO
from ..records.record import Record
from ..usage.charges import Caveat
from .grouping import Grouping, RowKey

BYTES_PER_TOKEN = 4  # where no answer of the model came whole
CUT = (Caveat.CUT_SHORT, Caveat.CUT_BEFORE_COUNTS, Caveat.NO_ANSWER)
_FINEST = Decimal("1e-6")
_NO_ROW: RowKey = ()


@dataclass(slots=True)
class _Sums:
    requests: int = 0
    request_bytes: int = 0
    for_prompts: Decimal = ZERO
    for_output: Decimal = ZERO

    def add(self, requests: int, request_bytes: int, for_prompts: Decimal, for_output: Decimal) -> None:
        self.requests += requests
        self.request_bytes += request_bytes
        self.for_prompts += for_prompts
        self.for_output += for_output


class UnreportedCosts:
    def __init__(self, grouping: Grouping) -> None:
        self._grouping = grouping
        # Both are by the model that was asked for, since a cut answer may name no other.
        self._whole = defaultdict[str | None, _Sums](_Sums)
        # What is known of the cut ones. Their bytes are those of the prompts that were not counted.
        self._cut = defaultdict[tuple[RowKey, str | None], _Sums](_Sums)

    def take(self, record: Record, cost: Cost) -> None:
        """`cost` is that of its last call."""
        if not record.request_bytes or cost.is_under_plan:
            return
        if record.caveat in CUT:
            uncounted = 0 if record.charges else record.request_bytes
            rates = cost.tariff.get_rates(cost.call, record.started_at)
            for_prompt = uncounted // BYTES_PER_TOKEN * rates.input * cost.scale if rates else ZERO
            if self._grouping.select(record, [cost]):
                key = self._grouping.make_key(record, cost)
                self._cut[key, record.model].add(1, uncounted, for_prompt, cost.for_output)
        elif cost.amount and record.complete:
            for_prompt = cost.amount - cost.for_output
            self._whole[record.model].add(1, record.request_bytes, for_prompt, cost.for_output)

    def merge_all_but(self, kept: Container[RowKey]) -> None:
        """The estimates for the other rows then stand under a key that no row has."""
        for key, model in list(self._cut):
            if key != _NO_ROW and key not in kept:
                self._cut[_NO_ROW, model].add(*astuple(self._cut.pop((key, model))))

    def estimate(self) -> dict[RowKey, Decimal]:
        estimates: dict[RowKey, Decimal] = defaultdict(Decimal)
        for (key, model), cut in self._cut.items():
            estimate = cut.for_prompts
            if whole := self._whole.get(model):
                estimate = whole.for_prompts * cut.request_bytes / whole.request_bytes
                estimate += max(whole.for_output * cut.requests / whole.requests - cut.for_output, ZERO)
            estimates[key] += max(estimate, ZERO).quantize(_FINEST)
        return estimates
