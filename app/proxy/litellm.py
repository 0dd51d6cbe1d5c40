"""What LiteLLM's headers and habits add to a bill: who really worked, and what it hides."""

import re
from base64 import b64decode
from collections.abc import Callable
from contextlib import suppress
from urllib.parse import urlsplit

from msgspec import structs

from ..records.record import clip
from ..usage import litellm
from ..usage.charges import FREE, Caveat, Certainty, Charge, MeteredUsage, sum_by_model
from ..usage.errors import MAY_HAVE_WORKED
from ..usage.filters import Reading
from ..usage.request import Requested
from .apis import COSTS_NOTHING, RequestKind
from .headers import decode, make_getter
from .upstream import ResponseHead

# The proxy keeps headers as bytes.
VERSION, DEPLOYMENT = litellm.VERSION_HEADER.encode(), litellm.DEPLOYMENT_HEADER.encode()
GROUP, MODEL = litellm.GROUP_HEADER.encode(), litellm.MODEL_HEADER.encode()
CACHE_HIT, COST = litellm.CACHE_HIT_HEADER.encode(), litellm.COST_HEADER.encode()
FALLBACKS, RETRIES = litellm.FALLBACKS_HEADER.encode(), litellm.RETRIES_HEADER.encode()
API_BASE, GUARDRAILS = litellm.API_BASE_HEADER.encode(), litellm.GUARDRAILS_HEADER.encode()
_INNER_VERSION = litellm.VENDORS_PREFIX.encode() + VERSION  # of a LiteLLM behind this one
_match_decoded_id = re.compile(rb"litellm:custom_llm_provider:[^;]*;model_id:([^;]*);").match


def is_litellm(answer: ResponseHead) -> bool:
    return VERSION in answer.headers


def infer_headers(response_id: str | None) -> dict[bytes, bytes]:
    """Return the headers that LiteLLM omits on a socket. Its ids name it and the deployment, in base64."""
    try:
        found = _match_decoded_id(b64decode((response_id or "").removeprefix("resp_") + "=="))
    except ValueError:
        return {}
    if not found:
        return {}
    headers = {VERSION: b"unknown"}
    if found[1] != b"None":
        headers[DEPLOYMENT] = found[1]
    return headers


def correct_metering(
    reading: Reading,
    kind: RequestKind,
    requested: Requested,
    answer: ResponseHead,
    is_repeat: Callable[[], bool],
) -> MeteredUsage:
    """The body's own bill, as LiteLLM's headers and habits change it."""
    metered, headers = reading.metered, answer.headers
    if headers.get(CACHE_HIT):
        return FREE
    if kind in COSTS_NOTHING:
        return metered
    if metered is FREE:
        is_blocked = answer.status == 400 and headers.get(GUARDRAILS)
        was_retried = _counts_any(answer, RETRIES)
        return MAY_HAVE_WORKED if is_blocked or was_retried or read_stated_cost(reading, answer) else metered
    if not is_litellm(answer) or not metered.calls:
        return metered
    if is_repeat():
        return MeteredUsage(Certainty.UNVERIFIED, Caveat.MAYBE_REPLAYED, metered.calls)
    if answer.mode == "stream" and _may_be_estimate(reading, answer):
        return MeteredUsage(Certainty.UNVERIFIED, Caveat.MAYBE_ESTIMATED, metered.calls)
    if metered.certainty is Certainty.EXACT and (caveat := _find_caveat(reading, kind, requested, answer)):
        return MeteredUsage(Certainty.UNVERIFIED, caveat, metered.calls)
    if metered.certainty is Certainty.EXACT and had_other_attempts(reading, requested, answer):
        return MeteredUsage(Certainty.PARTIAL, Caveat.OTHER_ATTEMPTS, metered.calls)
    return metered


def had_other_attempts(reading: Reading, requested: Requested, answer: ResponseHead) -> bool:
    """An attempt that timed out or broke off may have been billed too."""
    if _counts_any(answer, RETRIES) or _counts_any(answer, FALLBACKS):
        return True
    if reading.reported.has_changed_id:  # a fallback within a stream
        return True
    return FALLBACKS not in answer.headers and _find_fallback(requested.model, answer) is not None


def read_stated_cost(reading: Reading, answer: ResponseHead) -> float | None:
    if COST in answer.headers:
        return litellm.read_cost(decode(answer.headers, COST))
    usage = reading.reported.usage
    return litellm.read_cost(usage.get("cost")) if usage and is_litellm(answer) else None


def read_api_base(answer: ResponseHead) -> str | None:
    """Where LiteLLM sent the request. Only the host is kept, since the rest may hold a key."""
    deployment = _look_up(answer)
    if url := decode(answer.headers, API_BASE) or (deployment and deployment.api_base):
        with suppress(ValueError):
            return clip(urlsplit(url).hostname) or "unreadable"
        return "unreadable"
    return None


def find_real_model(answer: ResponseHead) -> str | None:
    """With its provider's prefix. Older releases send no header for it, but list their deployments."""
    if MODEL in answer.headers:
        return decode(answer.headers, MODEL)
    return deployment.model if (deployment := _look_up(answer)) else None


def name_charges(
    metered: MeteredUsage, requested_model: str | None, served_model: str | None, answer: ResponseHead
) -> tuple[Charge, ...]:
    """One charge for each model. A call that names none was made by the model that answered."""
    model, alias = served_model or requested_model, None
    if len(metered.calls) > 1 and metered.calls[-1].model == served_model:
        # The response names the fallback that answered, and the unnamed calls came before that one.
        model = requested_model or served_model
    if DEPLOYMENT in answer.headers or GROUP in answer.headers or MODEL in answer.headers:
        if model == requested_model:
            model = _find_fallback(requested_model, answer) or model
        if (real_name := find_real_model(answer)) and real_name != model:
            model, alias = real_name, model
    named = [
        structs.replace(call, model=clip(call.model or model), alias=None if call.model else clip(alias))
        for call in metered.calls
    ]
    return sum_by_model(named)


def _counts_any(answer: ResponseHead, header: bytes) -> bool:
    return answer.headers.get(header, b"0") != b"0"


def _look_up(answer: ResponseHead) -> litellm.ListedDeployment | None:
    return answer.upstream.deployments.by_id.get(answer.headers.get(DEPLOYMENT, b""))


def _find_fallback(requested_model: str | None, answer: ResponseHead) -> str | None:
    """The model that answered in place of the requested one, which the response itself may still name."""
    deployment, groups = _look_up(answer), answer.upstream.deployments.groups
    if deployment and requested_model in groups and FALLBACKS not in answer.headers:
        return None if requested_model in deployment.groups else deployment.groups[0]
    return answer.upstream.shapes.catalog.find_fallback_model(requested_model, make_getter(answer.headers))


def _may_be_estimate(reading: Reading, answer: ResponseHead) -> bool:
    """False for a bill that is unverified for another reason, unless measuring could make it exact."""
    metered = reading.metered
    if metered.certainty is Certainty.UNVERIFIED and metered.caveat is not Caveat.NOT_MEASURED:
        return False
    if answer.upstream.deployments.is_counter_off and _INNER_VERSION not in answer.headers:
        return False
    return litellm.may_be_estimate(reading.reported)


def _find_caveat(
    reading: Reading, kind: RequestKind, requested: Requested, answer: ResponseHead
) -> Caveat | None:
    usage = reading.reported.usage or {}
    # Its tool loops report only their last call.
    if any(feature.startswith(("mcp", "advisor")) for feature in requested.special_features):
        return Caveat.HIDDEN_CALLS
    if litellm.has_unsplit_iterations(usage):
        return Caveat.HIDDEN_CALLS
    # It serves single inputs from its cache, and counts them as if they had been paid for.
    # The only sign is that such an answer has no backend's address.
    if kind is RequestKind.EMBEDDING and API_BASE not in answer.headers:
        return Caveat.MAYBE_REPLAYED
    # If its backend reported only the input, it ends an OpenAI-style stream with an output count of zero.
    is_openai_stream = answer.mode == "stream" and reading.reported.start_usage is None
    return Caveat.DOUBTED if is_openai_stream and not reading.metered.calls[0].output_tokens else None
