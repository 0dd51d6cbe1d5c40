"""What LiteLLM's headers and habits add to a bill: who really worked, and what it hides."""

from collections.abc import Callable

from msgspec import structs

from ..records.record import clip
from ..shapes.catalog import Catalog
from ..usage import litellm
from ..usage.charges import FREE, Bill, Caveat, Certainty, Charge, sum_by_model
from ..usage.filters import Reading
from ..usage.request import Requested
from .apis import RequestKind
from .headers import decode, make_getter
from .upstream import Answer

# The proxy keeps headers as bytes.
VERSION, DEPLOYMENT = litellm.VERSION_HEADER.encode(), litellm.DEPLOYMENT_HEADER.encode()
GROUP, MODEL = litellm.GROUP_HEADER.encode(), litellm.MODEL_HEADER.encode()
CACHE_HIT, COST = litellm.CACHE_HIT_HEADER.encode(), litellm.COST_HEADER.encode()


def correct_bill(
    reading: Reading, kind: RequestKind, requested: Requested, answer: Answer, is_repeat: Callable[[], bool]
) -> Bill:
    """The body's own bill, made less certain by what the request and the response's headers show."""
    bill = reading.bill
    if answer.headers.get(CACHE_HIT):
        return FREE
    if VERSION in answer.headers and bill.calls:
        if kind is not RequestKind.FETCH and is_repeat():
            return Bill(Certainty.UNVERIFIED, Caveat.MAYBE_REPLAYED, bill.calls)
        if bill.certainty is Certainty.EXACT and (
            caveat := _find_litellm_caveat(reading, kind, requested, answer)
        ):
            return Bill(Certainty.UNVERIFIED, caveat, bill.calls)
    asks_for_searches = "web_search_options" in requested.special_features
    if asks_for_searches and bill.certainty is Certainty.EXACT and not bill.calls[0].web_search_requests:
        return Bill(Certainty.PARTIAL, Caveat.UNCOUNTED_PART, bill.calls)
    return bill


def _find_litellm_caveat(
    reading: Reading, kind: RequestKind, requested: Requested, answer: Answer
) -> Caveat | None:
    usage = reading.reported.usage or {}
    # Its tool loops report only their last call.
    if any(feature.startswith(("mcp", "advisor")) for feature in requested.special_features):
        return Caveat.HIDDEN_CALLS
    if litellm.has_unsplit_iterations(usage):
        return Caveat.HIDDEN_CALLS
    # It serves single inputs from its cache, and counts them as if they had been paid for.
    if kind is RequestKind.EMBEDDING:
        return Caveat.MAYBE_REPLAYED
    # If its backend reports nothing, it ends a stream with an estimate, which has no details.
    has_details = usage.get("prompt_tokens_details") or usage.get("input_tokens_details")
    return (
        Caveat.DOUBTED
        if kind is RequestKind.COMPLETION and answer.mode == "stream" and not has_details
        else None
    )


def name_charges(
    bill: Bill,
    requested_model: str | None,
    served_model: str | None,
    headers: dict[bytes, bytes],
    catalog: Catalog,
) -> tuple[Charge, ...]:
    """One charge for each model. A call that names none was made by the model that answered."""
    model, alias = served_model or requested_model, None
    if len(bill.calls) > 1 and bill.calls[-1].model == served_model:
        # The response names the fallback that answered, and the unnamed calls came before that one.
        model = requested_model or served_model
    if model == requested_model and (DEPLOYMENT in headers or GROUP in headers):
        model = catalog.find_fallback_model(requested_model, make_getter(headers)) or model
    if (real_name := decode(headers, MODEL)) and real_name != model:
        model, alias = real_name, model
    named = [
        structs.replace(call, model=clip(call.model or model), alias=None if call.model else clip(alias))
        for call in bill.calls
    ]
    return sum_by_model(named)
