"""The costs that upstreams state, and whether they agree with the price list."""

from decimal import Decimal

from msgspec import structs

from ..records.record import Record
from ..usage.charges import Certainty
from .cost import Cost
from .doubts import Doubt
from .rates import ZERO
from .sellers import read_dollars

_ROUNDING_SHARE = Decimal("1e-4")
_ROUNDING_DOLLARS = Decimal("1e-9")
_FINEST_SCALE = Decimal("1e-8")


def read_layers_figure(record: Record) -> Decimal | None:
    """Return what a layer such as LiteLLM says that the request cost."""
    # LiteLLM prices an advisor's and a fallback's calls as the requested model's.
    if record.certainty is Certainty.FREE or len(record.charges) > 1:
        return None
    if record.stated_cost:
        return read_dollars(record.stated_cost)
    usage = record.upstream_usage
    return read_dollars(usage["cost"]) if usage and "cost" in usage else None


def agrees_with_list(figure: Decimal, costs: list[Cost]) -> bool:
    """True if a layer's figure is the list price of these calls, with or without their multiplier.

    Some releases of LiteLLM leave out the searches or the cache writes, or charge the cache's writes, its
    reads or both as input too. Such a figure still shows that the rates are the list's.
    """
    listed = ZERO
    for cost in costs:
        if not cost.rates:
            return False
        listed += cost.amount
    tolerance = figure * _ROUNDING_SHARE + _ROUNDING_DOLLARS
    if abs(figure - listed) <= tolerance:
        return True

    searches = writes = writes_as_input = reads_as_input = ZERO
    for cost in costs:
        call = cost.call
        rates = cost.rates
        assert rates
        searches += call.web_search_requests * rates.search
        only_writes = structs.replace(
            call, input_tokens=0, cache_read_input_tokens=0, output_tokens=0, web_search_requests=0
        )
        writes += rates.apply(only_writes).amount
        writes_as_input += call.cache_creation_input_tokens * rates.input
        reads_as_input += call.cache_read_input_tokens * rates.input
    left_out = (ZERO, -searches, -writes, -searches - writes)
    counted_twice = (writes_as_input, reads_as_input, writes_as_input + reads_as_input)
    return any(
        abs(figure - (listed + error) * factor) <= tolerance
        for factor in (1, costs[-1].tariff.multiplier)
        for error in (*left_out, *counted_twice)
    )


def take_figure(costs: list[Cost], figure: Decimal, doubt: Doubt | None) -> None:
    """Make a stated figure the cost of these calls, and share it among them as the list would."""
    listed = sum(cost.amount for cost in costs)
    for cost in costs:
        factor = (figure / listed).quantize(_FINEST_SCALE) if listed else ZERO
        cost.rescale(factor)
        cost.doubt = doubt
    costs[-1].amount = figure - sum(cost.amount for cost in costs[:-1])
