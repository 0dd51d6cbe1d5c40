"""Which vendor's API a request belongs to, and whether it can cost money."""

import re
from collections.abc import Container
from enum import Enum, StrEnum, auto
from functools import lru_cache

from msgspec import Struct

from ..records.record import TEXT_LIMIT
from ..usage.documents import ID_LIMIT, shorten, shorten_id
from ..usage.verdicts import Outcome

MESSAGES = "/v1/messages"
CHAT = "/v1/chat/completions"
RESPONSES = "/v1/responses"
OTHER = "other"
ENDPOINTS = (MESSAGES, CHAT, RESPONSES)


class Api(StrEnum):
    ANTHROPIC = "anthropic"
    OPENAI = "openai"


class RequestKind(Enum):
    """How the cost of a request is found."""

    MESSAGE = auto()
    COMPLETION = auto()  # its response has an OpenAI-style usage
    EMBEDDING = auto()  # the same, with no output
    FETCH = auto()  # it fetches a stored response, which repeats its usage
    BATCH = auto()  # it creates a batch, which is billed from its results
    BATCH_STATUS = auto()
    BATCH_RESULTS = auto()  # or any other file's content
    UNKNOWN_PATH = auto()  # its answer is billed if it is plainly one of the three APIs
    UNCOUNTED = auto()  # it costs money that the gateway can't count, as for images
    FREE = auto()


FETCHES = (RequestKind.FETCH, RequestKind.BATCH_STATUS, RequestKind.BATCH_RESULTS)
COSTS_NOTHING = (RequestKind.FREE, *FETCHES)
UNREAD_ANSWERS = (RequestKind.FREE, RequestKind.UNCOUNTED)  # the upstream may compress these
# The model of these is read from a copy of the request.
NAMES_MODEL = (RequestKind.COMPLETION, RequestKind.EMBEDDING, RequestKind.UNKNOWN_PATH)
_FETCH_PATH_LIMIT = 2 * ID_LIMIT

_APIS = {"messages": Api.ANTHROPIC, "chat": Api.OPENAI, "responses": Api.OPENAI}
_POSTS = {
    MESSAGES: RequestKind.MESSAGE,
    CHAT: RequestKind.COMPLETION,
    RESPONSES: RequestKind.COMPLETION,
    "/v1/responses/compact": RequestKind.COMPLETION,
    "/v1/completions": RequestKind.COMPLETION,
    "/v1/embeddings": RequestKind.EMBEDDING,
    "/v1/messages/batches": RequestKind.BATCH,
    "/v1/batches": RequestKind.BATCH,
    "/v1/messages/count_tokens": RequestKind.FREE,
    "/v1/responses/input_tokens": RequestKind.FREE,
    "/v1/moderations": RequestKind.FREE,
    "/v1/files": RequestKind.FREE,
}
_BY_PATTERN = {
    re.compile(r"(GET .{0,200}/responses/[^/]+|POST .{0,200}/responses/[^/]+/cancel)/?"): RequestKind.FETCH,
    re.compile(r"GET /v1/batches(/[^/]+)?|POST /v1/batches/[^/]+/cancel"): RequestKind.BATCH_STATUS,
    re.compile(r"GET /v1/(messages/batches/[^/]+/results|files/[^/]+/content)"): RequestKind.BATCH_RESULTS,
    re.compile(r"POST /v1/messages/batches/[^/]+/cancel"): RequestKind.FREE,
    # Telemetry, and uploads in parts.
    re.compile(r"POST /v1/(traces(/ingest)?|metrics|logs|uploads(/.*)?)"): RequestKind.FREE,
    # Counting tokens, under any prefix and at Vertex.
    re.compile(
        r"POST .*(/count_tokens|/responses/input_tokens|:countTokens|/count-tokens:rawPredict)"
    ): RequestKind.FREE,
    re.compile(r"POST /v1/(images|audio|videos)(/.*)?"): RequestKind.UNCOUNTED,
}
# The paths outside /v1/ that LiteLLM's docs give to clients. llama.cpp has unguarded POSTs under /models.
_match_twin = re.compile(
    r"\w+ (?:/anthropic/v1|/openai/deployments/.+?(?=/(?:chat|completions|embeddings|images|audio)\b)"
    r"|(?=/(?:chat/completions|responses|embeddings)(?:/|$)))(?=/)|(?:GET|HEAD) (?=/models(?:/|$))"
).match


def find_twin(method: str, path: str) -> str | None:
    """Return the path under /v1/ that `path` is another spelling of, such as LiteLLM's, or None."""
    if path.startswith("/v1/"):
        return path
    found = _match_twin(request := f"{method} {path}")
    return "/v1" + request[found.end() :] if found else None


class Operation(Struct, frozen=True, gc=False):
    """What a request's method and path say about it: its API, its endpoint and how it is billed."""

    method: str
    path: str  # as a record has it
    kind: RequestKind
    endpoint: str
    api: Api | None  # None if both have such a path

    def choose_api(self, header_names: Container[bytes]) -> Api:
        """Return the path's API. For a path that both APIs have, decide by the request's headers."""
        if self.api:
            return self.api
        is_anthropic = b"anthropic-version" in header_names or b"x-api-key" in header_names
        return Api.ANTHROPIC if is_anthropic else Api.OPENAI


@lru_cache(maxsize=64)
def find_operation(method: str, path: str) -> Operation:
    """Return the `Operation` for a request's method and path."""
    twin = find_twin(method, path) or path
    endpoint = twin if method == "POST" and twin in ENDPOINTS else OTHER
    section = twin.removeprefix("/v1/").partition("/")[0]
    kind = classify(method, twin)
    if kind in FETCHES or "/completions/" in path:  # the id in such a path is matched with an answer's
        path = shorten("/".join(map(shorten_id, path.split("/"))), _FETCH_PATH_LIMIT)
    else:
        path = shorten(path, TEXT_LIMIT)
    return Operation(method, path, kind, endpoint, _APIS.get(section))


def read_stored_id(path: str) -> str:
    """Return the id of the response, batch or file that a fetch's path names."""
    *_, before, last = path.removesuffix("/").split("/")
    return before if last in ("cancel", "content", "results") else last


def classify(method: str, path: str) -> RequestKind:
    """Return the kind of a request. An unlisted POST is UNKNOWN_PATH, and any other unlisted one is FREE."""
    if method == "POST" and path in _POSTS:
        return _POSTS[path]
    for pattern, kind in _BY_PATTERN.items():
        if pattern.fullmatch(f"{method} {path}"):
            return kind
    return RequestKind.UNKNOWN_PATH if method == "POST" else RequestKind.FREE


def choose_outcome(kind: RequestKind, for_messages: Outcome) -> Outcome:
    """Return `for_messages` for a Messages request, and `passthrough` for any other kind."""
    return for_messages if kind is RequestKind.MESSAGE else Outcome.PASSTHROUGH
