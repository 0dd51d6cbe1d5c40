"""Takes a model's name apart. Each layer and cloud spells one model in its own way."""

import re

# A date, a version or a context size, in that order.
VERSION = re.compile(r"([-@](\d{8}|\d{4}(-\d\d-\d\d)?|\d{3}|latest|default))?(-v\d+(:\d+)?|(?<!-):0)?$")
_CONTEXT_SIZE = re.compile(r"\[\d+[km]\]$")
_DATE = re.compile(r"([-@](20\d{6}|20\d\d-\d\d-\d\d|default))?(-v\d+:\d+|(?<=\d)-v1)?$")
_CLOUD_PREFIX = re.compile(r"^([a-z-]+\.)?(anthropic|amazon|openai|meta|mistral|cohere)\.")

# Nobody else can run these models, so the name alone shows whose they are.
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


def clean_name(name: str) -> str:
    """Return a model's name in lower case, without a context size such as "[1m]" at its end."""
    return _CONTEXT_SIZE.sub("", name.lower())


def find_maker(name: str) -> str | None:
    """Return who makes a closed model. The name must be clean, and have no provider's prefix."""
    return next((maker for maker, pattern in _CLOSED_MODELS.items() if re.match(pattern, name)), None)


def find_common_name(name: str) -> str:
    """Return the one spelling of a model: without its route, its region and its date."""
    bare = _CLOUD_PREFIX.sub("", clean_name(name).rpartition("/")[2])
    if bare.startswith("ft:"):
        return bare
    bare = _DATE.sub("", bare, count=1)
    return bare.replace(".", "-") if bare.startswith("claude-") else bare


def is_moving_alias(name: str) -> bool:
    return bool(re.search(r"[-@:]latest\b", name.lower()))
