"""The simulator in the roles of vLLM and Ollama."""

import json
from dataclasses import dataclass, field

from starlette.responses import JSONResponse, PlainTextResponse, Response
from typing_extensions import override

from usage_gateway.demo.answers import WORDS, JsonObject
from usage_gateway.demo.cache import PrefixCache
from usage_gateway.demo.simulator import Reporter, Simulator, fold, read_prompt, refuse, send_events
from usage_gateway.usage.buckets import INPUT, OUTPUT, TOTAL, Buckets, Usage
from usage_gateway.usage.sse import format_event


@dataclass
class Vllm(Simulator):
    """It caches in blocks for free, and refuses what its context can't hold."""

    cache: PrefixCache = field(default_factory=lambda: PrefixCache(minimum=0, automatic_block=16))
    has_writes: bool = False
    has_details: bool = True  # --enable-prompt-tokens-details
    context: int = 8192

    def __post_init__(self) -> None:
        self.report = self._report_on_messages

    @override
    def show(self, path: str) -> Response:
        if path != "/v1/models":
            return super().show(path)
        return JSONResponse({"object": "list", "data": [{"id": "m", "object": "model", "owned_by": "vllm"}]})

    @override
    def answer(self, path: str, request: JsonObject) -> Response:
        if _count_tokens(request) + request.get("max_tokens", 0) > self.context:
            return refuse(400, f"This model's maximum context length is {self.context} tokens.")
        if "budget_tokens" in request.get("thinking", {}):
            why = "a thinking budget needs a reasoning configuration"
            error = {"type": "error", "error": {"type": "internal_error", "message": why}}
            event = format_event("error", json.dumps(error).encode())
            return send_events([event], self.headers) if request.get("stream") else refuse(400, why)
        return super().answer(path, request)

    def _report_on_messages(self, truth: Buckets, _: JsonObject) -> Usage:
        if self.has_details:
            return truth._asdict()
        return {INPUT: truth.prompt_tokens, OUTPUT: truth.output_tokens}

    @override
    def _report_on_chat(self, truth: Buckets) -> Usage:
        details = {"cached_tokens": truth.cache_read_input_tokens} if self.has_details else None
        return _report_totals(truth) | {"prompt_tokens_details": details}


@dataclass
class Ollama(Simulator):
    """It reports no cache, and cuts a prompt to its context in silence."""

    report: Reporter = field(default_factory=fold)
    context: int = 4096

    @override
    def show(self, path: str) -> Response:
        return PlainTextResponse("Ollama is running") if path == "/" else super().show(path)

    @override
    def _count(self, request: JsonObject) -> Buckets:
        self.last_truth = Buckets(min(_count_tokens(request), self.context), 0, 0, len(WORDS))
        return self.last_truth

    @override
    def _spread(self, usage: Usage, request: JsonObject) -> tuple[Usage, Usage]:
        """A stream starts with an estimate, and ends with the true count."""
        characters = sum(len(token) + 1 for block in read_prompt(request) for token in block.tokens)
        return {INPUT: characters // 4, OUTPUT: 0}, usage

    @override
    def _report_on_chat(self, truth: Buckets) -> Usage:
        return _report_totals(truth)


def _count_tokens(request: JsonObject) -> int:
    return sum(len(block.tokens) for block in read_prompt(request))


def _report_totals(truth: Buckets) -> Usage:
    return {"prompt_tokens": truth.prompt_tokens, "completion_tokens": truth.output_tokens, TOTAL: sum(truth)}
