import json

from tests.support.records import build_record
from tests.support.wire import usage
from usage_gateway.telemetry.log import format_line
from usage_gateway.telemetry.metrics import Metrics
from usage_gateway.telemetry.record import clip, clip_usage
from usage_gateway.usage.verdicts import Outcome


def count_fresh_tokens(metrics):
    samples = (sample for family in metrics.registry.collect() for sample in family.samples)
    fresh = (s for s in samples if s.name == "usage_gateway_tokens_total" and s.labels["bucket"] == "input")
    return {sample.labels["model"]: sample.value for sample in fresh}


def test_callers_text_stays_text_on_one_line():
    model = 'a"\n\u2028\x1b[2J漢'
    line = format_line(build_record(model=clip(model + "\ud83d"), tenant="é\u0085"))
    assert line[:-1].decode("ascii").isprintable()
    assert (json.loads(line)["model"], json.loads(line)["tenant"]) == (model + "?", "é\u0085")


def test_a_usage_that_is_outsized_or_cannot_be_stored_keeps_its_counts():
    assert (
        clip_usage(usage("9/-/-", junk="x" * 10**6))
        == clip_usage(usage("9/-/-", x="\ud83d"))
        == usage("9/-/-")
    )
    assert clip_usage(usage("9/-/-", speed="fast")) == usage("9/-/-", speed="fast")


def test_made_up_models_are_bounded_and_push_no_measured_one_out():
    metrics = Metrics()
    for number in range(500):
        metrics.take(build_record(model=f"refused-{number}", charges=()))
        metrics.take(build_record(model=f"junk-{number}", outcome=Outcome.NO_SHAPE))
    metrics.take(build_record(model="measured"))
    fresh = count_fresh_tokens(metrics)
    assert (len(fresh), sum(fresh.values()), fresh["measured"]) == (102, 8 * 501, 8)
    assert not any("refused" in model for model in fresh)


def test_marked_models_are_bounded_too():
    metrics = Metrics()
    for number in range(1500):
        metrics.take(build_record(model=f"served-{number}"))
    fresh = count_fresh_tokens(metrics)
    assert (len(fresh), sum(fresh.values())) == (1001, 8 * 1500)


def test_a_stored_response_counts_once_however_often_it_is_fetched():
    metrics = Metrics()
    for _ in range(3):
        metrics.take(build_record(model="m", path="/v1/responses/r1", response_id="r1", is_fetch=True))
    assert count_fresh_tokens(metrics) == {"m": 8}


def test_durations_fall_into_buckets_of_seconds():
    metrics = Metrics()
    for milliseconds in (100, 101, 700_000):
        metrics.take(build_record(duration_ms=milliseconds))
    name, labels = "usage_gateway_request_duration_seconds", {"endpoint": "/v1/messages"}
    read = metrics.registry.get_sample_value
    assert [read(f"{name}_bucket", labels | {"le": le}) for le in ("0.05", "0.1", "600.0", "+Inf")] == [
        0,
        1,
        2,
        3,
    ]
    assert read(f"{name}_sum", labels) == 700.201
