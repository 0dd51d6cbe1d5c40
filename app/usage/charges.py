"""The usage that a vendor bills for one request, and how far it can be trusted. Prices are in `prices/`."""

from collections.abc import Sequence
from enum import StrEnum, auto
from typing import Any

from msgspec import Struct, structs

from .buckets import COUNTS, Buckets


class Certainty(StrEnum):
    """How far a request's charges can be trusted. docs/records.md defines the values."""

    EXACT = "exact"
    PARTIAL = "partial"
    UNVERIFIED = "unverified"
    UNKNOWN = "unknown"
    FREE = "free"


class Caveat(StrEnum):
    """Why a request's charges are not exact. Ledgers store the names, and records/caveats.py words them."""

    # Partial
    CUT_SHORT = auto()
    UNCOUNTED_PART = auto()
    OTHER_ATTEMPTS = auto()
    # Unverified
    NOT_MEASURED = auto()
    HIDDEN_CALLS = auto()
    DOUBTED = auto()
    BAD_COUNTS = auto()
    UNKNOWN_DIALECT = auto()
    TOO_LARGE = auto()
    OTHER_GATEWAY = auto()
    MAYBE_REPLAYED = auto()
    OTHER_PATH = auto()
    OLD_LOG = auto()
    NO_CREATION = auto()
    WARM_UP = auto()
    AFTER_CONTRADICTION = auto()
    READS_OUTSIDE_PROMPT = auto()
    MAYBE_ESTIMATED = auto()
    NO_CACHE_COUNTS = auto()
    CUT_ID = auto()
    # Unknown
    NO_USAGE = auto()
    NO_ANSWER = auto()
    CUT_BEFORE_COUNTS = auto()
    MAY_HAVE_WORKED = auto()
    BATCH_NOT_FETCHED = auto()
    STILL_OPEN = auto()
    IN_BACKGROUND = auto()
    UNREAD_ENDPOINT = auto()
    DAMAGED_ROW = auto()


class Charge(Struct, frozen=True, omit_defaults=True, gc=False):
    """One model's work. The four counts are disjoint, and the other fields are facts that set its price."""

    model: str | None
    input_tokens: int
    cache_creation_input_tokens: int
    cache_read_input_tokens: int
    output_tokens: int
    # Parts of cache_creation_input_tokens. The rest was written for the vendor's shortest time.
    cache_write_1h_tokens: int = 0
    cache_write_12h_tokens: int = 0
    web_search_requests: int = 0
    service_tier: str | None = None
    speed: str | None = None
    inference_geo: str | None = None
    refusal: str | None = None  # if the model refused: the category, or "uncategorized"
    alias: str | None = None  # what the response called the model, where a router named the real one
    prompts_up_to: int | None = None  # if it adds up calls of a batch: none had a longer prompt
    # If the model was called more than once: each call. A long prompt raises the price of its own call only.
    calls: tuple["Charge", ...] = ()

    @property
    def long_write_tokens(self) -> int:
        return self.cache_write_1h_tokens + self.cache_write_12h_tokens

    @property
    def prompt_tokens(self) -> int:
        return self.input_tokens + self.cache_creation_input_tokens + self.cache_read_input_tokens

    @property
    def buckets(self) -> Buckets:
        return Buckets(
            self.input_tokens,
            self.cache_creation_input_tokens,
            self.cache_read_input_tokens,
            self.output_tokens,
        )


NO_TOKENS = Buckets(0, 0, 0, 0)


def make_charge(model: str | None, tokens: Buckets = NO_TOKENS, **terms: Any) -> Charge:
    """Return a charge for these tokens. `terms` are its other fields, by name."""
    return Charge(model, *tokens, **terms)  # only here does the order of the fields matter


class MeteredUsage(Struct, frozen=True, gc=False):
    """The model calls that one request made, with their counts, and how certain those are."""

    certainty: Certainty
    caveat: Caveat | None = None
    calls: tuple[Charge, ...] = ()  # a call with no model was made by the model that the response names


FREE = MeteredUsage(Certainty.FREE)
NOTHING_REPORTED = MeteredUsage(Certainty.UNKNOWN, Caveat.NO_USAGE)
UNCOUNTED = MeteredUsage(Certainty.UNKNOWN, Caveat.UNREAD_ENDPOINT)

# The fields of a charge that can be summed. The others are its price terms.
AMOUNTS = (*COUNTS, "cache_write_1h_tokens", "cache_write_12h_tokens", "web_search_requests")


def sum_by_model(calls: Sequence[Charge]) -> tuple[Charge, ...]:
    """Return one charge for each model. A charge that adds up several calls keeps them in `calls`."""
    if len(calls) < 2:
        return tuple(calls)
    by_model: dict[str | None, list[Charge]] = {}
    for call in calls:
        by_model.setdefault(call.model, []).append(call)
    charges = []
    for group in by_model.values():
        if len(group) == 1:
            charges.append(group[0])
        else:
            charges.append(structs.replace(add_calls(group), calls=tuple(group), prompts_up_to=None))
    return tuple(charges)


def list_calls(charges: Sequence[Charge]) -> Sequence[Charge]:
    """Return the single calls that make up these charges, so that each can be priced by itself."""
    if len(charges) == 1:
        return charges[0].calls or charges
    return [call for charge in charges for call in charge.calls or (charge,)]


def add_tokens(charges: Sequence[Charge]) -> Buckets:
    """Return the sum of the charges' four token counts."""
    if len(charges) == 1:
        return charges[0].buckets
    return Buckets(*(sum(getattr(charge, name) for charge in charges) for name in COUNTS))


def add_calls(calls: list[Charge]) -> Charge:
    """Return one charge with the sum of the calls' amounts, and the last call's model and price terms."""
    sums = {name: sum(getattr(call, name) for call in calls) for name in AMOUNTS}
    return structs.replace(calls[-1], **sums)
