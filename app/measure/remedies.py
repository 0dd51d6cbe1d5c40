"""What an operator can do about a route with no shape, for each upstream that can be recognized. No I/O."""

import re
from typing import Literal, TypeAlias

import httpx

from .fit import HIDDEN_READS, HIDDEN_WRITES, NO_CACHE, NO_WRITES, READS_LOST, UNRELATED
from .reading import NO_PROMPT
from .results import SHORT_CONTEXT

Product: TypeAlias = Literal["LiteLLM", "vLLM", "Ollama", "llama.cpp", "claude-code-router"]

# LiteLLM shows in its pins. The others show only on these pages, which cost nothing.
TELLING_PATHS = ("/", "/v1/models")
_SIGNS: dict[Product, bytes] = {
    "Ollama": rb"^Ollama is running",
    "claude-code-router": rb'"message":\s*"LLMs API"',
    "vLLM": rb'"owned_by":\s*"vllm"',
    "llama.cpp": rb'"owned_by":\s*"llamacpp"',
}

LITELLM_ADVICE = (
    "In LiteLLM's litellm_settings, set `disable_token_counter: true`. Otherwise it ends a broken stream "
    "with an estimate of its own, which the gateway can notice only in a prompt long enough to be cached."
)
_VLLM_FLAG = "start vLLM with --enable-prompt-tokens-details"
_USE_CHAT = (
    "for an openai/ route, start LiteLLM with LITELLM_USE_CHAT_COMPLETIONS_URL_FOR_ANTHROPIC_MESSAGES=true, "
    "or upgrade it"
)
_IF_NO_CACHE = "if you know that the model has no cache, add --no-cache"
_IF_NO_WRITES = "if you know that it bills no writes, add --no-cache-writes"

# By product, or None for any other, and then by the start of the reason.
_REMEDIES: dict[Product | None, dict[str, str]] = {
    "LiteLLM": {
        NO_CACHE: f"{_USE_CHAT}; if vLLM is behind it, {_VLLM_FLAG}; {_IF_NO_CACHE}",
        NO_WRITES: f"{_USE_CHAT}; {_IF_NO_WRITES}",
        **dict.fromkeys((READS_LOST, HIDDEN_READS, HIDDEN_WRITES), _USE_CHAT),
    },
    "vLLM": {
        NO_CACHE: _VLLM_FLAG,
        NO_WRITES: "vLLM bills no writes, so add --no-cache-writes",
        SHORT_CONTEXT: "raise vLLM's --max-model-len",
    },
    "Ollama": {
        NO_CACHE: "Ollama reports no cache counts, so add --no-cache",
        SHORT_CONTEXT: "raise OLLAMA_CONTEXT_LENGTH",
        UNRELATED: "check that the model's template uses .System, which holds the probes' text",
    },
    "llama.cpp": {
        NO_WRITES: "llama.cpp bills no writes, so add --no-cache-writes",
        SHORT_CONTEXT: "raise llama.cpp's --ctx-size",
    },
    "claude-code-router": {
        NO_WRITES: "claude-code-router drops a Chat provider's writes, so use its Anthropic transformer; "
        + _IF_NO_WRITES,
        NO_PROMPT: "give the provider claude-code-router's streamoptions transformer",
    },
    None: {NO_CACHE: f"if this is vLLM, {_VLLM_FLAG}; {_IF_NO_CACHE}", NO_WRITES: _IF_NO_WRITES},
}


def recognize(headers: httpx.Headers, page: bytes) -> Product | None:
    if headers.get("server") == "llama.cpp":
        return "llama.cpp"
    return next((product for product, sign in _SIGNS.items() if re.search(sign, page)), None)


def may_have_remedy(reason: str) -> bool:
    return any(find_remedy(product, reason) for product in _REMEDIES)


def find_remedy(product: Product | None, reason: str) -> str | None:
    remedies = _REMEDIES[None] | _REMEDIES[product]
    return next((remedy for start, remedy in remedies.items() if reason.startswith(start)), None)
