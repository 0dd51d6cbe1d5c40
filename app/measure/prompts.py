"""The probes' prompts. All have one structure, so their true sizes lie on one line.

A prompt is fixed text plus some number of sentences. What makes it unique is a shuffle of
a fixed set of words, which costs the same number of tokens in any order.
"""

import random
from dataclasses import dataclass, field, replace
from typing import Any

from ..shapes.model import Route

# An odd number of words and of characters, so that true counts can't all be even. See verdict.py.
SENTENCE = " the old dog and the red fox ran up"
SENTENCE_WORDS = 9
_SHUFFLED = "air bag bed box boy car cat cup day egg eye fan gas hat ice job key law man map"

SHORT_SENTENCES = 2
MEDIUM_SENTENCES = 29  # far below the 1,024 tokens at which most caches start
TIEBREAK_SENTENCES = (7, 12, 18, 23)
PREFIX_TOKENS = 5000  # some models cache nothing under 4,096
EXTENSION_TOKENS = 1300  # over a block of any cache

BUDGETED_THINKING = {"type": "enabled", "budget_tokens": 1024}
ADAPTIVE_THINKING = {"type": "adaptive"}


def _shuffle() -> str:
    words = _SHUFFLED.split()
    random.SystemRandom().shuffle(words)
    return " ".join(words)


@dataclass(frozen=True)
class Prompt:
    prefix_sentences: int
    is_cacheable: bool = False
    extension_sentences: int = 0
    prefix_nonce: str = field(default_factory=_shuffle)
    extension_nonce: str = field(default_factory=_shuffle)

    @property
    def sentences(self) -> int:
        return self.prefix_sentences + self.extension_sentences

    def extend(self, sentences: int) -> "Prompt":
        return replace(self, extension_sentences=sentences, extension_nonce=_shuffle())

    def build_request(self, case: Route, options: dict[str, Any]) -> dict[str, Any]:
        prefix = _build_block(self.prefix_nonce, self.prefix_sentences, self.is_cacheable)
        extension = _build_block(self.extension_nonce, self.extension_sentences, self.extension_sentences > 0)
        return {
            "model": case.model,
            "stream": case.mode == "stream",
            "system": [prefix, extension],
            "messages": [{"role": "user", "content": "Ignore the filler above. Reply with: ok"}],
            **options,
        }


def list_options(case: Route) -> list[dict[str, Any]]:
    """The shortest output first; each later one is for a model that answers 400 to the one before."""
    if case.thinking:
        return [
            {"max_tokens": 1025, "thinking": BUDGETED_THINKING},
            {"max_tokens": 16, "thinking": ADAPTIVE_THINKING},
        ]
    return [{"max_tokens": 1}, {"max_tokens": 16}]


def estimate_cost(cases: list[Route]) -> tuple[int, int]:
    """Requests and input tokens, for one deployment whose cache is prompt."""
    extended = sum(2 if case.thinking else 1 for case in cases)
    small = (SHORT_SENTENCES + MEDIUM_SENTENCES) * SENTENCE_WORDS + 120
    tokens = len(cases) * (small + 2 * PREFIX_TOKENS) + extended * (PREFIX_TOKENS + EXTENSION_TOKENS)
    return 4 * len(cases) + extended, round(tokens, -3)


def _build_block(nonce: str, sentences: int, is_cacheable: bool) -> dict[str, Any]:
    block = {"type": "text", "text": f"Filler {nonce}{SENTENCE * sentences}."}
    return {**block, "cache_control": {"type": "ephemeral"}} if is_cacheable else block
