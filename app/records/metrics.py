"""Prometheus metrics. Every label has a bounded set of values.

Requests add to plain dicts, which are read when scraped: the client's own counters lock on every step.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate
from typing import Any
from wsgiref.types import StartResponse, WSGIEnvironment

from prometheus_client import CollectorRegistry, make_wsgi_app
from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.utils import floatToGoString

from ..usage.verdicts import Outcome
from .metric_samples import PREFIX, Readers, WorkerSamples, combine_samples
from .new_series import NewSeries
from .record import Record

# Callers choose model names, so those that no shape covers get a share of their own.
MARKED_MODEL_LIMIT = 1000
OTHER_MODEL_LIMIT = 100
OTHERS = "(other)"
BUCKETS = ("input", "cache_creation", "cache_read", "output")
SECONDS = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600, float("inf"))
REMEMBERED_RESPONSES = 10_000


class _Histogram:
    def __init__(self) -> None:
        self.counts = [0] * len(SECONDS)
        self.sum = 0.0

    def observe(self, milliseconds: float) -> None:
        self.counts[bisect_left(SECONDS, milliseconds / 1000)] += 1
        self.sum += milliseconds / 1000


class _Collector:
    def __init__(self, collect: Callable[[], Iterable[Metric]]) -> None:
        self.collect = collect


class Metrics:
    def __init__(self) -> None:
        self._requests: dict[tuple[str, int | None, str], int] = defaultdict(int)
        self._certainties: dict[str, int] = defaultdict(int)
        self._tokens: dict[str, list[int]] = {}
        self._removed: dict[str, int] = defaultdict(int)
        self._durations: dict[str, _Histogram] = defaultdict(_Histogram)
        self._first_bytes: dict[str, _Histogram] = defaultdict(_Histogram)
        self._labels_left = {True: MARKED_MODEL_LIMIT, False: OTHER_MODEL_LIMIT}  # by whether it is marked
        # The ids of counted responses. Those that a fetch counted are kept apart (under True), so that a
        # day's many responses don't push out its few batches.
        self._counted_responses: dict[bool, dict[str, None]] = {True: {}, False: {}}
        # Each is called with every record, except those that repeat the charges of an earlier one.
        self.billing_consumers: list[Callable[[Record], None]] = []
        self._labelled_counters: list[Callable[[], Metric]] = []
        self._first_ids: dict[int, str | None] = {}  # by the hash of each other id of a stored response
        self.readers = Readers()
        self.workers = WorkerSamples()
        self.registry = CollectorRegistry()
        self.registry.register(self)
        self._new_series = NewSeries()
        self._scrapers_registry = CollectorRegistry()
        self._scrapers_registry.register(_Collector(self._collect_for_scraper))

    def serve(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        """Answer a request for /metrics, as a WSGI app. Only scrapers see new series held at zero.

        A scraper asks for a version of the format, which curl and browsers don't.
        """
        is_scraper = "version=" in environ.get("HTTP_ACCEPT", "")
        registry = self._scrapers_registry if is_scraper else self.registry
        app = make_wsgi_app(registry)
        body: Iterable[bytes] = app(environ, start_response)
        return body

    def add_counters(self, name: str, meaning: str, labels: list[str], counts: dict[Any, float]) -> None:
        """Export `counts` as a counter. Its keys are the labels' values, and its owner keeps updating it."""
        self._labelled_counters.append(lambda: _count(name, meaning, labels, counts))

    def take(self, record: Record) -> None:
        """Count a finished request. Its tokens and cost are skipped if an earlier record had them.

        Otherwise it also passes the record to each of `billing_consumers`.
        """
        self._requests[record.endpoint, record.status, record.outcome] += 1
        self._certainties[record.certainty] += 1
        self._durations[record.endpoint].observe(record.duration_ms or 0)
        if record.ttfb_ms is not None:
            self._first_bytes[record.endpoint].observe(record.ttfb_ms)
        if record.other_response_id:
            self._note_other_id(record)
        if record.charges and self._was_counted(record):
            return
        for consume in self.billing_consumers:
            consume(record)
        if record.charges:
            self._count_tokens(record)

    def _count_tokens(self, record: Record) -> None:
        """Add the record's tokens, and those that marking removed, to the counters by model."""
        is_marked = record.outcome is Outcome.NORMALIZED
        for charge in record.charges:
            label = self._label(charge.model or OTHERS, is_marked)
            tokens = self._tokens[label]
            tokens[0] += charge.input_tokens
            tokens[1] += charge.cache_creation_input_tokens
            tokens[2] += charge.cache_read_input_tokens
            tokens[3] += charge.output_tokens
        if is_marked:
            self._removed[label] += record.double_counted_tokens

    def collect(self) -> Iterator[Metric]:
        yield from self._collect_labelled()
        yield from self._collect_samples()

    def _collect_for_scraper(self) -> Iterator[Metric]:
        """Yield all metrics, with new labelled series held at zero."""
        yield from self._new_series.hold_at_zero(self._collect_labelled())
        yield from self._collect_samples()

    def _collect_labelled(self) -> Iterator[Metric]:
        """Yield the counters and histograms whose series appear with their first use."""
        tokens = self._tokens.copy()
        by_bucket = {(name, model): tokens[model][i] for model in tokens for i, name in enumerate(BUCKETS)}
        yield _count("requests", "Finished requests.", ["endpoint", "status", "outcome"], self._requests)
        yield _count("records", "Records by how far they can be billed.", ["certainty"], self._certainties)
        yield _count("tokens", "Tokens charged, in disjoint buckets.", ["bucket", "model"], by_bucket)
        yield _count("double_counted_tokens_removed", "Tokens taken out of input.", ["model"], self._removed)
        yield _time("request_duration_seconds", "From a request's arrival to its end.", self._durations)
        yield _time(
            "time_to_first_byte_seconds", "From a request's arrival to the first byte.", self._first_bytes
        )
        yield from (read() for read in self._labelled_counters)

    def _collect_samples(self) -> Iterator[Metric]:
        """Return the gauges and counters of this process and of its workers, combined."""
        return combine_samples([*self.readers.read(), *self.workers.list_all()])

    def _label(self, model: str, is_marked: bool) -> str:
        """Return the `model` label for token counts: its name, or "(other)" once the labels have run out."""
        if model not in self._tokens:
            if self._labels_left[is_marked]:
                self._labels_left[is_marked] -= 1
            else:
                model = OTHERS
            self._tokens.setdefault(model, [0] * len(BUCKETS))
        return model

    def _note_other_id(self, record: Record) -> None:
        """Remember that the record's second response id belongs to the same stored response."""
        first_id = self._first_ids.get(hash(record.response_id), record.response_id)
        self._first_ids[hash(record.other_response_id)] = first_id
        if len(self._first_ids) > REMEMBERED_RESPONSES:
            self._first_ids = dict([*self._first_ids.items()][REMEMBERED_RESPONSES // 2 :])

    def _was_counted(self, record: Record) -> bool:
        """Return whether this record fetches a response whose usage was counted before, and remember it.

        A stored response repeats its usage each time that it is fetched.
        """
        if not (record.response_id and record.stored_response):
            return False
        first_id = self._first_ids.get(hash(record.response_id)) or record.response_id
        if any(first_id in counted for counted in self._counted_responses.values()):
            return record.is_fetch
        counted = self._counted_responses[record.is_fetch]
        counted[first_id] = None
        if len(counted) > REMEMBERED_RESPONSES:
            self._counted_responses[record.is_fetch] = dict.fromkeys([*counted][REMEMBERED_RESPONSES // 2 :])
        return False


def _count(name: str, meaning: str, labels: list[str], counts: dict[Any, int] | dict[Any, float]) -> Metric:
    """Return a counter family with one series for each key of `counts`."""
    family = CounterMetricFamily(PREFIX + name, meaning, labels=labels)
    for key, count in counts.copy().items():
        values = key if isinstance(key, tuple) else [key]
        family.add_metric([str(value) for value in values], count)
    return family


def _time(name: str, meaning: str, by_endpoint: dict[str, _Histogram]) -> Metric:
    """Return a histogram family with one series for each endpoint."""
    family = HistogramMetricFamily(PREFIX + name, meaning, labels=["endpoint"])
    for endpoint, histogram in by_endpoint.copy().items():
        bounds = map(floatToGoString, SECONDS)
        family.add_metric(
            [endpoint], list(zip(bounds, accumulate(histogram.counts), strict=True)), histogram.sum
        )
    return family
