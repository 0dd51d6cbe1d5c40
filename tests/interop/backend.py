"""A mock of the vendors behind a real proxy. It knows the true counts of each call that it answers.

A word is a token. A prompt that says `CALL name {arguments}` gets that tool call, if the tool is on offer
and the conversation has no tool result yet.
"""

import asyncio
import json
import re
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse

from usage_gateway.demo.cache import Block, PrefixCache

from .dialects import WORDS, Answer, bedrock, chat, messages, responses

# The APIs that cache up to a marked breakpoint, and those that cache every prefix by themselves.
EXPLICIT = {"/messages": messages, "/converse": bedrock, "/converse-stream": bedrock}
AUTOMATIC = {"/completions": chat, "/responses": responses}
CACHE_BLOCK = 128
FRAMING = Block(["<end>", "<assistant>", "<start>"])


class Counts(NamedTuple):
    fresh: int
    written: int
    read: int
    output: int


class Call(NamedTuple):
    """One call that a vendor would bill."""

    model: str
    path: str
    request: dict
    truth: Counts

    @property
    def is_probe(self):
        return "Reply with: ok" in str(self.request)


@dataclass
class Backend:
    """`faults` gives a model one of these:

    outage                     It answers 503.
    drop                       It closes the connection in mid-stream.
    overloaded                 On Chat Completions, a stream's second event is an error.
    no_usage                   It leaves out its final counts.
    folds_writes, folds_reads  On the Messages API, it leaves that bucket inside `input_tokens`.
    details_only               On Chat Completions, its cache counts are only in `prompt_tokens_details`.
    compaction                 On the Messages API, its counts are zeros, and the true ones are an iteration.
    """

    has_writes: bool = True  # If not, filling the cache is free, and those tokens are fresh input.
    usage_delay_seconds: float = 0  # The pause before a stream's event that has `usage`.
    repeats_input: bool = True  # If not, a delta of the Messages API has only the output count.
    faults: dict[str, str] = field(default_factory=dict)
    calls: list[Call] = field(default_factory=list)
    _explicit: PrefixCache = field(default_factory=PrefixCache)
    _automatic: PrefixCache = field(default_factory=lambda: PrefixCache(automatic_block=CACHE_BLOCK))

    @property
    def last_truth(self):
        return self.calls[-1].truth

    @contextmanager
    def failing(self, route, fault):
        """`route` is LiteLLM's name for a model, or the model alone."""
        model = route.rpartition("/")[2]
        self.faults[model] = fault
        try:
            yield
        finally:
            del self.faults[model]

    async def __call__(self, scope, receive, send):
        path = scope["path"]
        endpoint = path[path.rindex("/") :]
        if scope["method"] == "POST" and endpoint in EXPLICIT | AUTOMATIC:
            response = self._answer(path, endpoint, await Request(scope, receive).json())
        elif endpoint == "/search":
            response = JSONResponse({"results": []})  # SearXNG, for LiteLLM's own web search.
        else:
            response = _refuse(404, "no such endpoint")
        await response(scope, receive, send)

    def _answer(self, path, endpoint, request):
        # Bedrock names the model in the path.
        model = request.get("model") or path.split("/")[-2]
        fault = self.faults.get(model)
        if fault == "outage":
            return _refuse(503, "the backend is down")

        document, events = self.work(model, path, endpoint, request, fault)
        if not request.get("stream") and endpoint != "/converse-stream":
            return Response(json.dumps(document), media_type="application/json")
        is_binary = endpoint == "/converse-stream"
        media_type = "application/vnd.amazon.eventstream" if is_binary else "text/event-stream"
        if fault == "overloaded":
            events = [events[0], b'data: {"error": {"message": "overloaded", "code": 503}}\n\n']
        if fault == "drop":
            return DroppedStream(self._pace(events[: len(events) // 2]), media_type=media_type)
        return StreamingResponse(self._pace(events), media_type=media_type)

    def work(self, model, path, endpoint, request, fault=None, **extras):
        """Notes the call, and gives its JSON and its events."""
        truth = self._count(model, request, self._explicit if endpoint in EXPLICIT else self._automatic)
        self.calls.append(Call(model, path, request, truth))
        answer = Answer(model, request, truth, _choose_tool(request), self, fault, **extras)
        return (EXPLICIT | AUTOMATIC)[endpoint](answer)

    async def _pace(self, events):
        for event in events:
            if b'"usage"' in event:
                await asyncio.sleep(self.usage_delay_seconds)
            yield event

    def _count(self, model, request, cache):
        parts = ("tools", "toolConfig", "system", "instructions", "messages", "input")
        blocks = [*read_blocks([request.get(part) for part in parts]), FRAMING]
        written, read = cache.use(model, blocks)
        written *= self.has_writes
        size = sum(len(block.tokens) for block in blocks)
        return Counts(size - written - read, written, read, len(WORDS))


class DroppedStream(StreamingResponse):
    """Never ends its body, so the server closes the connection."""

    async def __call__(self, scope, receive, send):
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        async for chunk in self.body_iterator:
            await send({"type": "http.response.body", "body": chunk, "more_body": True})
        # A peer that sees the end too soon throws away what it has not yet read.
        await asyncio.sleep(0.3)


def _refuse(status, message):
    return JSONResponse({"type": "error", "error": {"type": "api_error", "message": message}}, status)


def read_blocks(content):
    match content:
        case str():
            yield Block(content.split())
        case list():
            for item in content:
                yield from read_blocks(item)
        case dict():
            labels = ("type", "role", "cache_control", "cachePoint")
            yield from read_blocks([value for key, value in content.items() if key not in labels])
            if content.get("cache_control") or content.get("cachePoint"):
                yield Block([], True)


def _choose_tool(request):
    conversation = [request.get("messages"), request.get("input")]
    words = " ".join(token for block in read_blocks(conversation) for token in block.tokens)
    wanted = re.search(r"CALL (\w+) (\{.*?\})", words)
    offered = json.dumps([request.get("tools"), request.get("toolConfig")])
    has_result = re.search(r'"(tool_result|tool_call_id|toolResult|call_id)"', json.dumps(conversation))
    if wanted and f'"{wanted[1]}"' in offered and not has_result:
        return wanted[1], json.loads(wanted[2])
    return None
