"""A simulated LLM API. It knows each request's true counts, and reports them as it is told to."""

from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from ..usage.buckets import CREATION, INPUT, OUTPUT, READ, TOTAL, Buckets, Usage
from . import answers
from .answers import JsonObject
from .cache import Block, PrefixCache

FRAMING_TOKENS = ["<end>", "<assistant>", "<start>"]

# From the true counts and the request, to what the upstream says.
Reporter: TypeAlias = Callable[[Buckets, JsonObject], Usage]


def fold(*folded: str) -> Reporter:
    """Return a reporter that also counts these buckets in `input_tokens`.

    It leaves out a cache count of zero, as LiteLLM does.
    """

    def report(truth: Buckets, _: JsonObject) -> Usage:
        usage = {key: count for key, count in truth._asdict().items() if count or key in (INPUT, OUTPUT)}
        return usage | {INPUT: truth.input_tokens + sum(usage.get(key, 0) for key in folded)}

    return report


@dataclass
class Simulator:
    """The simulated API, as an ASGI app: Messages, Chat Completions and Responses."""

    report: Reporter = field(default_factory=lambda: fold(CREATION))
    cache: PrefixCache = field(default_factory=PrefixCache)
    has_writes: bool = True  # if not, filling the cache is free, and those tokens are fresh input
    late_usage: bool = True
    headers: dict[str, str] = field(default_factory=dict)
    last_truth: Buckets | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Answer a request, as an ASGI app: a GET with `show`, and any other with `answer` or a 400."""
        if scope["type"] != "http":
            return
        try:
            if scope["method"] == "GET":
                response = self.show(scope["path"])
            else:
                response = self.answer(scope["path"], await Request(scope, receive).json())
        except (ValueError, LookupError, TypeError, AttributeError):
            response = refuse(400, "the simulated upstream expects a JSON request with a model and a prompt")
        await response(scope, receive, send)

    def show(self, path: str) -> Response:
        """Answer a GET with 404. Subclasses add pages."""
        return refuse(404, "the simulated upstream has no such page")

    def answer(self, path: str, request: JsonObject) -> Response:
        """Answer a POST to one of the three APIs, as JSON or as a stream."""
        if path not in ("/v1/messages", "/v1/chat/completions", "/v1/responses"):
            return refuse(404, "the simulated upstream has no such endpoint")
        model = request["model"]
        truth = self._count(request)
        if path == "/v1/messages":
            usage = self.report(truth, request)
            document = answers.build_message(model, usage)
            events = answers.stream_message(model, *self._spread(usage, request))
        elif path == "/v1/responses":
            usage = _report_inclusive(truth, INPUT, OUTPUT)
            document = answers.build_response(model, usage)
            events = answers.stream_response(model, usage)
        else:
            usage = self._report_on_chat(truth)
            wants_usage = request.get("stream_options", {}).get("include_usage")
            document = answers.build_completion(model, usage)
            streamed_usage = usage if wants_usage else None
            events = answers.stream_completion(model, streamed_usage)
        if request.get("stream"):
            return send_events(events, self.headers)
        return JSONResponse(document, headers=self.headers)

    def _spread(self, usage: Usage, request: JsonObject) -> tuple[Usage, Usage]:
        """Return the usage for a Messages stream's start and for its end."""
        return answers.spread_usage(usage, late=self.late_usage)

    def _report_on_chat(self, truth: Buckets) -> Usage:
        """Return the usage that Chat Completions reports for these true counts."""
        # The two Messages counts at the top level are what LiteLLM takes from a Claude-like backend.
        usage = _report_inclusive(truth, "prompt_tokens", "completion_tokens")
        return usage | {CREATION: truth.cache_creation_input_tokens, READ: truth.cache_read_input_tokens}

    def _count(self, request: JsonObject) -> Buckets:
        """Put the request through the cache, and return its true counts. They are kept in `last_truth`."""
        blocks = read_prompt(request)
        written, read = self.cache.use(request["model"], blocks)
        written *= self.has_writes
        fresh = sum(len(block.tokens) for block in blocks) - written - read
        self.last_truth = Buckets(fresh, written, read, len(answers.WORDS))
        return self.last_truth


def read_prompt(request: JsonObject) -> list[Block]:
    """Return the request's text as blocks of tokens, with a few more for the chat template."""
    parts = [request.get(key) for key in ("system", "instructions", "messages", "input")]
    return [*_read_blocks(parts), Block(FRAMING_TOKENS)]


def send_events(events: list[bytes], headers: dict[str, str]) -> Response:
    """Return a response that streams these events."""

    # Starlette would walk a plain list in a thread.
    async def walk() -> AsyncIterator[bytes]:
        for event in events:
            yield event

    return StreamingResponse(walk(), headers=headers, media_type="text/event-stream")


def refuse(status: int, message: str) -> Response:
    """Return an error response in Anthropic's format."""
    return JSONResponse(
        {"type": "error", "error": {"type": "invalid_request_error", "message": message}}, status
    )


def _read_blocks(content: Any) -> Iterator[Block]:
    """Yield a block of words for each text in a prompt's nested content, noting its cache breakpoint."""
    match content:
        case str():
            yield Block(content.split())
        case list():
            for item in content:
                yield from _read_blocks(item)
        case {"text": str(text)}:
            yield Block(text.split(), "cache_control" in content)
        case {"content": inner}:
            yield from _read_blocks(inner)


def _report_inclusive(truth: Buckets, prompt_key: str, output_key: str) -> Usage:
    """Return usage in OpenAI's style, in which the prompt's count includes the cached tokens."""
    details = {
        "cached_tokens": truth.cache_read_input_tokens,
        "cache_write_tokens": truth.cache_creation_input_tokens,
    }
    return {
        prompt_key: truth.prompt_tokens,
        f"{prompt_key}_details": details,
        output_key: truth.output_tokens,
        TOTAL: sum(truth),
    }
