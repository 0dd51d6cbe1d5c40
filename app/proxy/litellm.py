"""Corrects a record from LiteLLM's response headers: which model answered, and what its usage may hide."""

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
VERSION = litellm.VERSION_HEADER.encode()
DEPLOYMENT = litellm.DEPLOYMENT_HEADER.encode()
GROUP = litellm.GROUP_HEADER.encode()
MODEL = litellm.MODEL_HEADER.encode()
CACHE_HIT = litellm.CACHE_HIT_HEADER.encode()
COST = litellm.COST_HEADER.encode()
FALLBACKS = litellm.FALLBACKS_HEADER.encode()
RETRIES = litellm.RETRIES_HEADER.encode()
API_BASE = litellm.API_BASE_HEADER.encode()
GUARDRAILS = litellm.GUARDRAILS_HEADER.encode()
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
    """Return the body's metered usage, corrected for LiteLLM's cache hits, retries and estimates.

    `is_repeat` tells whether an earlier response had the same id and counts.
    """
    metered = reading.metered
    headers = answer.headers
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
    if answer.mode != "json" and _may_be_estimate(reading, answer):
        return MeteredUsage(Certainty.UNVERIFIED, Caveat.MAYBE_ESTIMATED, metered.calls)
    if metered.certainty is not Certainty.EXACT:
        return metered
    if caveat := _find_caveat(reading, kind, requested, answer):
        return MeteredUsage(Certainty.UNVERIFIED, caveat, metered.calls)
    if had_other_attempts(reading, requested, answer):
        return MeteredUsage(Certainty.PARTIAL, Caveat.OTHER_ATTEMPTS, metered.calls)
    return metered


def had_other_attempts(reading: Reading, requested: Requested, answer: ResponseHead) -> bool:
    """Return whether LiteLLM retried or fell back. The failed attempts may also have been billed."""
    if _counts_any(answer, RETRIES) or _counts_any(answer, FALLBACKS):
        return True
    if reading.reported.has_changed_id:  # a fallback within a stream
        return True
    return FALLBACKS not in answer.headers and _find_fallback(requested.model, answer) is not None


def read_stated_cost(reading: Reading, answer: ResponseHead) -> float | None:
    """Return the dollars that LiteLLM states for the response, in its header or in the usage, or None."""
    if COST in answer.headers:
        return litellm.read_cost(decode(answer.headers, COST))
    usage = reading.reported.usage
    return litellm.read_cost(usage.get("cost")) if usage and is_litellm(answer) else None


def read_api_base(answer: ResponseHead) -> str | None:
    """Return the host to which LiteLLM sent the request. The rest of the URL may hold a key."""
    deployment = _look_up(answer)
    url = decode(answer.headers, API_BASE) or (deployment and deployment.api_base)
    if url:
        with suppress(ValueError):
            return clip(urlsplit(url).hostname) or "unreadable"
        return "unreadable"
    return None


def find_real_model(answer: ResponseHead) -> str | None:
    """Return the model behind LiteLLM's alias, with its provider's prefix, or None if it is unknown.

    Older releases send no header for it, so their list of deployments is used.
    """
    if MODEL in answer.headers:
        return decode(answer.headers, MODEL)
    return deployment.model if (deployment := _look_up(answer)) else None


def name_charges(
    metered: MeteredUsage, requested_model: str | None, served_model: str | None, answer: ResponseHead
) -> tuple[Charge, ...]:
    """Return one charge for each model. A call with no model gets the real name of the one that answered."""
    model = served_model or requested_model
    alias = None
    if len(metered.calls) > 1 and metered.calls[-1].model == served_model:
        # The response names the fallback that answered, and the unnamed calls came before that one.
        model = requested_model or served_model
    if DEPLOYMENT in answer.headers or GROUP in answer.headers or MODEL in answer.headers:
        if model == requested_model:
            model = _find_fallback(requested_model, answer) or model
        real_name = find_real_model(answer)
        if real_name and real_name != model:
            alias = model
            model = real_name
    named = []
    for call in metered.calls:
        own_alias = None if call.model else clip(alias)
        named.append(structs.replace(call, model=clip(call.model or model), alias=own_alias))
    return sum_by_model(named)


def _counts_any(answer: ResponseHead, header: bytes) -> bool:
    """Return whether a header that holds a count, such as of retries, is present and not zero."""
    return answer.headers.get(header, b"0") != b"0"


def _look_up(answer: ResponseHead) -> litellm.ListedDeployment | None:
    """Return the entry in LiteLLM's list for the deployment that answered, or None."""
    return answer.upstream.deployments.by_id.get(answer.headers.get(DEPLOYMENT, b""))


def _find_fallback(requested_model: str | None, answer: ResponseHead) -> str | None:
    """Return the model that answered in place of the requested one, or None if there was no fallback."""
    deployment = _look_up(answer)
    groups = answer.upstream.deployments.groups
    if deployment and requested_model in groups and FALLBACKS not in answer.headers:
        return None if requested_model in deployment.groups else deployment.groups[0]
    return answer.upstream.shapes.catalog.find_fallback_model(requested_model, make_getter(answer.headers))


def _may_be_estimate(reading: Reading, answer: ResponseHead) -> bool:
    """Return whether to record this stream's counts as possibly estimated by LiteLLM.

    Return False if its token counter is known to be off, or if they are unverified for a reason that
    measuring can't fix.
    """
    metered = reading.metered
    if metered.certainty is Certainty.UNVERIFIED and metered.caveat is not Caveat.NOT_MEASURED:
        return False
    if answer.upstream.deployments.is_counter_off and _INNER_VERSION not in answer.headers:
        return False
    return litellm.may_be_estimate(reading.reported)


def _find_caveat(
    reading: Reading, kind: RequestKind, requested: Requested, answer: ResponseHead
) -> Caveat | None:
    """Return why LiteLLM's counts are unverified although the body looks exact, or None."""
    usage = reading.reported.usage or {}
    # LiteLLM's tool loops report only their last call.
    if any(feature.startswith(("mcp", "advisor")) for feature in requested.special_features):
        return Caveat.HIDDEN_CALLS
    if litellm.has_unsplit_iterations(usage):
        return Caveat.HIDDEN_CALLS
    # LiteLLM serves single embedding inputs from its cache, and counts them as if they had been paid for.
    # The only sign is that such an answer has no backend's address.
    if kind is RequestKind.EMBEDDING and API_BASE not in answer.headers:
        return Caveat.MAYBE_REPLAYED
    # If its backend reported only the input, LiteLLM ends an OpenAI-style stream with zero output tokens.
    is_openai_stream = answer.mode != "json" and reading.reported.start_usage is None
    return Caveat.DOUBTED if is_openai_stream and not reading.metered.calls[0].output_tokens else None
