"""Finds a model in the price list, which is the data that comes with genai-prices.

The library's own search takes any name that begins like a model's, and guesses the provider from the name.
So a local `deepseek-r1:8b` would get DeepSeek's price. Here the provider must be evident, and a name may
differ from a listed one only by a date, a version or a region.
"""

import re
from typing import NamedTuple

import genai_prices
from genai_prices import types
from genai_prices.data_snapshot import get_snapshot

SOURCE = f"genai-prices {genai_prices.__version__}"

_PROVIDERS = {provider.id: provider for provider in get_snapshot().providers}
# The prefixes of LiteLLM's `provider/model` names, where they are not the price list's.
_LITELLM_PREFIXES = {
    "azure_ai": "azure",
    "bedrock": "aws",
    "bedrock_converse": "aws",
    "cohere_chat": "cohere",
    "fireworks_ai": "fireworks",
    "gemini": "google",
    "github_copilot": "github-copilot",
    "moonshot": "moonshotai",
    "text-completion-openai": "openai",
    "together_ai": "together",
    "vertex_ai": "google",
    "voyage": "voyageai",
    "xai": "x-ai",
}
# These also begin the names of open models on Hugging Face, under which local servers offer them.
_OPEN_MODEL_PREFIXES = ("google/", "moonshotai/", "openai/gpt-oss")
# Nobody else can run these models, so the name alone shows whose list price applies.
_CLOSED_MODELS = {
    "anthropic": r"claude-",
    "openai": r"(ft:)?(gpt-(?!oss)|o\d)|chatgpt-|codex-|computer-use|text-embedding-(3|ada)",
    "google": r"gemini-",
    "x-ai": r"grok-",
    "aws": r"([a-z-]+\.)?(anthropic|amazon)\.",
    "deepseek": r"deepseek-(chat|reasoner)$",
    "mistral": r"[a-z]+tral-.*latest$",
    "voyageai": r"voyage-",
}
_VERSION = re.compile(r"([-@](\d{8}|\d{4}(-\d\d-\d\d)?|\d{3}|latest|default))?(-v\d+(:\d+)?|(?<!-):0)?$")
_REGION = re.compile(r"(arn:.*/)?([a-z-]+\.)*|arn:.*")


class Listing(NamedTuple):
    provider: str
    model: types.ModelInfo

    @property
    def name(self) -> str:
        return f"{self.provider}/{self.model.id}"


def find_listing(name: str, upstream: str | None) -> Listing | None:
    """The listing for a model that this upstream served, if there is no doubt which it is."""
    name = name.lower()
    for provider in _PROVIDERS.values():
        if upstream and re.match(provider.api_pattern, upstream):
            return _search(provider, name.removeprefix("models/"))
    if name.startswith(_OPEN_MODEL_PREFIXES):
        return None
    if "/" in name:
        return _search_by_prefix(name)
    maker = next((maker for maker, pattern in _CLOSED_MODELS.items() if re.match(pattern, name)), None)
    return _search(_PROVIDERS[maker], name) if maker else None


def find_chosen_listing(name: str) -> Listing | None:
    """The listing that a user means by this name. Without a provider, it is that of the model's maker."""
    name = name.lower()
    if listing := _search_by_prefix(name) or find_listing(name, None):
        return listing
    makers = (one for one in _PROVIDERS.values() if one.model_match and one.model_match.is_match(name))
    return next(filter(None, (_search(maker, name) for maker in makers)), None)


def guess_listing(name: str) -> Listing | None:
    """What the library would take the name for. It is good for a suggestion, and not for a price."""
    try:
        provider, model = get_snapshot().find_provider_model(name.rpartition("/")[2], None, None, None)
    except LookupError:
        return None
    return find_chosen_listing(Listing(provider.id, model).name)


def _search_by_prefix(name: str) -> Listing | None:
    prefix, _, rest = name.partition("/")
    provider = _PROVIDERS.get(_LITELLM_PREFIXES.get(prefix, prefix))
    return _search(provider, re.sub(r"^(responses|converse|invoke)/", "", rest)) if provider else None


def _search(provider: types.Provider, name: str) -> Listing | None:
    if name.startswith("ft:"):
        name = "ft:" + name.split(":")[1]  # the rest names the owner of a fine-tuned model
    stem_length = len(_VERSION.sub("", name, count=1))
    # Routers write OpenAI's dates without their hyphens.
    for spelling in dict.fromkeys((name, re.sub(r"-(20\d\d)(\d\d)(\d\d)$", r"-\1-\2-\3", name))):
        for model in provider.models:
            if model.id.lower() == spelling or _is_named(model.match, spelling, stem_length):
                return Listing(provider.id, model)
    return None


def _is_named(clause: types.MatchLogic, name: str, stem_length: int) -> bool:
    """Whether the clause matches all of the name but a region before it and a version after its stem."""
    if not clause.is_match(name):
        return False
    match clause:
        case types.ClauseOr(parts) | types.ClauseAnd(parts):
            return any(_is_named(part, name, stem_length) for part in parts)
        case types.ClauseRegex(pattern):
            found = re.search(pattern, name)
        case types.ClauseStartsWith(text) | types.ClauseContains(text) | types.ClauseEndsWith(text):
            found = re.search(re.escape(text.lower()), name)
        case _:
            return True
    return bool(found and found.end() >= stem_length and _REGION.fullmatch(name[: found.start()]))
