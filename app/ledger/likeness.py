"""Numbers the records that a later measurement may settle, so that reports need not read them one by one.

Two records with one likeness fare the same under any shape, unless their prompts' sizes bring one into doubt.
The number's upper bits stand for the route. Ledgers store it, so those bits must never change.
"""

from functools import lru_cache
from hashlib import blake2b
from typing import Any

from ..shapes.judging import is_too_few
from ..shapes.model import Route
from ..shapes.registry import is_about_drift
from ..shapes.traits import read_id_form
from ..telemetry.record import PROBES_TENANT, Record
from ..usage.buckets import CREATION, INPUT, READ, keep_counts
from ..usage.message_bill import list_entries
from ..usage.verdicts import Outcome

ROUTE_BITS, OTHER_BITS = 20, 43
_WITHOUT_SIGHTING = (0, 0, 0, 0)


def describe_sighting(record: Record) -> tuple[int, int, int, int]:
    """The likeness, the input count as the upstream gave it, and the two sizes that can raise doubt."""
    sighting, usage = record.sighting, record.upstream_usage
    if not (sighting and usage and record.model and record.mode):
        return _WITHOUT_SIGHTING
    counts, entries = keep_counts(usage), list_entries(usage)
    features = (
        *sighting.pins.items(),
        record.served_model,
        read_id_form(record.response_id),
        awaits_shape(record),
        is_too_few(counts.get(INPUT, 0), sighting.prompt_bytes),
        _outline(sighting.start_usage),
        _outline(usage),
        _outline(usage.get("server_tool_use")),
        *(map(_outline, _as_list(usage["iterations"])) if usage.get("iterations") else ()),
    )
    first = find_first_likeness(
        record.upstream or "", Route(record.model, record.mode, bool(record.thinking))
    )
    sizes = (sighting.prompt_bytes, sighting.cacheable_bytes)
    reported_input = keep_counts(entries[0]).get(INPUT, 0)
    return first + _hash(features, OTHER_BITS), reported_input, min(sizes[0], 2**62), min(sizes[1], 2**62)


def find_first_likeness(upstream: str, route: Route) -> int:
    """Where the likenesses of a route begin. None of them is 0."""
    return max(_hash((upstream, *route), ROUTE_BITS), 1) << OTHER_BITS


def awaits_shape(record: Record) -> bool:
    """Whether it is traffic that met no shape at all, rather than one that was in doubt."""
    is_without_shape = record.outcome in (Outcome.NO_SHAPE, Outcome.UPSTREAM_CHANGED)
    return is_without_shape and not is_about_drift(record.reason or "") and record.tenant != PROBES_TENANT


def _outline(usage: Any) -> tuple[object, ...]:
    """Its keys, which of them are counts, null or empty, and which subtractions can be made."""
    if not isinstance(usage, dict):
        return (usage is None,)
    counts, kind = keep_counts(usage), usage.get("type")
    fresh, written, read = counts.get(INPUT, 0), counts.get(CREATION, 0), counts.get(READ, 0)
    states = [(key, key in counts, None if value is None else bool(value)) for key, value in usage.items()]
    return *states, str(kind), fresh >= written, fresh >= read, fresh >= written + read


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


@lru_cache(maxsize=256)
def _hash(values: tuple[object, ...], bits: int) -> int:
    return int.from_bytes(blake2b(ascii(values).encode(), digest_size=8).digest()) >> (64 - bits)
