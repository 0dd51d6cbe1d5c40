"""A prompt cache in which a word is a token."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from time import monotonic
from typing import NamedTuple

ENTRY_LIMIT = 100_000


class Block(NamedTuple):
    tokens: list[str]
    is_breakpoint: bool = False


@dataclass
class PrefixCache:
    """A prompt cache. By default it stores the prefixes that end at `cache_control`, as Anthropic's does."""

    minimum: int = 1024
    automatic_block: int | None = None  # if set, it stores every prefix of a whole number of these instead
    fill_seconds: float = 0
    _ready_at: dict[int, float] = field(default_factory=dict)

    def use(self, model: str, blocks: Sequence[Block]) -> tuple[int, int]:
        """Put a prompt through the cache, and return how many tokens it writes and how many it reads."""
        tokens = [token for block in blocks for token in block.tokens]
        if self.automatic_block:
            ends = list(range(self.automatic_block, len(tokens), self.automatic_block))
        else:
            block_ends = accumulate(len(block.tokens) for block in blocks)
            ends = [end for end, block in zip(block_ends, blocks, strict=True) if block.is_breakpoint]

        now = monotonic()
        key = hash(model)
        start = 0
        stored = 0
        read = 0
        for end in ends:
            key = hash((key, *tokens[start:end]))
            start = end
            if end >= self.minimum:
                stored = end
                if self._ready_at.get(key, now) < now:
                    read = end
                self._ready_at.setdefault(key, now + self.fill_seconds)
        if len(self._ready_at) > ENTRY_LIMIT:
            self._ready_at = dict(list(self._ready_at.items())[-ENTRY_LIMIT // 2 :])
        return stored - read, read
