"""The probes. All their prompts have one structure, so their true sizes lie on one line.

A prompt is fixed text plus some number of sentences. What makes it unique is a shuffle of
a fixed set of words, which costs the same number of tokens in any order.
"""

import json
import random
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, TypeAlias

from ...shapes.model import Route

# An odd number of words and of characters, so that true counts can't all be even. See fit.py.
# It takes more bytes for a token than most text. Serving compares sizes in bytes, so this is
# a part of the margin that keeps a prompt too short to cache from being doubted.
SENTENCE = " the small brown horse ran over their green field"
SENTENCE_WORDS = 9
FIXED_TOKENS = 80  # about what a prompt holds besides its sentences
_SHUFFLED = "air bag bed box boy car cat cup day egg eye fan gas hat ice job key law man map"

SHORT_SENTENCES = 2
MEDIUM_SENTENCES = 29  # far below the 1,024 tokens at which most caches start
TIEBREAK_SENTENCES = (7, 12, 18, 23)
SMALL_TOKENS = (1500, 2700)  # well above the usual minimums of a cache, 1,024 and 2,048


class Size(NamedTuple):
    """The tokens of a cached prefix, and of the text that extends it."""

    prefix: int
    extension: int


# Some models cache nothing under 4,096 tokens. The later sizes are for a context that is too short.
SIZES = (Size(5000, 1300), Size(2700, 600), Size(1500, 300), Size(600, 150))

Name: TypeAlias = Literal[
    "short", "medium", "cold", "warm", "extended", "tiebreak", "odd", "small", "plain",
    "tools", "adaptive", "control", "origin", "witness", "price",
]  # fmt: skip
PREFIXES: tuple[Name, ...] = ("small", "cold", "warm")  # in a group, a repeat may be written too
VARIANTS = ("tools", "adaptive")  # these change the request's options, so they are off the line
ON_CHAT = ("price", "origin", "witness")

Deployment: TypeAlias = tuple[tuple[str, str], ...]  # the pins that it sends, sorted

_TOOL = {
    "name": "look_up",
    "description": "Not needed here.",
    "input_schema": {"type": "object", "properties": {"word": {"type": "string"}}},
}
_THINKING = {"budget": {"type": "enabled", "budget_tokens": 1024}, "adaptive": {"type": "adaptive"}}
_chance = random.SystemRandom()


class Options(NamedTuple):
    max_tokens: int
    thinking: Literal["budget", "adaptive"] | None = None
    has_tool: bool = False


PLAIN, BUDGETED, ADAPTIVE = Options(16), Options(1025, "budget"), Options(16, "adaptive")


def list_options(route: Route) -> list[Options]:
    """Each later one is for a model that rejects the one before."""
    return [BUDGETED, ADAPTIVE] if route.thinking else [Options(1), PLAIN]


def _shuffle() -> str:
    words = _SHUFFLED.split()
    _chance.shuffle(words)
    return " ".join(words)


@dataclass(frozen=True)
class Prompt:
    prefix_sentences: int
    is_cacheable: bool = False
    extension_sentences: int = 0
    # The number keeps a cache from reading even the first word of an earlier probe.
    prefix_nonce: str = field(default_factory=lambda: f"{_chance.randrange(100, 1000)} {_shuffle()}")
    extension_nonce: str = field(default_factory=_shuffle)
    question_nonce: str = field(default_factory=_shuffle)

    @property
    def sentences(self) -> int:
        return self.prefix_sentences + self.extension_sentences

    def repeat(self) -> "Prompt":
        """The same prefix before another question. A response cache would replay an identical request."""
        return replace(self, question_nonce=_shuffle())

    def extend(self, sentences: int) -> "Prompt":
        return replace(self.repeat(), extension_sentences=sentences, extension_nonce=_shuffle())


@dataclass(frozen=True)
class Probe:
    name: Name
    prompt: Prompt
    options: Options
    tokens: int  # what its sentences are meant to come to
    target: Deployment | None = None  # the deployment that needs it, though a balancer picks who answers
    is_repeat: bool = False  # its prefix was sent before
    wait_seconds: float = 0  # before it is sent, for a cache that fills late

    @property
    def path(self) -> str:
        return "/v1/chat/completions" if self.name in ON_CHAT else "/v1/messages"

    @property
    def estimated_tokens(self) -> int:
        return self.tokens + FIXED_TOKENS

    def build_body(self, route: Route) -> bytes:
        prompt, options = self.prompt, self.options
        system = [
            _build_block(prompt.prefix_nonce, prompt.prefix_sentences, prompt.is_cacheable),
            _build_block(prompt.extension_nonce, prompt.extension_sentences, prompt.extension_sentences > 0),
        ]
        # A full stop is one more token than the short probe has, so one of the two has an odd size.
        reply = "ok." if self.name == "odd" else "ok"
        text = f"Ignore all that and {prompt.question_nonce}. Reply with: {reply}"
        question = {"role": "user", "content": text}
        request: dict[str, Any] = {"model": route.model, "max_tokens": options.max_tokens}
        if self.name in ON_CHAT:
            request |= {"stream": False, "messages": [{"role": "system", "content": system}, question]}
        else:
            request |= {"stream": route.mode == "stream", "system": system, "messages": [question]}
        if options.thinking:
            request["thinking"] = _THINKING[options.thinking]
        if options.has_tool:
            request["tools"] = [_TOOL]
        return json.dumps(request).encode()


def build_short(name: Name, options: Options = PLAIN, sentences: int = SHORT_SENTENCES) -> Probe:
    return Probe(name, Prompt(sentences), options, sentences * SENTENCE_WORDS)


def estimate_cost(routes: Sequence[Route]) -> tuple[int, int]:
    """Requests and input tokens, for one deployment whose cache is prompt and starts at 1,024 tokens."""
    prefix, extension = SMALL_TOKENS[0], SIZES[0].extension
    on_the_line = [SHORT_SENTENCES * SENTENCE_WORDS, MEDIUM_SENTENCES * SENTENCE_WORDS]
    on_the_line += [prefix, prefix, prefix + extension, prefix]
    variants = sum(2 if route.thinking else 1 for route in routes)
    sizes = on_the_line * len(routes) + [prefix] * 2 * variants
    return len(sizes), round(sum(sizes) + FIXED_TOKENS * len(sizes), -3)


def _build_block(nonce: str, sentences: int, is_cacheable: bool) -> dict[str, Any]:
    block = {"type": "text", "text": f"{nonce}{SENTENCE * sentences}."}
    return {**block, "cache_control": {"type": "ephemeral"}} if is_cacheable else block
