"""Who sells a model, and what is known of their prices. Sellers have the price list's ids."""

import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any, NamedTuple

from ..usage.buckets import Usage
from .price_list import PriceList


class Seller(NamedTuple):
    id: str
    has_one_price: bool = False  # for each model. Otherwise it varies by place or deal, or we can't say.
    premium: Decimal = Decimal(1)  # on the tokens of `premium_models`
    premium_models: str = ""
    is_plan: bool = False  # it is paid by the month


_WITH_ONE_PRICE = (
    *("anthropic", "openai", "x-ai", "deepseek", "mistral", "cohere", "moonshotai", "minimax", "perplexity"),
    *("voyageai", "groq", "cerebras", "fireworks", "together"),
)
# These offer other makers' closed models. Elsewhere such a name is an alias, as Claude's are at DeepSeek.
RESELLERS = ("aws", "azure", "google", "openrouter", "databricks", "github-copilot")
_GEMINI_API = Seller("google", has_one_price=True)
_TENTH_MORE = Decimal("1.1")

# The price list knows each seller's usual host. These are the others, and those that it can't tell apart.
_BY_URL = {
    r"https://(eu|us)\.api\.openai\.com": Seller("openai", False, _TENTH_MORE, r"gpt-(5\.[4-9]|[6-9])"),
    r"https://us\.api\.x\.ai": Seller("x-ai", False, _TENTH_MORE),
    r"https://generativelanguage\.googleapis\.com": _GEMINI_API,
    r"https://claude\.googleapis\.com": Seller("anthropic"),
    r"https://chatgpt\.com": Seller("openai", is_plan=True),
    r"https://api\.kimi\.com/coding": Seller("moonshotai", is_plan=True),
    r"https://api\.z\.ai/api/coding": Seller("zai", is_plan=True),
}

# The prefixes of LiteLLM's `provider/model` names, where they are not the seller's id.
_BY_LITELLM_PREFIX: dict[str, str | Seller] = {
    "azure_ai": "azure",
    "bedrock": "aws",
    "bedrock_converse": "aws",
    "chatgpt": Seller("openai", is_plan=True),
    "cohere_chat": "cohere",
    "fireworks_ai": "fireworks",
    "gemini": _GEMINI_API,
    "github_copilot": "github-copilot",
    "moonshot": "moonshotai",
    "text-completion-openai": "openai",
    "together_ai": "together",
    "vertex_ai": "google",
    "voyage": "voyageai",
    "xai": "x-ai",
}
# LiteLLM's prefixes for local servers, where people give an open model a closed one's name.
LOCAL_PREFIXES = ("hosted_vllm/", "llamafile/", "lm_studio/", "ollama/", "ollama_chat/", "vllm/")
# These also begin the names of open models on Hugging Face, under which local servers offer them.
_OPEN_MODEL_PREFIXES = ("google/", "moonshotai/", "openai/gpt-oss")


def _read_openrouter_cost(usage: Usage) -> Decimal | None:
    """Return OpenRouter's charge. With the caller's own key, `cost` is a fee on top of the vendor's."""
    fee = read_dollars(usage, "cost")
    if fee is None or not usage.get("is_byok"):
        return fee
    charge = read_dollars(usage, "cost_details", "upstream_inference_cost")
    return None if charge is None else fee + charge


# The sellers whose usage says what they charged.
STATED_COSTS: dict[str, Callable[[Usage], Decimal | None]] = {
    "openrouter": _read_openrouter_cost,
    "x-ai": lambda usage: read_dollars(usage, "cost_in_usd_ticks", scale=-10),
    "perplexity": lambda usage: read_dollars(usage, "cost", "total_cost"),
}

# By seller: the models that the price list is known to get wrong, and why.
WRONGLY_LISTED = {
    "openai": r"search-(preview|api)|audio-preview|-image",  # a fee for each call, or media priced as text
    "google": r"-image|-tts",
    "x-ai": r"grok-code-fast",  # it is retired, and billed as its successor
    "aws": r"us-gov\.",
}


def get_seller(seller_id: str) -> Seller:
    return Seller(seller_id, seller_id in _WITH_ONE_PRICE)


def find_seller_at(url: str, price_list: PriceList) -> Seller | None:
    """Return the seller whose own API is at this URL, or None."""
    for pattern, seller in _BY_URL.items():
        if re.match(f"{pattern}([:/]|$)", url):
            return seller
    return get_seller(seller_id) if (seller_id := price_list.find_provider(url)) else None


def split_prefix(name: str, price_list: PriceList) -> tuple[Seller | None, str]:
    """Return the seller that a name such as `bedrock/…` begins with, and the rest of the name."""
    prefix, slash, rest = name.lower().partition("/")
    seller = _BY_LITELLM_PREFIX.get(prefix, prefix)
    if not slash or name.lower().startswith(_OPEN_MODEL_PREFIXES):
        return None, name
    if isinstance(seller, Seller):
        return seller, rest
    return (get_seller(seller), rest) if seller in price_list.providers else (None, name)


def read_dollars(value: Any, *path: str, scale: int = 0) -> Decimal | None:
    """Return the amount at a path of keys, or None if it is missing or can't be one request's cost."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    if type(value) not in (int, float) or not 0 <= value < 10 ** (6 - scale):
        return None
    return Decimal(f"{value:.15g}").scaleb(scale)  # a float's last digits are noise
