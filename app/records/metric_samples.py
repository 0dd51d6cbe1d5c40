"""The gauges and counters that each process samples from its own state, and how workers' samples combine."""

from collections.abc import Callable, Collection, Iterator, Sequence
from enum import StrEnum, auto

from msgspec import Struct, structs
from prometheus_client import ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

PREFIX = "usage_gateway_"


class Combine(StrEnum):
    """How the values that several processes have for one metric become one value."""

    COUNTER = auto()  # the sum over every process that has lived
    # The others are gauges, over the processes that live now.
    SUM = auto()
    MAX = auto()
    MIN = auto()
    DISTINCT = auto()  # each gives names, and the gauge is how many different ones there are


_PROCESS_METRICS = {
    "process_cpu_seconds": Combine.COUNTER,
    "process_resident_memory_bytes": Combine.SUM,
    "process_virtual_memory_bytes": Combine.SUM,
    "process_start_time_seconds": Combine.MIN,
    # The limit holds for each process, so the one nearest to it counts.
    "process_open_fds": Combine.MAX,
    "process_max_fds": Combine.MIN,
}


class MetricSample(Struct, frozen=True, array_like=True):
    """One process's current value of one metric."""

    name: str
    meaning: str
    combine: Combine
    value: float = 0
    names: Sequence[str] = ()  # for DISTINCT


class Readers:
    """The functions that sample this process's metrics. They are called from another thread."""

    def __init__(self) -> None:
        self._readers: list[Callable[[], MetricSample]] = []
        self._process = ProcessCollector(registry=None)

    def add_gauge(self, name: str, meaning: str, read: Callable[[], float], combine: Combine) -> None:
        self._readers.append(lambda: MetricSample(PREFIX + name, meaning, combine, float(read())))

    def add_counter(self, name: str, meaning: str, read: Callable[[], float]) -> None:
        self.add_gauge(name, meaning, read, Combine.COUNTER)

    def add_distinct(self, name: str, meaning: str, read: Callable[[], Collection[str]]) -> None:
        """Add a gauge of how many different names `read` returns across all processes."""
        self._readers.append(lambda: MetricSample(PREFIX + name, meaning, Combine.DISTINCT, names=[*read()]))

    def read(self) -> list[MetricSample]:
        """Return a sample of each added metric, and of the standard process metrics."""
        standard = [
            MetricSample(family.name, family.documentation, combine, family.samples[0].value)
            for family in self._process.collect()
            if (combine := _PROCESS_METRICS.get(family.name))
        ]
        return [*(read() for read in self._readers), *standard]


class WorkerSamples:
    """The workers' latest metric samples. One thread updates them while another may list them."""

    def __init__(self) -> None:
        self._living: dict[int, dict[str, MetricSample]] = {}  # by the process's id
        self._counters: dict[str, MetricSample] = {}
        self._latest_gauges: dict[str, MetricSample] = {}

    def update(self, pid: int, samples: Sequence[MetricSample]) -> None:
        """Store a worker's latest samples, and add its counters' increases to the totals."""
        before = self._living.setdefault(pid, {})
        for sample in samples:
            name = sample.name
            if sample.combine is Combine.COUNTER:
                # A total only ever takes steps up, so not even rounding can make it step back.
                previous = before[name].value if name in before else 0
                step = sample.value - previous
                total = self._counters[name].value if name in self._counters else 0
                self._counters[name] = structs.replace(sample, value=total + step)
            else:
                self._latest_gauges[name] = sample
            before[name] = sample

    def retire(self, pid: int) -> None:
        """Drop the gauges of a worker that has exited. Its counts stay in the totals."""
        self._living.pop(pid, None)

    def list_all(self) -> list[MetricSample]:
        """Return the counters' totals, and each living worker's gauges."""
        samples = [*self._counters.copy().values()]
        living = self._living.copy().values()
        for name, latest in self._latest_gauges.copy().items():
            # While no worker lives, nothing is open or held, and the other gauges stay as they were.
            vacant = structs.replace(latest, value=0) if latest.combine is Combine.SUM else latest
            samples += [one[name] for one in living if name in one] or [vacant]
        return samples


def combine_samples(samples: Sequence[MetricSample]) -> Iterator[Metric]:
    """Yield one Prometheus metric for each name, combining its samples as their `combine` says."""
    by_name: dict[str, list[MetricSample]] = {}
    for sample in samples:
        by_name.setdefault(sample.name, []).append(sample)
    for name, same in by_name.items():
        meaning = same[0].meaning
        values = [one.value for one in same]
        match same[0].combine:
            case Combine.COUNTER:
                yield CounterMetricFamily(name, meaning, sum(values))
            case Combine.SUM:
                yield GaugeMetricFamily(name, meaning, sum(values))
            case Combine.MAX:
                yield GaugeMetricFamily(name, meaning, max(values))
            case Combine.MIN:
                yield GaugeMetricFamily(name, meaning, min(values))
            case Combine.DISTINCT:
                yield GaugeMetricFamily(name, meaning, len({each for one in same for each in one.names}))
