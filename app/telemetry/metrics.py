"""Prometheus metrics. Every label has a bounded set of values."""

from collections.abc import Callable, Iterable
from functools import cache
from time import monotonic

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from ..usage.buckets import INPUT
from ..usage.catalog import Catalog
from ..usage.outcomes import Outcome
from .record import TEXT_LIMIT, Record

PREFIX = "usage_gateway_"
MODEL_LIMIT = 200  # with OTHER_MODELS
OTHER_MODELS = "(other)"
BUCKETS = ("input", "cache_creation", "cache_read", "output")
SECONDS = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600)


class Metrics:
    def __init__(self, get_catalog: Callable[[], Catalog], count_dropped_lines: Callable[[], int]) -> None:
        self._get_catalog = get_catalog
        self._count_dropped_lines = count_dropped_lines
        self._models = {OTHER_MODELS}
        self.registry = registry = CollectorRegistry()
        registry.register(self)
        ProcessCollector(registry=registry)

        def count(name: str, meaning: str, *labels: str) -> Callable[..., Counter]:
            # labels() validates and locks on every call, so its answers are kept.
            return cache(Counter(PREFIX + name, meaning, labels, registry=registry).labels)

        def time(name: str, meaning: str) -> Callable[..., Histogram]:
            return cache(
                Histogram(PREFIX + name, meaning, ["endpoint"], buckets=SECONDS, registry=registry).labels
            )

        self._requests = count("requests", "Finished requests.", "endpoint", "status", "outcome")
        self._tokens = count("tokens", "Tokens in disjoint buckets, where vouched for.", "bucket", "model")
        self._removed = count("double_counted_tokens_removed", "Cached tokens taken out of input.", "model")
        self._duration = time("request_duration_seconds", "From a request's head to its response's end.")
        self._first_byte = time("time_to_first_byte_seconds", "From a request's head to the first body byte.")
        self.open_streams = Gauge(PREFIX + "open_streams", "Event streams being relayed.", registry=registry)

    def count_request(self, record: Record) -> None:
        outcome, _, buckets = record.verdict
        self._requests(record.endpoint, record.status, outcome).inc()
        self._duration(record.endpoint).observe(monotonic() - record.started_at)
        if record.first_byte_at is not None:
            self._first_byte(record.endpoint).observe(record.first_byte_at - record.started_at)
        if buckets is None:
            return
        # Only a model that an upstream has served takes a label, so made-up names can't use them up.
        model = self._label_model(record.model)
        for bucket, tokens in zip(BUCKETS, buckets, strict=True):
            self._tokens(bucket, model).inc(tokens)
        if outcome is Outcome.NORMALIZED and record.upstream_usage:
            self._removed(model).inc(record.upstream_usage[INPUT] - buckets.input_tokens)

    def collect(self) -> Iterable[Metric]:
        rules = self._get_catalog().in_force()
        withdrawn = sum(rule.withdrawn for rule in rules)
        yield GaugeMetricFamily(PREFIX + "shapes", "Shapes loaded for the Messages upstream.", len(rules))
        yield GaugeMetricFamily(
            PREFIX + "withdrawn_shapes", "Shapes off until a restart or SIGHUP.", withdrawn
        )
        dropped = self._count_dropped_lines()
        yield CounterMetricFamily(PREFIX + "log_lines_dropped", "Usage log lines never written.", dropped)

    def _label_model(self, model: str | None) -> str:
        label = (model or OTHER_MODELS)[:TEXT_LIMIT]
        if len(self._models) < MODEL_LIMIT:
            self._models.add(label)
        return label if label in self._models else OTHER_MODELS
