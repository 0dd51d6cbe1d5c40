"""A rough estimate of what cut streams add to the bill, from the whole answers of the same model."""

from collections import defaultdict
from dataclasses import dataclass, field
from decimal import Decimal

from ..prices.book import Cost
from ..prices.rates import ZERO
from ..records.record import Record
from ..usage.charges import Caveat
from .grouping import RowKey

BYTES_PER_TOKEN = 4  # where no answer of the model came whole
CUT = (Caveat.CUT_SHORT, Caveat.CUT_BEFORE_COUNTS, Caveat.NO_ANSWER)
_FINEST = Decimal("1e-6")


@dataclass
class _Sums:
    requests: int = 0
    request_bytes: int = 0
    for_prompts: Decimal = ZERO
    for_output: Decimal = ZERO

    def add(self, other: "_Sums") -> None:
        for name, value in vars(other).items():
            setattr(self, name, getattr(self, name) + value)


@dataclass
class UnreportedCosts:
    """Both are by the model that was asked for, since a cut answer may name no other."""

    whole: dict[str | None, _Sums] = field(default_factory=lambda: defaultdict(_Sums))
    # What is known of the cut ones. Their bytes are those of the prompts that were not counted.
    cut: dict[tuple[RowKey, str | None], _Sums] = field(default_factory=lambda: defaultdict(_Sums))

    def take(self, record: Record, cost: Cost, key: RowKey) -> None:
        """`cost` is that of its last call."""
        if not record.request_bytes or cost.is_under_plan:
            return
        for_output = cost.call.output_tokens * cost.rates.output * cost.scale if cost.rates else ZERO
        if record.caveat in CUT:
            sums = self.cut[key, record.model]
            sums.request_bytes += 0 if record.charges else record.request_bytes
            rates = cost.tariff.get_rates(cost.call, record.started_at)
            if rates and not record.charges:
                sums.for_prompts += record.request_bytes // BYTES_PER_TOKEN * rates.input * cost.scale
        elif cost.amount and record.complete:
            sums = self.whole[record.model]
            sums.request_bytes += record.request_bytes
            sums.for_prompts += cost.amount - for_output
        else:
            return
        sums.requests += 1
        sums.for_output += for_output

    def estimate(self) -> dict[RowKey, Decimal]:
        estimates: dict[RowKey, Decimal] = defaultdict(Decimal)
        for (key, model), cut in self.cut.items():
            estimate = cut.for_prompts
            if whole := self.whole.get(model):
                estimate = whole.for_prompts * cut.request_bytes / whole.request_bytes
                estimate += max(whole.for_output * cut.requests / whole.requests - cut.for_output, ZERO)
            estimates[key] += max(estimate, ZERO).quantize(_FINEST)
        return estimates
