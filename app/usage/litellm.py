"""What is known of LiteLLM: its headers, its response cache, and what its usage can hide."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from .buckets import COUNTS, CREATION, READ, Usage

VERSION_HEADER = "x-litellm-version"
DEPLOYMENT_HEADER = "x-litellm-model-id"
GROUP_HEADER = "x-litellm-model-group"
MODEL_HEADER = "x-litellm-model-name"
FALLBACKS_HEADER = "x-litellm-attempted-fallbacks"
CACHE_HIT_HEADER = "x-litellm-cache-key"
CALL_ID_HEADER = "x-litellm-call-id"
COST_HEADER = "x-litellm-response-cost"
KEY_HEADER = "x-litellm-api-key"

# A pin is a response header that tells which release or deployment answered.
# A LiteLLM behind another LiteLLM shows under the prefixed names.
VERSION_HEADERS = (f"llm_provider-{VERSION_HEADER}", VERSION_HEADER)
PINNED_HEADERS = tuple(sorted((f"llm_provider-{DEPLOYMENT_HEADER}", DEPLOYMENT_HEADER, *VERSION_HEADERS)))

REMEMBERED_ANSWERS = 20_000
SHORTEST_RANDOM_ID = 24  # servers that give every answer the same id use a short one
_MAIN_COUNTS = (*COUNTS, "prompt_tokens", "completion_tokens")

GetHeader: TypeAlias = Callable[[str], str | None]


class ReplayDetector:
    """LiteLLM does not always say that it replays an answer from its cache. But a replay has the old id."""

    def __init__(self) -> None:
        self._newer: dict[int, str] = {}
        self._older: dict[int, str] = {}

    def is_replay(self, request_id: str, answer_id: str | None, usage: Usage | None) -> bool:
        """Whether another request had an answer with this id and these counts.

        `usage` is the upstream's own, since our reading of it changes when a shape is learnt.
        """
        if not answer_id or len(answer_id) < SHORTEST_RANDOM_ID:
            return False
        if len(self._newer) >= REMEMBERED_ANSWERS:
            self._newer, self._older = {}, self._newer
        key = hash((answer_id, str([*map((usage or {}).get, _MAIN_COUNTS)])))
        return self._newer.setdefault(key, self._older.get(key, request_id)) != request_id


def has_unsplit_iterations(usage: Mapping[str, Any]) -> bool:
    """LiteLLM's own compaction names no model, and does not split its prompt into buckets."""
    return any(CREATION not in one and READ not in one for one in usage.get("iterations") or ())


def read_cost(text: str | None) -> float | None:
    """The dollars in `COST_HEADER`. LiteLLM sends a zero for a model that it has no price for."""
    try:
        dollars = float(text or 0)
    except ValueError:
        return None
    return dollars if 0 < dollars < 10**6 else None
