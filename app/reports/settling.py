"""Counts an unverified record again under a shape that was measured later, as live traffic would have been.

The first measurement in the next seven days that has the record's route, pins and traits speaks for it,
unless a response in between contradicts that shape. Then the upstream still counted in another way.
"""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import chain
from operator import attrgetter

from msgspec import structs

from ..ledger.database import Database
from ..ledger.records import START_OF_TIME, read_pages
from ..ledger.shapes import list_confirmations
from ..records.clock import MICROSECOND, SECOND_US, from_microseconds, to_microseconds
from ..records.record import PROBES_TENANT, Record
from ..shapes.catalog import Catalog, ShapeInForce, prepare
from ..shapes.judging import ShapeMatch
from ..shapes.model import SETTLING_US, Route, Shape
from ..shapes.traits import list_differences
from ..usage.buckets import has_prompt, keep_counts
from ..usage.charges import Certainty, Charge, list_calls, sum_by_model
from ..usage.litellm import DEPLOYMENT_HEADER, VERSION_HEADER, has_unsplit_iterations
from ..usage.message_metering import meter_message
from ..usage.request import Requested
from ..usage.verdicts import Outcome, Verdict, apply_treatment, assess, count_removed

SETTLING_TIME = SETTLING_US * MICROSECOND
# A new shape reaches every gateway within this time, and traffic passes unmarked until it has.
PROPAGATION_TIME = timedelta(seconds=10)

_NO_OTHER_SHAPES = Catalog(None)
_get_moment = attrgetter("moment")


@dataclass
class _Confirmation:
    """A measurement that found a shape to be true."""

    moment: datetime
    shape: ShapeInForce
    contradicted_at: datetime = START_OF_TIME  # the last time before it


class Settler:
    def __init__(self, database: Database, start: datetime, end: datetime, on_file: Sequence[Shape]) -> None:
        """Load the measurements that can settle requests from `start` to `end`, stored or `on_file`."""
        self._database = database
        self._checked_until = start  # for contradictions
        self._confirmations: dict[tuple[str | None, Route | None], list[_Confirmation]] = {}
        first_us = to_microseconds(start - PROPAGATION_TIME)
        # Contradictions are sought up to a week after `end`, and each is held against its own next week.
        last_us = to_microseconds(end + 2 * SETTLING_TIME + PROPAGATION_TIME)
        confirmed = list_confirmations(database, first_us, last_us)
        # A file's date has whole seconds, so the last probes may have begun just after it.
        confirmed += [(shape, [shape.measured_us + SECOND_US]) for shape in on_file if shape.measured_us]
        for shape, times_us in confirmed:
            prepared = prepare(shape)
            of_route = self._confirmations.setdefault((shape.upstream, shape.route), [])
            of_route += [_Confirmation(from_microseconds(at_us), prepared) for at_us in times_us]
        for of_route in self._confirmations.values():
            of_route.sort(key=_get_moment)

    def settle(self, record: Record) -> Record:
        """Return the record with exact counts, or else as it is. Records must come in order of time."""
        if not (confirmation := self._find_confirmation(record)):
            return record
        self._look_for_contradictions(record.started_at, confirmation.moment + PROPAGATION_TIME)
        if record.started_at <= confirmation.contradicted_at:
            return record
        return _recount(record, confirmation.shape)

    def _find_confirmation(self, record: Record) -> _Confirmation | None:
        """Return the first measurement in the week after a record that has its route, pins and traits.

        If the record met no shape, one from the seconds before it will also do.
        """
        if not (of_route := self._confirmations.get((record.upstream, record.route))):
            return None
        start = record.started_at
        first = bisect_left(of_route, start, key=_get_moment)
        candidates = of_route[first : bisect_left(of_route, start + SETTLING_TIME, key=_get_moment)]
        if _met_no_shape(record):
            candidates += reversed(
                of_route[bisect_left(of_route, start - PROPAGATION_TIME, key=_get_moment) : first]
            )
        return next((one for one in candidates if _has_pins_and_traits(record, one.shape)), None)

    def _look_for_contradictions(self, start: datetime, end: datetime) -> None:
        """Read ahead of the scan, and note when each confirmed shape was last contradicted."""
        if end < self._checked_until:
            return
        start = max(start, self._checked_until)
        self._checked_until = end + MICROSECOND
        for record in chain.from_iterable(read_pages(self._database, start, self._checked_until)):
            confirmation = self._find_confirmation(record)
            if confirmation and _contradicts(record, confirmation.shape):
                confirmation.contradicted_at = record.started_at


def _met_no_shape(record: Record) -> bool:
    """True if no shape matched. False for probes and for suspended shapes."""
    is_without_shape = record.outcome in (Outcome.NO_SHAPE, Outcome.UPSTREAM_CHANGED)
    return is_without_shape and not record.has_drifted and record.tenant != PROBES_TENANT


def _has_pins_and_traits(record: Record, shape: ShapeInForce) -> bool:
    """Return whether a record has the headers that a shape pins, and the traits of its responses."""
    if facts := record.settling_facts:
        if shape.list_changed_pins(facts.pins.get):
            return False
    # A response that was marked or cut short keeps only these two pins. It can still contradict.
    elif shape.pins.get(DEPLOYMENT_HEADER, record.deployment) != record.deployment or (
        record.litellm_version and shape.pins.get(VERSION_HEADER) not in (None, record.litellm_version)
    ):
        return False
    reported = structs.replace(record.recall_reported(), is_final=record.complete)
    return not (shape.traits and list_differences(shape.traits, reported))


def _contradicts(record: Record, shape: ShapeInForce) -> bool:
    """Return whether a record's upstream counts are impossible under this shape."""
    if record.settling_facts:
        return any(verdict.contradicts_shape for verdict in _judge(record, shape))
    if record.complete and not record.usage:  # no shape would have been held against it
        return False
    counts = keep_counts(record.upstream_usage)
    return has_prompt(counts) and apply_treatment(counts, shape.treatment, shape.name).contradicts_shape


def _judge(record: Record, shape: ShapeInForce) -> list[Verdict]:
    """Return the shape's verdict on a stream's start, if there is one, and that on the final counts."""
    facts = record.settling_facts
    route = record.route
    reported = record.recall_reported()
    assert facts and route
    requested = Requested(route.model, route.thinking, (), facts.prompt_bytes, facts.cacheable_bytes)
    judge = ShapeMatch(_NO_OTHER_SHAPES, {}, requested, route, facts.pins.get, [shape]).judge
    if facts.start_usage is None:
        return [assess(reported, judge)]
    start = structs.replace(reported, usage=facts.start_usage, is_final=False)
    return [assess(start, judge), assess(reported, judge)]


def _recount(record: Record, shape: ShapeInForce) -> Record:
    """Return the record with exact counts under this shape, or unchanged if the shape can't make it exact."""
    *on_start, verdict = _judge(record, shape)
    reported = record.recall_reported()
    metered = meter_message(reported, verdict, is_whole=True)
    if (
        metered.certainty is not Certainty.EXACT
        or not all(one.buckets for one in on_start)
        or (record.is_from_litellm and has_unsplit_iterations(reported.usage or {}))
    ):
        return record
    charges = _correct_inputs(record, metered.calls)
    if not charges:
        return record
    removed = count_removed(reported, verdict)
    return structs.replace(
        record, certainty=Certainty.EXACT, caveat=None, charges=charges, double_counted_tokens=removed
    )


def _correct_inputs(record: Record, true_calls: Sequence[Charge]) -> tuple[Charge, ...]:
    """Return the stored charges with their true input counts, or nothing if they can't be matched.

    Only the stored charges name the models, and they are in another order than `true_calls`.
    """
    stored = list_calls(record.charges)
    if len(stored) == len(true_calls) == 1:
        return (structs.replace(stored[0], input_tokens=true_calls[0].input_tokens),)
    unverified = meter_message(record.recall_reported(), Verdict(Outcome.NO_SHAPE), is_whole=True).calls
    pairs = list(zip(unverified, true_calls, strict=False))
    calls = []
    for call in stored:
        if not (pair := next((one for one in pairs if one[0].buckets == call.buckets), None)):
            return ()
        pairs.remove(pair)
        calls.append(structs.replace(call, input_tokens=pair[1].input_tokens))
    return sum_by_model(calls)
