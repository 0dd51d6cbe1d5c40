"""What a translation layer's headers and habits add to a bill: who really worked, and what it hides."""

from msgspec import structs

from ..shapes.catalog import Catalog
from ..telemetry.record import clip
from ..usage.buckets import CREATION, READ
from ..usage.charges import FREE, Bill, Caveat, Certainty, Charge, sum_by_model
from ..usage.filters import Reading
from ..usage.request import Requested
from .headers import decode, make_getter

LITELLM = b"x-litellm-version"
REMEMBERED_ANSWERS = 20_000
SHORTEST_RANDOM_ID = 24  # servers that give every answer the same id use a short one


class AnswerMemory:
    """LiteLLM replays a Message from its response cache with no header to say so, but with the old id."""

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
        key = hash((answer_id, reading.bill.calls))
        return self._newer.setdefault(key, self._older.get(key, record_id)) != record_id


def correct_bill(
    reading: Reading, requested: Requested, headers: dict[bytes, bytes], *, is_chat_stream: bool
) -> Bill:
    bill, usage = reading.bill, reading.reported.usage or {}
    if b"x-litellm-cache-key" in headers:
        return FREE
    if bill.certainty is not Certainty.EXACT:
        return bill
    if "web_search_options" in requested.special_features and not bill.calls[0].web_search_requests:
        return Bill(Certainty.PARTIAL, Caveat.UNCOUNTED_PART, bill.calls)
    if LITELLM not in headers:
        return bill
    # Its tool loops report only their last call.
    if any(feature.startswith(("mcp", "advisor")) for feature in requested.special_features):
        return Bill(Certainty.UNVERIFIED, Caveat.HIDDEN_CALLS, bill.calls)
    # Its own compaction names no model, and does not split its prompt into buckets.
    if any(CREATION not in one and READ not in one for one in usage.get("iterations") or ()):
        return Bill(Certainty.UNVERIFIED, Caveat.HIDDEN_CALLS, bill.calls)
    # If its backend reports nothing, it ends a Chat stream with an estimate, which has no details.
    if is_chat_stream and not usage.get("prompt_tokens_details"):
        return Bill(Certainty.UNVERIFIED, Caveat.DOUBTED, bill.calls)
    return bill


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
    if model == requested_model and (b"x-litellm-model-id" in headers or b"x-litellm-model-group" in headers):
        model = catalog.find_fallback_model(requested_model, make_getter(headers)) or model
    if (real_name := decode(headers, b"x-litellm-model-name")) and real_name != model:
        model, alias = real_name, model
    named = [
        structs.replace(call, model=clip(call.model or model), alias=None if call.model else clip(alias))
        for call in bill.calls
    ]
    return sum_by_model(named)
