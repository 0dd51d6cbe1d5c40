"""Which vendor's API a request belongs to, and whether it can cost money."""

import re
from collections.abc import Container
from enum import Enum, StrEnum, auto
from functools import lru_cache

from msgspec import Struct

from ..records.record import TEXT_LIMIT
from ..usage.documents import ID_LIMIT, shorten, shorten_id
from ..usage.verdicts import Outcome

MESSAGES, CHAT, RESPONSES, OTHER = "/v1/messages", "/v1/chat/completions", "/v1/responses", "other"
ENDPOINTS = (MESSAGES, CHAT, RESPONSES)


class Api(StrEnum):
    ANTHROPIC = "anthropic"
    OPENAI = "openai"


class RequestKind(Enum):
    """How the cost of a request is found."""

    MESSAGE = auto()
    COMPLETION = auto()  # it has an OpenAI-style usage
    EMBEDDING = auto()  # the same, with no output
    FETCH = auto()  # a stored response, which repeats its usage
    BATCH = auto()  # it creates one, and is billed from the results
    BATCH_STATUS = auto()
    BATCH_RESULTS = auto()  # or any other file's content
    UNKNOWN_PATH = auto()  # its answer is billed if it is plainly one of the three APIs
    UNCOUNTED = auto()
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
    re.compile(r"GET .{0,200}/responses/[^/]+|POST .{0,200}/responses/[^/]+/cancel"): RequestKind.FETCH,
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
    """The path under /v1/ that this one stands for, if any."""
    if path.startswith("/v1/"):
        return path
    found = _match_twin(request := f"{method} {path}")
    return "/v1" + request[found.end() :] if found else None


class Operation(Struct, frozen=True, gc=False):
    """What a request's method and path say of it."""

    method: str
    path: str  # as a record has it
    kind: RequestKind
    endpoint: str
    api: Api | None  # None if both have such a path

    def choose_api(self, header_names: Container[bytes]) -> Api:
        if self.api:
            return self.api
        is_anthropic = b"anthropic-version" in header_names or b"x-api-key" in header_names
        return Api.ANTHROPIC if is_anthropic else Api.OPENAI


@lru_cache(maxsize=64)
def find_operation(method: str, path: str) -> Operation:
    twin = find_twin(method, path) or path
    endpoint = twin if method == "POST" and twin in ENDPOINTS else OTHER
    section = twin.removeprefix("/v1/").partition("/")[0]
    kind = classify(method, twin)
    if kind in FETCHES:  # reports match the id in such a path
        path = shorten("/".join(map(shorten_id, path.split("/"))), _FETCH_PATH_LIMIT)
    else:
        path = shorten(path, TEXT_LIMIT)
    return Operation(method, path, kind, endpoint, _APIS.get(section))


def read_stored_id(path: str) -> str:
    """The id of the response, batch or file that a fetch asks for."""
    *_, before, last = path.split("/")
    return before if last in ("cancel", "content", "results") else last


def classify(method: str, path: str) -> RequestKind:
    if method == "POST" and path in _POSTS:
        return _POSTS[path]
    for pattern, kind in _BY_PATTERN.items():
        if pattern.fullmatch(f"{method} {path}"):
            return kind
    return RequestKind.UNKNOWN_PATH if method == "POST" else RequestKind.FREE


def choose_outcome(kind: RequestKind, for_messages: Outcome) -> Outcome:
    """Only Messages has outcomes of its own."""
    return for_messages if kind is RequestKind.MESSAGE else Outcome.PASSTHROUGH
