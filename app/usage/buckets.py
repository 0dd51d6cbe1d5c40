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
INPUTS = (INPUT, CREATION, READ)
COUNTS = (*INPUTS, OUTPUT)
COUNT_LIMIT = 2**40  # far above any real count, and low enough that a ledger's sums can't overflow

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
Counts: TypeAlias = Mapping[str, int]
# A folded bucket is also counted inside `input_tokens`, and an excluded one is not.
# An unseen bucket is one that the operator says the upstream does not have.
Counting: TypeAlias = Literal["folded", "excluded", "unseen"]


class Unreadable(ValueError):
    """The counts can't be read. The message says why, and quotes no content."""


class Contradiction(ValueError):
    """The counts can't have come from an upstream with this treatment."""


class Treatment(NamedTuple):
    """Whether an upstream also counts each cache bucket inside `input_tokens`."""

    cache_creation: Counting
    cache_read: Counting

    def __str__(self) -> str:
        return f"writes {self.cache_creation}, reads {self.cache_read}"


EXCLUSIVE = Treatment("excluded", "excluded")


class Buckets(NamedTuple):
    """Four disjoint counts, under their Messages names."""

    input_tokens: int
    cache_creation_input_tokens: int
    cache_read_input_tokens: int
    output_tokens: int

    def as_usage(self) -> Usage:
        return {INPUT: self[0], CREATION: self[1], READ: self[2], OUTPUT: self[3]}

    @property
    def prompt_tokens(self) -> int:
        return self.input_tokens + self.cache_creation_input_tokens + self.cache_read_input_tokens


def read_counts(usage: Mapping[str, Any], required: tuple[str, ...] = ()) -> Counts:
    """Those of the four counts that are neither null nor absent."""
    counts = {}
    for key in COUNTS:
        if type(count := usage.get(key)) is int and 0 <= count < COUNT_LIMIT:
            counts[key] = count
        elif count is not None:
            raise Unreadable(f"{key} is not a whole number >= 0")
        elif key in required:
            raise Unreadable(f"usage has no {key}")
    return counts


def keep_counts(usage: Any) -> dict[str, int]:
    """The members of any value that are counts. All the rest is left out."""
    members = usage.items() if isinstance(usage, dict) else ()
    return {key: value for key, value in members if type(value) is int and 0 <= value < COUNT_LIMIT}


def count_fresh(counts: Counts, treatment: Treatment) -> int:
    """`input_tokens` less the folded buckets. It is below zero if the treatment is wrong."""
    written = counts.get(CREATION, 0) if treatment.cache_creation == "folded" else 0
    read = counts.get(READ, 0) if treatment.cache_read == "folded" else 0
    return counts.get(INPUT, 0) - written - read


def make_exclusive(counts: Counts, treatment: Treatment) -> Buckets:
    """Never clamps: counts that don't fit the treatment raise Contradiction."""
    fresh, written, read = count_fresh(counts, treatment), counts.get(CREATION, 0), counts.get(READ, 0)
    if fresh < 0:
        raise Contradiction(f"{format_inputs(counts)} leaves {fresh} fresh tokens with {treatment}")
    if treatment.cache_creation == "unseen" and written:
        raise Contradiction(f"{CREATION} is {written}, but the upstream was said to have no cache writes")
    if treatment.cache_read == "unseen" and read:
        raise Contradiction(f"{READ} is {read}, but the upstream was said to have no cache")
    return Buckets(fresh, written, read, counts.get(OUTPUT, 0))


def find_smallest_reading(counts: Counts) -> Buckets:
    """The fewest tokens that counts of an unknown treatment can stand for."""
    countings: tuple[Counting, ...] = ("folded", "excluded")
    treatments = (Treatment(creation, read) for creation in countings for read in countings)
    return min(make_exclusive(counts, one) for one in treatments if count_fresh(counts, one) >= 0)


def has_prompt(usage: Mapping[str, Any]) -> bool:
    """No request is empty. Zeros are what LiteLLM reports when its backend reports nothing."""
    return bool(usage.get(INPUT) or usage.get(CREATION) or usage.get(READ))


def has_cache_activity(counts: Counts) -> bool:
    """Counts that show any are never taken for an estimate."""
    return bool(counts.get(CREATION) or counts.get(READ))


def has_side_iterations(usage: Mapping[str, Any]) -> bool:
    """Whether `iterations` holds work that the four counts leave out, such as compaction."""
    iterations = usage.get("iterations")
    if not iterations:
        return False
    if not isinstance(iterations, list):
        return True
    kinds = [one.get("type") if isinstance(one, dict) else None for one in iterations]
    # After a fallback the four counts are those of the attempt that answered.
    return kinds != ["fallback_message"] and any(kind != "message" for kind in kinds)


def format_inputs(usage: Mapping[str, Any]) -> str:
    """input/creation/read, with `-` for an absent count."""
    return "/".join("-" if usage.get(key) is None else str(usage[key]) for key in INPUTS)
