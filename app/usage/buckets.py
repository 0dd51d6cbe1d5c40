"""The counts, and the one subtraction that makes them exclusive."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, TypeAlias

MARKER_KEY = "sunra_usage_semantics"
MARKER = "anthropic.exclusive.v1"

INPUT = "input_tokens"
CREATION = "cache_creation_input_tokens"
READ = "cache_read_input_tokens"
OUTPUT = "output_tokens"
TOTAL = "total_tokens"
COUNTS = (INPUT, CREATION, READ, OUTPUT)

# Any other key may be a second account of the same tokens, so it has to be measured.
KNOWN_KEYS = frozenset(
    {
        *COUNTS,
        TOTAL,
        "cache_creation",
        "fallback_credit",
        "inference_geo",
        "iterations",
        "output_tokens_details",
        "server_tool_use",
        "service_tier",
        "speed",
    }
)

Usage: TypeAlias = dict[str, Any]
CreationTreatment: TypeAlias = Literal["folded", "excluded", "unseen"]
ReadTreatment: TypeAlias = Literal["folded", "excluded"]


class Unreadable(ValueError):
    """The counts can't be read. The message says why, and quotes no content."""


class Contradiction(ValueError):
    """The counts can't have come from an upstream with this treatment."""


class Treatment(NamedTuple):
    """Whether an upstream also counts each cache bucket inside `input_tokens`."""

    cache_creation: CreationTreatment
    cache_read: ReadTreatment

    def __str__(self) -> str:
        return f"writes {self.cache_creation}, reads {self.cache_read}"


class Buckets(NamedTuple):
    """Four disjoint counts, under their Messages names."""

    input_tokens: int
    cache_creation_input_tokens: int
    cache_read_input_tokens: int
    output_tokens: int

    @property
    def prompt_tokens(self) -> int:
        return self.input_tokens + self.cache_creation_input_tokens + self.cache_read_input_tokens


def read_count(usage: Mapping[str, Any], key: str) -> int | None:
    """One count, or None if it is null or absent."""
    value = usage.get(key)
    if value is not None and (type(value) is not int or not 0 <= value < 2**63):
        raise Unreadable(f"{key} is not a whole number >= 0")
    return value


def read_counts(usage: Mapping[str, Any], required: tuple[str, ...] = ()) -> dict[str, int]:
    """Those of the four counts that are neither null nor absent."""
    counts = {key: count for key in COUNTS if (count := read_count(usage, key)) is not None}
    for key in required:
        if key not in counts:
            raise Unreadable(f"usage has no {key}")
    return counts


def make_exclusive(counts: Mapping[str, int], treatment: Treatment) -> Buckets:
    """Take the folded buckets out of `input_tokens`. Never clamps."""
    fresh, written, read = counts[INPUT], counts.get(CREATION, 0), counts.get(READ, 0)
    if treatment.cache_creation == "unseen" and written:
        raise Contradiction(f"{CREATION} is {written}, but the upstream was said to have no cache writes")
    if treatment.cache_creation == "folded":
        fresh -= written
    if treatment.cache_read == "folded":
        fresh -= read
    if fresh < 0:
        raise Contradiction(f"{format_inputs(counts)} leaves {fresh} fresh tokens with {treatment}")
    return Buckets(fresh, written, read, counts.get(OUTPUT, 0))


def has_prompt(usage: Mapping[str, Any]) -> bool:
    """No request is empty. Zeros are what LiteLLM reports when its backend reports nothing."""
    return any(usage.get(key) for key in (INPUT, CREATION, READ))


def has_side_iterations(usage: Mapping[str, Any]) -> bool:
    """Whether `iterations` holds work, such as compaction, that the four counts leave out."""
    iterations = usage.get("iterations") or []
    return not isinstance(iterations, list) or any(
        not isinstance(iteration, dict) or iteration.get("type") != "message" for iteration in iterations
    )


def format_inputs(usage: Mapping[str, Any]) -> str:
    """input/creation/read, with `-` for an absent count."""
    return "/".join("-" if usage.get(key) is None else str(usage[key]) for key in (INPUT, CREATION, READ))
