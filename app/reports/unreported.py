"""Estimates what cut streams add to the bill, from the same model's whole answers on the same UTC day."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from itertools import groupby

from ..prices.rates import ZERO
from ..usage.charges import Caveat
from .priced import PricedRequest

BYTES_PER_TOKEN = 4  # where no answer of the model came whole
CUT = (Caveat.CUT_SHORT, Caveat.CUT_BEFORE_COUNTS, Caveat.NO_ANSWER)
_FINEST = Decimal("1e-6")


@dataclass(slots=True)
class _WholeAnswers:
    requests: int = 0
    request_bytes: int = 0
    cost: Decimal = ZERO
    for_output: Decimal = ZERO


def add_unreported_costs(requests: Iterable[PricedRequest]) -> Iterator[PricedRequest]:
    """Pass requests on. The cut ones follow the rest of their day, since their estimates need all of it."""
    for _, days_requests in groupby(requests, lambda request: request.record.started_at.date()):
        # By the model that was asked for, since a cut answer may name no other.
        whole: dict[str | None, _WholeAnswers] = defaultdict(_WholeAnswers)
        cut = []
        for request in days_requests:
            record = request.record
            cost = request.costs[-1]
            if record.request_bytes and not cost.is_under_plan:
                if record.caveat in CUT:
                    cut.append(request)
                    continue
                if cost.amount and record.complete:
                    answers = whole[record.model]
                    answers.requests += 1
                    answers.request_bytes += record.request_bytes
                    answers.cost += cost.amount
                    answers.for_output += cost.for_output
            yield request
        for request in cut:
            request.unreported_cost = _estimate(request, whole.get(request.record.model)).quantize(_FINEST)
            yield request


def _estimate(request: PricedRequest, whole: _WholeAnswers | None) -> Decimal:
    """Return the cost of a prompt that was not counted, and of the rest of a usual answer."""
    record = request.record
    cost = request.costs[-1]
    uncounted_bytes = 0 if record.charges else record.request_bytes or 0
    if whole:
        for_prompt = (whole.cost - whole.for_output) * uncounted_bytes / whole.request_bytes
        for_output = whole.for_output / whole.requests - cost.for_output
        return max(for_prompt, ZERO) + max(for_output, ZERO)
    rates = cost.tariff.get_rates(cost.call, record.started_at)
    return uncounted_bytes // BYTES_PER_TOKEN * rates.input * cost.scale if rates else ZERO
