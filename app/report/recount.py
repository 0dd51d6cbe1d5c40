"""Counts a stored record again under a shape, with the code that judges and bills live traffic. No I/O."""

from collections.abc import Sequence

from msgspec import Struct, structs

from ..ledger.likeness import awaits_shape
from ..shapes.catalog import Catalog, ShapeInForce
from ..shapes.judging import Terms
from ..shapes.model import SETTLING_US, VERSION_HEADER, Route
from ..telemetry.record import Record
from ..usage.buckets import has_unsplit_iterations
from ..usage.charges import Certainty, Charge
from ..usage.message_bill import bill_message
from ..usage.request import Requested
from ..usage.verdicts import Outcome, Verdict, assess

# A gateway hears of a new shape within this time, and traffic passes unmarked until it does.
HEARING_US = 10_000_000
_NO_OTHER_SHAPES = Catalog(None)


class Window(Struct, frozen=True):
    """The time in which a record must have begun to be settled by this shape."""

    after_us: int
    until_us: int
    shape: ShapeInForce


def list_windows(record: Record, measured: Sequence[tuple[int, ShapeInForce]]) -> list[Window]:
    """`measured` says when each shape of the route was measured, earliest first.

    The first measurement after a record that has its pins and traits speaks for it.
    """
    has_traits = {
        shape.id: _has_pins_and_traits(record, shape) for shape in {s.id: s for _, s in measured}.values()
    }
    own = [(at_us, shape) for at_us, shape in measured if has_traits[shape.id]]
    windows: list[Window] = []
    previous_us = 0
    for place, (at_us, shape) in enumerate(own):
        after_us, until_us = max(previous_us, at_us - SETTLING_US), at_us
        next_begins_us = own[place + 1][0] - SETTLING_US if own[place + 1 :] else at_us + HEARING_US
        if awaits_shape(record):
            until_us = max(at_us, min(at_us + HEARING_US, next_begins_us))
        if windows and windows[-1].shape.id == shape.id and windows[-1].until_us == after_us:
            after_us = windows.pop().after_us
        windows.append(Window(after_us, until_us, shape))
        previous_us = until_us
    return windows


def recount(record: Record, shape: ShapeInForce) -> tuple[Charge, ...]:
    """The calls of a record whose pins and traits are the shape's, or none if they are still not exact."""
    terms, reported = _make_terms(record, shape), record.recall_reported()
    if reported.start_usage is not None:
        start = structs.replace(reported, usage=reported.start_usage, is_final=False)
        if not assess(start, terms.judge).buckets:
            return ()
    bill = bill_message(reported, assess(reported, terms.judge), is_whole=True)
    if bill.certainty is not Certainty.EXACT:
        return ()
    hides_calls = terms.get_header(VERSION_HEADER) and has_unsplit_iterations(reported.usage or {})
    return () if hides_calls else bill.calls


def recount_calls(record: Record, shape: ShapeInForce, stored: Sequence[Charge]) -> list[Charge]:
    """The stored calls with their true input counts, or none. They keep their models and their order."""
    unverified = bill_message(record.recall_reported(), Verdict(Outcome.NO_SHAPE), is_whole=True).calls
    pairs = list(zip(unverified, recount(record, shape), strict=False))
    calls = []
    for call in stored:
        if not (pair := next((one for one in pairs if one[0].buckets == call.buckets), None)):
            return []
        pairs.remove(pair)
        calls.append(structs.replace(call, input_tokens=pair[1].input_tokens))
    return calls


def _has_pins_and_traits(record: Record, shape: ShapeInForce) -> bool:
    terms = _make_terms(record, shape)
    return not shape.list_changed_pins(terms.get_header) and terms.select(record.recall_reported()) is shape


def _make_terms(record: Record, shape: ShapeInForce) -> Terms:
    sighting, thinking = record.sighting, bool(record.thinking)
    assert sighting
    requested = Requested(record.model, thinking, (), sighting.prompt_bytes, sighting.cacheable_bytes)
    route = Route(record.model or "", record.mode or "json", thinking)
    return Terms(_NO_OTHER_SHAPES, {}, requested, route, sighting.pins.get, [shape])
