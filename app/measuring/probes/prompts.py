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

# What each probe is for:
#   short, medium   give the tokens in a sentence, since both are too small to be cached
#   small, cold     write a small and a large prefix to the cache
#   warm, extended  read that prefix, alone and with more text to write
#   plain           shows whether a prompt is cached without `cache_control`
#   tools, adaptive show whether tools and adaptive thinking are counted alike
#   tiebreak, odd   tell two treatments apart, and rule out doubled counts
#   control         shows that a request still works without an option that was rejected
#   price, origin, witness  ask Chat Completions for the cost, for fallbacks and for hidden cache counts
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
    """The request's settings, apart from its prompt."""

    max_tokens: int
    thinking: Literal["budget", "adaptive"] | None = None
    has_tool: bool = False


PLAIN = Options(16)
BUDGETED = Options(1025, "budget")
ADAPTIVE = Options(16, "adaptive")


def list_options(route: Route) -> list[Options]:
    """Return the request options to try on a route. Each is for a model that rejects the one before."""
    return [BUDGETED, ADAPTIVE] if route.thinking else [Options(1), PLAIN]


def _shuffle() -> str:
    """Return the fixed words in a random order: a unique text with a constant number of tokens."""
    words = _SHUFFLED.split()
    _chance.shuffle(words)
    return " ".join(words)


@dataclass(frozen=True)
class Prompt:
    """A probe's text: a prefix, an optional extension and a question, each made unique by a nonce."""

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
        """Return the same prefix with another question, since a response cache would replay the same one."""
        return replace(self, question_nonce=_shuffle())

    def extend(self, sentences: int) -> "Prompt":
        """Return a repeat of this prompt with that many more sentences after its prefix."""
        return replace(self.repeat(), extension_sentences=sentences, extension_nonce=_shuffle())


@dataclass(frozen=True)
class Probe:
    """One paid test request."""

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
        """Return the JSON request for this probe on that route."""
        prompt = self.prompt
        options = self.options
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
    """Return a small probe that does not ask to be cached."""
    return Probe(name, Prompt(sentences), options, sentences * SENTENCE_WORDS)


def estimate_cost(routes: Sequence[Route]) -> tuple[int, int]:
    """Return the number of requests and of input tokens that measuring these routes takes.

    This assumes one deployment, whose cache fills at once and starts at 1,024 tokens.
    """
    prefix = SMALL_TOKENS[0]
    extension = SIZES[0].extension
    on_the_line = [SHORT_SENTENCES * SENTENCE_WORDS, MEDIUM_SENTENCES * SENTENCE_WORDS]
    on_the_line += [prefix, prefix, prefix + extension, prefix]
    variants = len(routes) + sum(route.thinking for route in routes)  # tools, and adaptive thinking
    sizes = on_the_line * len(routes) + [prefix] * 2 * variants
    return len(sizes), round(sum(sizes) + FIXED_TOKENS * len(sizes), -3)


def _build_block(nonce: str, sentences: int, is_cacheable: bool) -> dict[str, Any]:
    """Return a text block of a nonce and that many sentences, with `cache_control` if it is cacheable."""
    block = {"type": "text", "text": f"{nonce}{SENTENCE * sentences}."}
    return {**block, "cache_control": {"type": "ephemeral"}} if is_cacheable else block
