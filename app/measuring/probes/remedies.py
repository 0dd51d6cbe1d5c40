"""What an operator can do about a route with no shape, for each upstream that can be recognized. No I/O."""

import re
import shlex
from typing import Literal, TypeAlias

import httpx

from .obstacles import Obstacle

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
_IF_NO_CACHE = "if you know that the model has no cache, {no_cache}"
_IF_NO_WRITES = "if you know that it bills no writes, {no_cache_writes}"

# By product, or None for any other. The braces are for the way in which the operator declares that fact.
_REMEDIES: dict[Product | None, dict[Obstacle, str]] = {
    "LiteLLM": {
        Obstacle.NO_CACHE: f"{_USE_CHAT}; if vLLM is behind it, {_VLLM_FLAG}; {_IF_NO_CACHE}",
        Obstacle.NO_WRITES: f"{_USE_CHAT}; {_IF_NO_WRITES}",
        **dict.fromkeys((Obstacle.READS_LOST, Obstacle.HIDDEN_READS, Obstacle.HIDDEN_WRITES), _USE_CHAT),
    },
    "vLLM": {
        Obstacle.NO_CACHE: _VLLM_FLAG,
        Obstacle.NO_WRITES: "vLLM bills no writes, so {no_cache_writes}",
        Obstacle.SHORT_CONTEXT: "raise vLLM's --max-model-len",
    },
    "Ollama": {
        Obstacle.NO_CACHE: "Ollama reports no cache counts, so {no_cache}",
        Obstacle.SHORT_CONTEXT: "raise OLLAMA_CONTEXT_LENGTH",
        Obstacle.UNRELATED: "check that the model's template uses .System, which holds the probes' text",
    },
    "llama.cpp": {
        Obstacle.NO_WRITES: "llama.cpp bills no writes, so {no_cache_writes}",
        Obstacle.SHORT_CONTEXT: "raise llama.cpp's --ctx-size",
    },
    "claude-code-router": {
        Obstacle.NO_WRITES: "claude-code-router drops a Chat provider's writes,"
        " so use its Anthropic transformer; " + _IF_NO_WRITES,
        Obstacle.NO_PROMPT: "give the provider claude-code-router's streamoptions transformer",
    },
    None: {
        Obstacle.NO_CACHE: f"if this is vLLM, {_VLLM_FLAG}; {_IF_NO_CACHE}",
        Obstacle.NO_WRITES: _IF_NO_WRITES,
    },
}


def recognize(headers: httpx.Headers, page: bytes) -> Product | None:
    """Return the product that served this page, or None if it is not one that we know."""
    if headers.get("server") == "llama.cpp":
        return "llama.cpp"
    return next((product for product, sign in _SIGNS.items() if re.search(sign, page)), None)


def may_have_remedy(obstacle: Obstacle | None) -> bool:
    return any(obstacle in remedies for remedies in _REMEDIES.values())


def find_remedy(
    product: Product | None, obstacle: Obstacle | None, model: str, is_for_ledger: bool
) -> str | None:
    """Return what the operator can do about this obstacle at this product, or None if nothing is known."""
    remedies = _REMEDIES[None] | _REMEDIES[product]
    if not obstacle or obstacle not in remedies:
        return None
    command = shlex.join(["usage-gateway", "shapes", f"--model={model}"])
    flags = {"no_cache": "--no-cache", "no_cache_writes": "--no-cache-writes"}
    if is_for_ledger:
        steps = {name: f"run `{command} {flag}`" for name, flag in flags.items()}
    else:
        steps = {name: f"add {flag}" for name, flag in flags.items()}
    return remedies[obstacle].format_map(steps)
