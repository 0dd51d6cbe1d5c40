"""Settles a report's unverified records by the shapes that were measured after them. No row changes.

One record of each likeness is judged. The database then applies the result to all of them as it sums.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from msgspec import json, structs

from ..ledger.database import Database
from ..ledger.learnt import list_confirmations
from ..ledger.schema import read_calls
from ..ledger.settled import NO_LIMIT, SETTLED, Alike, Rule, list_alike, read_records
from ..ledger.totals import Single, Span
from ..shapes.catalog import ShapeInForce, prepare
from ..shapes.model import SETTLING_US, Route, Shape
from ..usage.buckets import CREATION, READ, count_fresh, has_cache_activity, keep_counts
from ..usage.charges import Certainty
from .recount import HEARING_US, Window, list_windows, recount, recount_calls

SECOND_US = 1_000_000


class Settling:
    def __init__(self, database: Database, period: Span, on_file: Sequence[Shape]) -> None:
        self._database = database
        self._rules: list[Rule] = []
        self._windows: dict[int, list[Window]] = {}  # by likeness
        for (upstream, route), measured in _list_measurements(database, period, on_file).items():
            for alike in list_alike(database, upstream, route, *period):
                self._windows[alike.likeness] = windows = list_windows(alike.example, measured)
                self._rules += filter(None, (_make_rule(alike, window) for window in windows))

    def list_rules(self, span: Span) -> list[Rule]:
        return [
            rule for rule in self._rules if rule.after_us < span.end_us and rule.until_us >= span.start_us
        ]

    def settle_singles(self, singles: list[Single]) -> Iterator[Single]:
        """A request with several calls is recounted from its own record."""
        shapes = {one.id: shape for one in singles if one.calls and (shape := self._find_shape(one))}
        records = {record.id: record for record in read_records(self._database, list(shapes))}
        for one in singles:
            record = records.get(one.id)
            if record and (calls := recount_calls(record, shapes[one.id], read_calls(one.calls))):
                text = json.encode(calls).decode()
                one = structs.replace(one, calls=text, certainty=Certainty.EXACT.value, caveat=SETTLED)
            yield one

    def _find_shape(self, single: Single) -> ShapeInForce | None:
        windows = self._windows.get(single.likeness, ())
        return next((one.shape for one in windows if one.after_us < single.started_us <= one.until_us), None)


def _list_measurements(
    database: Database, period: Span, on_file: Sequence[Shape]
) -> dict[tuple[str, Route], list[tuple[int, ShapeInForce]]]:
    confirmed = list_confirmations(database, period.start_us - HEARING_US, period.end_us + SETTLING_US)
    # A file's date has whole seconds, so the last probes may have begun just after it.
    confirmed += [(shape, [shape.measured_us + SECOND_US]) for shape in on_file if shape.measured_us]
    by_route: dict[tuple[str, Route], list[tuple[int, ShapeInForce]]] = {}
    for shape, times in confirmed:
        prepared = prepare(shape)
        by_route.setdefault((shape.upstream, shape.route), []).extend((at_us, prepared) for at_us in times)
    return {key: sorted(measured, key=lambda one: one[0]) for key, measured in by_route.items()}


def _make_rule(alike: Alike, window: Window) -> Rule | None:
    shape = window.shape
    after_us, until_us = max(window.after_us, alike.first_us - 1), min(window.until_us, alike.last_us)
    # The example's own sizes say nothing of the others', so the rule carries the limits instead.
    at_any_size = replace(shape, caches_prompt_from_bytes=math.inf, caches_prefix_from_bytes=math.inf)
    if after_us >= until_us or len(recount(alike.example, at_any_size)) != 1:
        return None
    can_be_doubted = not has_cache_activity(keep_counts(alike.example.upstream_usage))
    limited = shape if can_be_doubted else at_any_size
    sizes = (limited.caches_prompt_from_bytes, limited.caches_prefix_from_bytes)
    factors = (count_fresh({bucket: 1}, shape.treatment) for bucket in (CREATION, READ))
    return Rule(alike.likeness, after_us, until_us, *(int(min(size, NO_LIMIT)) for size in sizes), *factors)
