import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.wire import usage
from usage_gateway.telemetry.log import format_line
from usage_gateway.telemetry.metrics import Metrics
from usage_gateway.telemetry.record import Record
from usage_gateway.usage.buckets import Buckets
from usage_gateway.usage.catalog import Catalog
from usage_gateway.usage.outcomes import Outcome, Verdict

MARKED = {
    "verdict": Verdict(Outcome.NORMALIZED, None, Buckets(8, 90, 0, 2)),
    "upstream_usage": usage("98/90/-"),
}


def record(headers=None, **fields):
    return Record("POST", "/v1/messages", "/v1/messages", headers or {}, status=200, **fields)


def test_callers_text_stays_text_on_one_line():
    model = 'a"\n\u2028\x1b[2J漢'
    line = format_line(record({b"x-tenant": "é\u0085".encode()}, model=model), b"x-tenant")
    assert line[:-1].decode("ascii").isprintable()
    assert (json.loads(line)["model"], json.loads(line)["tenant"]) == (model, "é\u0085")


def test_a_key_has_one_hash_under_either_header():
    senders = [{b"x-api-key": b"sk-1"}, {b"authorization": b"Bearer sk-1"}, {b"x-api-key": b"sk-2"}, {}]
    first, same, other, none = (json.loads(format_line(record(one), None))["key_hash"] for one in senders)
    assert first == same != other
    assert (len(first), none) == (12, None)


def test_an_outsized_usage_keeps_its_counts():
    line = format_line(record(upstream_usage=usage("9/-/-", junk="x" * 10**6), model="m" * 10**6), None)
    assert json.loads(line)["upstream_usage"] == usage("9/-/-")
    assert len(line) < 1000


def test_models_are_bounded_and_no_token_is_lost():
    metrics = Metrics(lambda: Catalog(None), lambda: 0)
    for number in range(500):
        metrics.count_request(record(model=f"refused-{number}"))
    for number in range(500):
        metrics.count_request(record(model=f"served-{number}", **MARKED))
    samples = [sample for family in metrics.registry.collect() for sample in family.samples]
    fresh = [s for s in samples if s.name == "usage_gateway_tokens_total" and s.labels["bucket"] == "input"]
    assert (len(fresh), sum(sample.value for sample in fresh)) == (200, 8 * 500)
    assert not any("refused" in sample.labels.get("model", "") for sample in samples)


@pytest.mark.skipif(not shutil.which("jq"), reason="jq is not installed")
def test_the_jq_line_in_the_docs(tmp_path):
    mine, other = {b"x-team": b"search"}, {b"x-team": b"other"}
    records = [
        *[record(mine, complete=True, **MARKED)] * 2,
        record(other, complete=True, **MARKED),
        record(mine, complete=True),
        record(mine, complete=False),
    ]
    (tmp_path / "usage.log").write_bytes(b"".join(format_line(one, b"x-team") for one in records))
    page = (Path(__file__).parents[3] / "docs/operating.md").read_text()
    command = re.search(r"```sh\n(jq .*?)```", page, re.DOTALL)[1]
    total = subprocess.run(command, shell=True, cwd=tmp_path, capture_output=True, check=True).stdout
    assert json.loads(total) == usage("16/180/0", output=4, unvouched=2)
