import pytest

from usage_gateway.records.metric_samples import Combine, MetricSample, WorkerSamples, combine_samples


def read(workers):
    [family] = combine_samples(workers.list_all())
    return family.samples[0].value


@pytest.mark.parametrize(
    ("combine", "of_both", "of_one", "of_none"),
    [(Combine.COUNTER, 8, 8, 8), (Combine.SUM, 8, 3, 0), (Combine.MAX, 5, 3, 3), (Combine.MIN, 3, 3, 3)],
)
def test_counters_keep_what_dead_workers_counted_and_gauges_do_not(combine, of_both, of_one, of_none):
    workers = WorkerSamples()
    for pid, value in [(1, 4), (1, 5), (2, 3)]:
        workers.update(pid, [MetricSample("name", "", combine, value)])
    assert read(workers) == of_both
    workers.retire(1)
    assert read(workers) == of_one
    workers.retire(2)
    assert read(workers) == of_none


def test_a_new_worker_with_an_old_process_id_counts_from_zero():
    workers = WorkerSamples()
    workers.update(1, [MetricSample("name", "", Combine.COUNTER, 5)])
    workers.retire(1)
    workers.update(1, [MetricSample("name", "", Combine.COUNTER, 2)])
    assert read(workers) == 7


def test_a_name_that_two_workers_give_counts_once():
    workers = WorkerSamples()
    workers.update(1, [MetricSample("name", "", Combine.DISTINCT, names=["a", "b"])])
    workers.update(2, [MetricSample("name", "", Combine.DISTINCT, names=["b", "c"])])
    assert read(workers) == 3
