"""Reads a period from the ledger, one span after another, with a few spans under way at once."""

import os
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from itertools import islice
from queue import SimpleQueue
from typing import NamedTuple

from ..config.ledger import Location
from ..ledger.database import Database
from ..ledger.opening import open_database
from ..ledger.schema import from_microseconds, to_microseconds
from ..ledger.totals import (
    Cuts,
    Group,
    Single,
    Span,
    find_start,
    hold_snapshot,
    prepare_for_totals,
    read_groups,
    read_singles,
)
from .period import Period

READERS = min(os.cpu_count() or 1, 3)
# The first span is short: it shows which models are in use, and so where their groups must be cut.
FIRST_SPAN_REQUESTS = 2_000
# Longer spans give fewer groups to price. Where nearly every request may be a group, they take too much room.
SPAN_REQUESTS, SPAN_REQUESTS_BY_SESSION = 100_000, 30_000


class Batch(NamedTuple):
    span: Span
    groups: list[Group]
    singles: list[Single]


def list_spans(database: Database, period: Period, *, by_day: bool, by_session: bool) -> Iterator[Span]:
    """Spans that hold all of the period's requests. With `by_day`, each lies within one day."""
    end_us, period_end_us = to_microseconds(period.start), to_microseconds(period.end)
    requests = FIRST_SPAN_REQUESTS
    while (start_us := find_start(database, end_us)) is not None and start_us < period_end_us:
        end_us = min(
            max(find_start(database, start_us, requests) or period_end_us, start_us + 1), period_end_us
        )
        if by_day:
            end_us = min(end_us, to_microseconds(period.find_end_of_day(from_microseconds(start_us))))
        yield Span(start_us, end_us)
        requests = SPAN_REQUESTS_BY_SESSION if by_session else SPAN_REQUESTS


class Reader(ExitStack):
    """`find_cuts` says where a group's rates change. A span that was summed across a cut is read again."""

    def __init__(
        self, location: Location, names: Collection[str], find_cuts: Callable[[Group], Cuts]
    ) -> None:
        super().__init__()
        self._location, self._names, self._find_cuts = location, names, find_cuts
        self._cuts: dict[str, Cuts] = {}  # replaced and never changed, since threads read it
        self._known_terms: set[tuple[str, str, str]] = set()
        self._idle: SimpleQueue[Database] = SimpleQueue()

    def read(self, spans: Iterable[Span]) -> Iterator[Batch]:
        spans = iter(spans)
        for _ in range(READERS + 1):
            database = self.enter_context(open_database(self._location))
            prepare_for_totals(database)
            self._idle.put(database)
        pool = ThreadPoolExecutor(READERS)
        self.callback(pool.shutdown, cancel_futures=True)
        under_way: deque[tuple[dict[str, Cuts], Future[Batch]]] = deque()

        def start(count: int) -> None:
            for span in islice(spans, count):
                under_way.append((self._cuts, pool.submit(self._read_batch, span, self._cuts)))

        start(1)
        while under_way:
            cuts, future = under_way.popleft()
            batch = future.result()
            self._learn_cuts(batch.groups)
            start(READERS + 1 - len(under_way))
            yield self._correct(batch, cuts)

    def _read_batch(self, span: Span, cuts: dict[str, Cuts]) -> Batch:
        database = self._idle.get()
        try:
            # One snapshot, or a request that ends between the two queries could be in both.
            with hold_snapshot(database):
                groups = read_groups(database, span, self._names, cuts)
                return Batch(span, groups, read_singles(database, span))
        finally:
            self._idle.put(database)

    def _learn_cuts(self, groups: list[Group]) -> None:
        for group in groups:
            terms = (group.upstream, group.model, group.terms)
            if terms not in self._known_terms and group.has_charges:
                self._known_terms.add(terms)
                known = self._cuts.get(group.model, Cuts())
                if (merged := known.merge(self._find_cuts(group))) != known:
                    self._cuts = self._cuts | {group.model: merged}

    def _correct(self, batch: Batch, cuts: dict[str, Cuts]) -> Batch:
        while cuts is not self._cuts:
            changed = {model for model, own in self._cuts.items() if own != cuts.get(model)}
            if not any(group.requests > 1 and group.model in changed for group in batch.groups):
                break
            cuts = self._cuts
            batch = self._read_batch(batch.span, cuts)
            self._learn_cuts(batch.groups)
        return batch
