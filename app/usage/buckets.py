"""The four token counts ("buckets"), and the subtraction that takes cached tokens out of `input_tokens`."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, TypeAlias

# A response is "marked" if its usage has this key and value. They promise that no token is counted twice.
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

# Any other key in a usage may count the same tokens again, so it is accepted only if probes have seen it.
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
        """Return the four counts as a Messages `usage` object."""
        return {INPUT: self[0], CREATION: self[1], READ: self[2], OUTPUT: self[3]}

    @property
    def prompt_tokens(self) -> int:
        return self.input_tokens + self.cache_creation_input_tokens + self.cache_read_input_tokens


def read_counts(usage: Mapping[str, Any], required: tuple[str, ...] = ()) -> Counts:
    """Return those of the four counts that `usage` has, leaving out nulls.

    Raises Unreadable if a count is invalid, or if a `required` one is missing.
    """
    counts = {}
    for key in COUNTS:
        count = usage.get(key)
        if type(count) is int and 0 <= count < COUNT_LIMIT:
            counts[key] = count
        elif count is not None:
            raise Unreadable(f"{key} is not a whole number >= 0")
        elif key in required:
            raise Unreadable(f"usage has no {key}")
    return counts


def keep_counts(usage: Any) -> dict[str, int]:
    """Return the members of `usage` that are valid counts, or an empty dict if it is not a dict."""
    members = usage.items() if isinstance(usage, dict) else ()
    return {key: value for key, value in members if type(value) is int and 0 <= value < COUNT_LIMIT}


def count_fresh(counts: Counts, treatment: Treatment) -> int:
    """Return `input_tokens` less the cache counts that it includes. It can be negative."""
    written = counts.get(CREATION, 0) if treatment.cache_creation == "folded" else 0
    read = counts.get(READ, 0) if treatment.cache_read == "folded" else 0
    return counts.get(INPUT, 0) - written - read


def make_exclusive(counts: Counts, treatment: Treatment) -> Buckets:
    """Return the counts as four buckets in which no token is counted twice.

    Raises Contradiction if the counts don't fit the treatment. It never clamps them.
    """
    fresh = count_fresh(counts, treatment)
    written = counts.get(CREATION, 0)
    read = counts.get(READ, 0)
    if fresh < 0:
        raise Contradiction(f"{format_inputs(counts)} leaves {fresh} fresh tokens with {treatment}")
    if treatment.cache_creation == "unseen" and written:
        raise Contradiction(f"{CREATION} is {written}, but the upstream was said to have no cache writes")
    if treatment.cache_read == "unseen" and read:
        raise Contradiction(f"{READ} is {read}, but the upstream was said to have no cache")
    return Buckets(fresh, written, read, counts.get(OUTPUT, 0))


def find_smallest_reading(counts: Counts) -> Buckets:
    """Return the buckets with the least fresh input that these counts can mean under any treatment."""
    countings: tuple[Counting, ...] = ("folded", "excluded")
    treatments = (Treatment(creation, read) for creation in countings for read in countings)
    return min(make_exclusive(counts, one) for one in treatments if count_fresh(counts, one) >= 0)


def has_prompt(usage: Mapping[str, Any]) -> bool:
    """Return whether any input count is above zero.

    No real request is empty. LiteLLM reports zeros when its backend reports nothing.
    """
    return bool(usage.get(INPUT) or usage.get(CREATION) or usage.get(READ))


def has_cache_activity(counts: Counts) -> bool:
    """Return whether any tokens were written to the cache or read from it."""
    return bool(counts.get(CREATION) or counts.get(READ))


def has_side_iterations(usage: Mapping[str, Any]) -> bool:
    """Return whether `iterations` holds work that the four counts leave out, such as compaction."""
    iterations = usage.get("iterations")
    if not iterations:
        return False
    if not isinstance(iterations, list):
        return True
    if not all(isinstance(one, dict) for one in iterations):
        return True
    kinds = [one.get("type") for one in iterations]
    # After a fallback the four counts are those of the attempt that answered.
    return kinds != ["fallback_message"] and any(kind != "message" for kind in kinds)


def format_inputs(usage: Mapping[str, Any]) -> str:
    """Return the input counts as "input/creation/read", with `-` for a missing one."""
    present = {key: value for key, value in usage.items() if value is not None}
    return "/".join(str(present.get(key, "-")) for key in INPUTS)
