"""Reads a period from the ledger, one span after another, with a few spans under way at once."""

import os
from collections import deque
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from itertools import islice
from queue import SimpleQueue
from typing import NamedTuple

from ..config.ledger import Location
from ..ledger.database import Database
from ..ledger.opening import open_records
from ..ledger.totals import Cuts, Group, Single, Span, find_start, read_span
from .period import Period
from .settling import Settling

READERS = min(os.cpu_count() or 1, 3)
# The first span is short: it shows which models are in use, and so where their groups must be cut.
FIRST_SPAN_REQUESTS = 2_000
# Longer spans give fewer groups to price. Spans shrink where many groups would take too much memory.
MOST_REQUESTS, MOST_GROUPS = 60_000, 15_000


class Batch(NamedTuple):
    span: Span
    groups: list[Group]
    singles: list[Single]


class Reader(ExitStack):
    """`find_cuts` says where a group's rates change. A span that was summed across a cut is read again."""

    def __init__(
        self,
        location: Location,
        names: Collection[str],
        find_cuts: Callable[[Group], Cuts],
        settling: Settling,
    ) -> None:
        super().__init__()
        self._location, self._names, self._find_cuts = location, names, find_cuts
        self._settling = settling
        self._cuts: dict[str, Cuts] = {}  # replaced and never changed, since threads read it
        self._known_terms: set[tuple[str, str, str]] = set()
        self._span_requests = FIRST_SPAN_REQUESTS
        self._idle: SimpleQueue[Database] = SimpleQueue()

    def read(self, database: Database, period: Period, *, by_day: bool) -> Iterator[Batch]:
        """With `by_day`, each span lies within one day."""
        spans = self._list_spans(database, period, by_day)
        for _ in range(READERS + 1):
            self._idle.put(self.enter_context(open_records(self._location, only_reads=True)))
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
            if batch.groups:
                group_size = sum(group.requests for group in batch.groups) / len(batch.groups)
                self._span_requests = min(MOST_REQUESTS, int(MOST_GROUPS * group_size))
            start(READERS + 1 - len(under_way))
            yield self._correct(batch, cuts)

    def _list_spans(self, database: Database, period: Period, by_day: bool) -> Iterator[Span]:
        rest = period.span
        while (start_us := find_start(database, rest)) is not None:
            end_us = period.find_end_of_day(start_us) if by_day else rest.end_us
            end_us = find_start(database, Span(start_us + 1, end_us), self._span_requests) or end_us
            yield Span(start_us, end_us)
            rest = Span(end_us, rest.end_us)

    def _read_batch(self, span: Span, cuts: dict[str, Cuts]) -> Batch:
        database = self._idle.get()
        try:
            return Batch(span, *read_span(database, span, self._names, cuts, self._settling.list_rules(span)))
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
