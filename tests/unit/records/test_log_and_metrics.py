import json
import shutil
import subprocess

import pytest

from tests.support.records import build_record
from tests.support.wire import usage
from usage_gateway.records.log import format_line
from usage_gateway.records.metrics import Metrics
from usage_gateway.records.record import clip, clip_usage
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
        == clip_usage(usage("9/-/-", x=1 - 10**4300))
        == usage("9/-/-")
    )
    assert clip_usage(usage("9/-/-", deep=json.loads("[" * 600 + "]" * 600))) == usage("9/-/-")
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


@pytest.mark.skipif(not shutil.which("jq"), reason="jq is not installed")
def test_the_jq_program_from_the_first_manual_still_sums_the_log():
    program = """reduce (inputs | select(.tenant == "search" and .endpoint != "other")) as $r ({unvouched: 0};
      reduce ($r.usage // {} | to_entries[]) as $c (.; .[$c.key] += $c.value)
      | if ($r.complete | not) or ($r.usage == null and $r.status == 200) then .unvouched += 1 else . end)"""
    records = [
        *[build_record(tenant="search", usage=usage("8/90/0"))] * 2,
        build_record(tenant="other", usage=usage("8/90/0")),
        build_record(tenant="search"),
        build_record(tenant="search", complete=False),
    ]
    log = b"".join(map(format_line, records))
    total = subprocess.run(["jq", "-n", program], input=log, capture_output=True, check=True).stdout
    assert json.loads(total) == usage("16/180/0", output=4, unvouched=2)
