"""What is known of LiteLLM: its headers, its response cache, and what its usage can hide."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

import msgspec

from .buckets import COUNTS, CREATION, READ, Usage, has_cache_activity, has_prompt, keep_counts
from .verdicts import Reported

VERSION_HEADER = "x-litellm-version"
DEPLOYMENT_HEADER = "x-litellm-model-id"
GROUP_HEADER = "x-litellm-model-group"
MODEL_HEADER = "x-litellm-model-name"
FALLBACKS_HEADER = "x-litellm-attempted-fallbacks"
RETRIES_HEADER = "x-litellm-attempted-retries"
API_BASE_HEADER = "x-litellm-model-api-base"
GUARDRAILS_HEADER = "x-litellm-applied-guardrails"
CACHE_HIT_HEADER = "x-litellm-cache-key"
CALL_ID_HEADER = "x-litellm-call-id"
COST_HEADER = "x-litellm-response-cost"
KEY_HEADER = "x-litellm-api-key"
VENDORS_PREFIX = "llm_provider-"
DEPLOYMENTS_PATH = "/v1/model/info"
TOKEN_COUNTER_PATH = "/utils/token_counter"
COUNTER_IS_OFF = b'"token_counting_disabled"'  # the type of the error that it then gives there
WARM_UP_ID_PREFIX = "resp_warmup_"  # it answers a socket's warm-up itself if its backend has no sockets

# A pin is a response header that tells which release or deployment answered.
# A LiteLLM behind another LiteLLM shows under the prefixed names.
VERSION_HEADERS = (VENDORS_PREFIX + VERSION_HEADER, VERSION_HEADER)
PINNED_HEADERS = tuple(sorted((VENDORS_PREFIX + DEPLOYMENT_HEADER, DEPLOYMENT_HEADER, *VERSION_HEADERS)))

REMEMBERED_ANSWERS = 20_000
SHORTEST_RANDOM_ID = 24  # servers that give every answer the same id use a short one
_MAIN_COUNTS = (*COUNTS, "prompt_tokens", "completion_tokens")

GetHeader: TypeAlias = Callable[[str], str | None]


class ReplayDetector:
    """Detects responses that LiteLLM replays from its cache, by their repeated id and counts.

    LiteLLM does not always send the header that says so.
    """

    def __init__(self) -> None:
        self._newer: dict[int, str] = {}
        self._older: dict[int, str] = {}

    def is_replay(self, request_id: str, answer_id: str | None, usage: Usage | None) -> bool:
        """Remember this response, and return whether another request got the same id and counts."""
        if (key := identify_answer(answer_id, usage)) is None:
            return False
        if len(self._newer) >= REMEMBERED_ANSWERS:
            self._older = self._newer
            self._newer = {}
        return self._newer.setdefault(key, self._older.get(key, request_id)) != request_id


def identify_answer(answer_id: str | None, usage: Usage | None) -> int | None:
    """Return a hash that a replay shares with its original, or None if the id is too short to be unique.

    `usage` is the upstream's own, since the gateway's counts change when a shape is learnt.
    """
    if not answer_id or len(answer_id) < SHORTEST_RANDOM_ID:
        return None
    try:
        return hash((answer_id, *map((usage or {}).get, _MAIN_COUNTS)))
    except TypeError:  # a count is a list or an object
        return hash(answer_id)


def has_unsplit_iterations(usage: Mapping[str, Any]) -> bool:
    """Return whether an entry of `iterations` lacks both cache counts, as LiteLLM's own compaction does."""
    entries = usage.get("iterations")
    return isinstance(entries, list) and any(
        keep_counts(one).keys().isdisjoint((CREATION, READ)) for one in entries
    )


def may_be_estimate(reported: Reported) -> bool:
    """Return whether a stream's counts could be those that LiteLLM estimates when its backend reports none.

    Its token counter knows nothing of caches, so a cache count always comes from the backend.
    """
    usage = reported.usage or {}
    if reported.start_usage is not None:
        # A Messages stream that it translates begins with zeros. Any other it only passes on.
        has_iterations = usage.get("iterations") and not has_unsplit_iterations(usage)
        return not (has_prompt(reported.start_usage) or has_cache_activity(usage) or has_iterations)
    if not (usage.get("prompt_tokens_details") or usage.get("input_tokens_details")):
        return True
    # Claude reports its input first. If it then breaks off, older releases estimate only the output.
    if "completion_tokens" in usage:
        details = keep_counts(usage.get("completion_tokens_details"))
        has_text = usage["completion_tokens"] != details.get("reasoning_tokens")
        return CREATION in usage and has_text and details.get("text_tokens") == 0
    details = keep_counts(usage.get("output_tokens_details"))
    return "claude" in (reported.model or "") and "text_tokens" not in details


def read_cost(figure: Any) -> float | None:
    """Return a cost that LiteLLM states, in dollars, or None if it is invalid or zero.

    LiteLLM states zero for a model that it has no price for.
    """
    try:
        dollars = float(figure or 0)
    except (ValueError, TypeError, OverflowError):
        return None
    return dollars if 0 < dollars < 10**6 else None


class ListedDeployment(NamedTuple):
    groups: tuple[str, ...]  # the names under which callers reach it
    model: str
    api_base: str | None


class DeploymentList(NamedTuple):
    """What LiteLLM has told the gateway about its deployments and its token counter."""

    by_id: Mapping[bytes, ListedDeployment] = {}
    groups: frozenset[str] = frozenset()
    first_model: str | None = None  # a name that the key may use, which can be a wildcard
    is_counter_off: bool = False  # True only if LiteLLM has said that it estimates no counts


class _Parameters(msgspec.Struct):
    model: str = "*"
    api_base: str | None = None


class _Info(msgspec.Struct):
    id: str = ""


class _Entry(msgspec.Struct):
    model_name: str
    litellm_params: _Parameters
    model_info: _Info


class _Entries(msgspec.Struct):
    data: list[_Entry]


def parse_deployments(body: bytes) -> DeploymentList:
    """Parse LiteLLM's response at DEPLOYMENTS_PATH. An invalid one gives an empty list.

    Wildcard routes are left out, since their ids don't identify a model.
    """
    try:
        entries = msgspec.json.decode(body, type=_Entries).data
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return DeploymentList()
    by_id: dict[str, list[_Entry]] = {}
    for entry in entries:
        by_id.setdefault(entry.model_info.id, []).append(entry)
    listed = {}
    for deployment_id, same_id in by_id.items():
        parameters = same_id[0].litellm_params
        is_one_model = all(one.litellm_params.model == parameters.model for one in same_id)
        if deployment_id and is_one_model and "*" not in parameters.model:
            names = tuple(one.model_name for one in same_id)
            listed[deployment_id.encode()] = ListedDeployment(names, parameters.model, parameters.api_base)
    groups = frozenset(group for one in listed.values() for group in one.groups)
    first_model = entries[0].model_name if entries else None
    return DeploymentList(listed, groups, first_model)
