"""The usage of Chat Completions and Responses, in each vendor's dialect.

In all of them the prompt count is the whole prompt, and the cache counts are parts of it.
They differ in the names of those parts.
"""

import re
from enum import StrEnum, auto
from typing import Any

from .buckets import (
    COUNT_LIMIT,
    COUNTS,
    CREATION,
    INPUT,
    OUTPUT,
    READ,
    TOTAL,
    Buckets,
    Treatment,
    Usage,
    has_side_iterations,
    make_exclusive,
)
from .charges import NOTHING_REPORTED, Caveat, Certainty, Charge, MeteredUsage, make_charge
from .documents import get_text


class Meaning(StrEnum):
    """What a number in an OpenAI-style usage counts."""

    PROMPT = auto()
    OUTPUT = auto()
    TOTAL = auto()
    REASONING = auto()
    READ = auto()
    WRITE = auto()
    WRITE_1H = auto()
    WRITE_12H = auto()
    MISS = auto()  # the prompt less its reads
    # Anthropic's own names. Alone, they don't show whether the prompt count includes them.
    FOREIGN_READ = auto()
    FOREIGN_WRITE = auto()
    SEARCHES = auto()
    UNPRICED = auto()  # billed at a rate that a charge can't express
    DETAIL = auto()  # a part of a count that is read elsewhere


# A path in the usage, in Chat's spelling. The comments say who sends it.
MEANINGS = {
    "prompt_tokens": Meaning.PROMPT,
    "completion_tokens": Meaning.OUTPUT,
    TOTAL: Meaning.TOTAL,
    "completion_tokens_details.reasoning_tokens": Meaning.REASONING,
    "prompt_tokens_details.cached_tokens": Meaning.READ,
    "prompt_tokens_details.cached_read_tokens": Meaning.READ,  # Bifrost
    "prompt_token_details.cached_tokens": Meaning.READ,  # Mistral
    "num_cached_tokens": Meaning.READ,  # Mistral
    "prompt_cache_hit_tokens": Meaning.READ,  # DeepSeek
    "cached_tokens": Meaning.READ,  # Moonshot
    "timings.cache_n": Meaning.READ,  # llama.cpp, beside the usage
    "prompt_cache_miss_tokens": Meaning.MISS,  # DeepSeek
    "prompt_tokens_details.cache_write_tokens": Meaning.WRITE,
    "prompt_tokens_details.cache_creation_tokens": Meaning.WRITE,  # LiteLLM
    "prompt_tokens_details.cache_creation_input_tokens": Meaning.WRITE,  # Qwen
    "prompt_tokens_details.cached_write_tokens": Meaning.WRITE,  # Bifrost
    "prompt_tokens_details.cache_write_tokens_details.ttl_30m_tokens": Meaning.DETAIL,
    "prompt_tokens_details.cache_write_tokens_details.ttl_12h_tokens": Meaning.WRITE_12H,
    "prompt_tokens_details.cache_creation_token_details.ephemeral_5m_input_tokens": Meaning.DETAIL,  # LiteLLM
    "prompt_tokens_details.cache_creation_token_details.ephemeral_1h_input_tokens": Meaning.WRITE_1H,
    "prompt_tokens_details.cache_creation.ephemeral_5m_input_tokens": Meaning.DETAIL,  # Qwen
    READ: Meaning.FOREIGN_READ,  # LiteLLM, Databricks
    CREATION: Meaning.FOREIGN_WRITE,
    "server_tool_use.web_search_requests": Meaning.SEARCHES,  # LiteLLM, OpenRouter
    "prompt_tokens_details.web_search_requests": Meaning.SEARCHES,  # LiteLLM
    "tool_usage.web_search.num_requests": Meaning.SEARCHES,  # beside the usage
    "prompt_tokens_details.audio_tokens": Meaning.UNPRICED,
    "completion_tokens_details.audio_tokens": Meaning.UNPRICED,
    "completion_tokens_details.image_tokens": Meaning.UNPRICED,
    "num_sources_used": Meaning.UNPRICED,  # xAI
    "num_server_side_tools_used": Meaning.UNPRICED,  # xAI
    "num_search_queries": Meaning.UNPRICED,  # Perplexity
}
# Numbers that set no price: parts of a count that is read elsewhere, Messages' own, and what is no count.
_is_harmless = re.compile(
    r"(prompt|completion)_tokens_details\.(text|thinking|(accepted|rejected)_prediction)_tokens$"
    r"|prompt_tokens_details\.(image_tokens|cached_tokens_details\.text_tokens)$|reasoning_tokens$"
    r"|cache_creation\.ephemeral_(5m|1h)_input_tokens$|server_tool_use\.(web_fetch|tool_search)_requests$"
    r"|fallback_credit|.*(cost|latency|time\b|timings|_ms$|_per_s|_version$)"
).match
CACHE_EXCEEDS_PROMPT = "the cache counts exceed the prompt count"  # reports look for this reason in ledgers
_UNKNOWN_KEPT = 8
_CHAT_SPELLING = {
    "input_tokens": "prompt_tokens",
    "input_tokens_details": "prompt_tokens_details",
    "output_tokens": "completion_tokens",
    "output_tokens_details": "completion_tokens_details",
}
_PLAIN_KEYS = {*COUNTS, TOTAL, "prompt_tokens", "completion_tokens"}
_DEPTH = 3
# The shortest prompt that Claude caches, in tokens, depends on the model.
_LOWEST_CACHE_MINIMUM = 512
_HIGHEST_CACHE_MINIMUM = 4096
_INCLUSIVE = Treatment("folded", "folded")


class _Figures:
    """A usage's counts by their meaning, and what is wrong with them."""

    def __init__(self, usage: Usage) -> None:
        """Sort the usage's counts by meaning into `counts`, and note any reasons for doubt in `faults`."""
        self.counts: dict[Meaning, int] = {}
        self.faults: list[tuple[Caveat, str]] = []
        for key, value in usage.items():
            self._take(_CHAT_SPELLING.get(key, key), value, _DEPTH)

    def distrust(self, reason: str, caveat: Caveat = Caveat.BAD_COUNTS) -> None:
        """Note a reason why the counts can't be called exact."""
        self.faults.append((caveat, reason))

    def _take(self, path: str, value: Any, depth: int) -> None:
        """Store the count at `path` under its meaning. Note a fault if it is invalid or conflicts."""
        meaning = MEANINGS.get(path)
        if value is None:
            return
        if meaning is None:
            self._take_unknown(path, value, depth)
        elif type(value) is not int or not 0 <= value < COUNT_LIMIT:
            self.distrust(f"{path} is not a whole number >= 0")
        elif not self.counts.get(meaning):
            self.counts[meaning] = value
        elif value not in (0, self.counts[meaning]) and meaning not in (Meaning.UNPRICED, Meaning.DETAIL):
            self.distrust(f"{path} disagrees with another count of the same tokens")

    def _take_unknown(self, path: str, value: Any, depth: int) -> None:
        """Look inside a member that MEANINGS does not list, and note unknown cache and tool counts."""
        if type(value) is dict:
            if not depth:
                return
            for key, inner in value.items():
                if inner:  # most details are zero
                    self._take(f"{path}.{key}", inner, depth - 1)
        elif path.endswith("_tokens_details"):
            self.distrust(f"{path} is not an object")
        elif type(value) in (int, float) and value > 0:
            if path.startswith("tool_usage."):
                self.counts[Meaning.UNPRICED] = 1
            elif "cache" in path.lower() and "cost" not in path:
                self.distrust(f"{path[:80]} is an unknown cache count", Caveat.UNKNOWN_DIALECT)


def meter_usage(usage: Usage, beside: Usage, *, has_output: bool = True) -> tuple[MeteredUsage, str | None]:
    """Return the call that an OpenAI-style `usage` describes, and the reason if its counts are in doubt.

    `beside` holds the members of the response that affect the price but stand outside its usage.
    """
    figures = _Figures(usage | beside)
    counts = figures.counts
    if not has_output:
        counts = {Meaning.OUTPUT: 0, Meaning.PROMPT: counts.get(Meaning.TOTAL, 0)} | counts
    if not counts.get(Meaning.PROMPT):
        return NOTHING_REPORTED, "usage reports no prompt tokens"
    buckets = _split(counts, figures)
    call = make_charge(
        None,
        buckets,
        cache_write_1h_tokens=min(counts.get(Meaning.WRITE_1H, 0), buckets.cache_creation_input_tokens),
        cache_write_12h_tokens=min(counts.get(Meaning.WRITE_12H, 0), buckets.cache_creation_input_tokens),
        web_search_requests=counts.get(Meaning.SEARCHES, 0),
        service_tier=get_text(beside, "service_tier") or get_text(usage, "service_tier"),
        speed=get_text(usage, "speed"),
        inference_geo=get_text(usage, "inference_geo"),
    )
    if figures.faults:
        caveat, reason = figures.faults[0]
        return MeteredUsage(Certainty.UNVERIFIED, caveat, (call,)), reason
    if counts.get(Meaning.UNPRICED) or has_side_iterations(usage):
        return MeteredUsage(Certainty.PARTIAL, Caveat.UNCOUNTED_PART, (call,)), None
    return MeteredUsage(Certainty.EXACT, None, (call,)), None


def _split(counts: dict[Meaning, int], figures: _Figures) -> Buckets:
    """Split an OpenAI-style prompt count into fresh input, cache writes and cache reads, and add the output.

    If the counts disagree, note that in `figures` and return the cheapest way to read them.
    """
    prompt = counts[Meaning.PROMPT]
    output = counts.get(Meaning.OUTPUT)
    if output is None:
        figures.distrust("usage has no output count")
        output = 0
    read = counts.get(Meaning.READ, 0)
    written = counts.get(Meaning.WRITE, 0)
    foreign_read = counts.get(Meaning.FOREIGN_READ)
    foreign_written = counts.get(Meaning.FOREIGN_WRITE)
    if (foreign_read or read) != read or (foreign_written or written) != written:
        figures.distrust(
            "nothing shows that the prompt count includes the cache counts", Caveat.UNKNOWN_DIALECT
        )
        read = read or foreign_read or 0
        written = written or foreign_written or 0
    if counts.get(Meaning.MISS, prompt - read) != prompt - read:
        figures.distrust("the cache's hits and misses don't add up to the prompt count")

    if uncounted := counts.get(Meaning.TOTAL, prompt + output) - prompt - output:
        if uncounted == counts.get(Meaning.REASONING):
            output += uncounted  # xAI bills reasoning beside the completion count, not inside it
        else:
            figures.distrust(f"{TOTAL} is not the sum of the prompt and output counts")
    if read + written > prompt:
        figures.distrust(CACHE_EXCEEDS_PROMPT)
        # The two may be the same tokens, and a read is the cheaper.
        prompt = max(prompt, read)
        written = min(written, prompt - read)
    return make_exclusive({INPUT: prompt, CREATION: written, READ: read, OUTPUT: output}, _INCLUSIVE)


def lacks_claudes_writes(usage: Usage, call: Charge, cacheable_share: float) -> bool:
    """Return whether `usage` has no cache writes although Claude should have made some.

    Call it only for a request that has a cache breakpoint. `cacheable_share` is roughly the part of the
    prompt that stands before the last breakpoint.
    """
    if call.cache_creation_input_tokens:
        return False
    if not any(
        MEANINGS.get(path) in (Meaning.WRITE, Meaning.FOREIGN_WRITE) for path, _ in list_numbers(usage)
    ):
        # The relay has no count of writes, not even a zero. A stated cost includes them all the same.
        return call.input_tokens >= _LOWEST_CACHE_MINIMUM and "cost" not in usage
    return not call.cache_read_input_tokens and call.input_tokens * cacheable_share >= _HIGHEST_CACHE_MINIMUM


def list_unknown_counts(usage: Usage | None) -> tuple[str, ...]:
    """Return the paths of the positive numbers in a usage, of any API, that no pricing rule knows."""
    if not usage or usage.keys() <= _PLAIN_KEYS:
        return ()
    counted = [path for path, count in list_numbers(usage) if count > 0 and path not in MEANINGS]
    return tuple([path[:80] for path in counted if not _is_harmless(path)][:_UNKNOWN_KEPT])


def list_numbers(members: Usage, prefix: str = "", depth: int = _DEPTH) -> list[tuple[str, float]]:
    """Return each number in a usage with its dotted path, under Chat Completions' names.

    An object that is nested deeper than `depth` is listed as the number 1.
    """
    numbers: list[tuple[str, float]] = []
    for key, value in members.items():
        path = prefix + key if prefix else _CHAT_SPELLING.get(key, key)
        if type(value) is int or type(value) is float:
            numbers.append((path, value))
        elif type(value) is dict and value:
            if depth:
                numbers += list_numbers(value, f"{path}.", depth - 1)
            else:
                numbers.append((path, 1))
    return numbers
