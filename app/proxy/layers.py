"""What a translation layer's headers and habits add to a bill: who really worked, and what it hides."""

from collections.abc import Callable

from msgspec import structs

from ..shapes.catalog import GROUP_HEADER, Catalog
from ..shapes.model import DEPLOYMENT_HEADER, VERSION_HEADER
from ..telemetry.record import clip
from ..usage.buckets import COUNTS, has_unsplit_iterations
from ..usage.charges import FREE, Bill, Caveat, Certainty, Charge, sum_by_model
from ..usage.filters import Reading
from ..usage.request import Requested
from .apis import Kind
from .headers import decode, make_getter
from .upstream import Answer

LITELLM, DEPLOYMENT, GROUP = VERSION_HEADER.encode(), DEPLOYMENT_HEADER.encode(), GROUP_HEADER.encode()
_MAIN_COUNTS = (*COUNTS, "prompt_tokens", "completion_tokens")
REMEMBERED_ANSWERS = 20_000
SHORTEST_RANDOM_ID = 24  # servers that give every answer the same id use a short one


class AnswerMemory:
    """LiteLLM does not always say that it replays an answer from its cache. But a replay has the old id."""

    def __init__(self) -> None:
        self._newer: dict[int, str] = {}
        self._older: dict[int, str] = {}

    def has_seen(self, reading: Reading, record_id: str) -> bool:
        """Whether another request had an answer with this id and these counts."""
        answer_id = reading.reported.id or ""
        if len(answer_id) < SHORTEST_RANDOM_ID:
            return False
        if len(self._newer) >= REMEMBERED_ANSWERS:
            self._newer, self._older = {}, self._newer
        # The upstream's own counts, since our reading of them changes when a shape is learnt.
        usage = reading.reported.usage or {}
        key = hash((answer_id, *[str(usage.get(name)) for name in _MAIN_COUNTS]))
        return self._newer.setdefault(key, self._older.get(key, record_id)) != record_id


def correct_bill(
    reading: Reading, kind: Kind, requested: Requested, answer: Answer, is_repeat: Callable[[], bool]
) -> Bill:
    """The body's own bill, made less certain by what the request and the response's headers show."""
    bill = reading.bill
    if answer.headers.get(b"x-litellm-cache-key"):
        return FREE
    if LITELLM in answer.headers and bill.calls:
        if kind is not Kind.FETCH and is_repeat():
            return Bill(Certainty.UNVERIFIED, Caveat.MAYBE_REPLAYED, bill.calls)
        if bill.certainty is Certainty.EXACT and (
            caveat := _find_litellm_caveat(reading, kind, requested, answer)
        ):
            return Bill(Certainty.UNVERIFIED, caveat, bill.calls)
    asks_for_searches = "web_search_options" in requested.special_features
    if asks_for_searches and bill.certainty is Certainty.EXACT and not bill.calls[0].web_search_requests:
        return Bill(Certainty.PARTIAL, Caveat.UNCOUNTED_PART, bill.calls)
    return bill


def _find_litellm_caveat(reading: Reading, kind: Kind, requested: Requested, answer: Answer) -> Caveat | None:
    usage = reading.reported.usage or {}
    # Its tool loops report only their last call.
    if any(feature.startswith(("mcp", "advisor")) for feature in requested.special_features):
        return Caveat.HIDDEN_CALLS
    if has_unsplit_iterations(usage):
        return Caveat.HIDDEN_CALLS
    # It serves single inputs from its cache, and counts them as if they had been paid for.
    if kind is Kind.EMBEDDING:
        return Caveat.MAYBE_REPLAYED
    # If its backend reports nothing, it ends a stream with an estimate, which has no details.
    has_details = usage.get("prompt_tokens_details") or usage.get("input_tokens_details")
    return Caveat.DOUBTED if kind is Kind.COMPLETION and answer.mode == "stream" and not has_details else None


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
    if (real_name := decode(headers, b"x-litellm-model-name")) and real_name != model:
        model, alias = real_name, model
    named = [
        structs.replace(call, model=clip(call.model or model), alias=None if call.model else clip(alias))
        for call in bill.calls
    ]
    return sum_by_model(named)
