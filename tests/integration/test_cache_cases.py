"""From exchanges through the gateway to the misses that `cache` names."""

import io
import json
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from msgspec import structs

from tests.support import wire
from tests.support.caching import examine
from tests.support.ledgers import fill_ledger
from tests.support.mocked import UPSTREAM, MockedGateway
from usage_gateway.config.cache import CacheSettings
from usage_gateway.reports.cache.sheet import open_sheet

pytestmark = pytest.mark.anyio

# Small exchanges, most of them after public bug reports. Their causes and lost tokens are model-labelled.
CASES = json.loads(Path(__file__).with_name("cache_cases.json").read_text())
START = datetime(2026, 12, 15, 12, tzinfo=UTC)


async def play(case):
    model = case["exchanges"][0]["request"]["model"]
    gateway = MockedGateway(wire.both_modes(UPSTREAM, model=model, creation="excluded"))
    for exchange in case["exchanges"]:
        gateway.router.route().respond(exchange["status"], json=exchange["body"], headers=exchange["headers"])
        path, request, headers = exchange["path"], exchange["request"], exchange["request_headers"]
        await gateway.client.post(path, json=request, headers=headers)
    return [
        structs.replace(
            record,
            tenant=case["name"],
            upstream=case["upstream"],
            started_at=START + timedelta(seconds=exchange["seconds"]),
        )
        for record, exchange in zip(gateway.records, case["exchanges"], strict=True)
    ]


async def test_each_reported_case_gets_its_cause_and_its_tokens(tmp_path):
    fill_ledger(ledger := tmp_path / "ledger", [record for case in CASES for record in await play(case)])
    with open_sheet(CacheSettings(ledger=str(ledger), month="2026-12")) as sheet:
        sheet.write("json", out := io.StringIO())
    rows, found, wanted = {row["tenant"]: row for row in json.loads(out.getvalue())["rows"]}, {}, {}
    for case in CASES:
        name, want = case["name"], case["want"]
        found[name] = {
            cause: loss["tokens"] for cause, loss in rows[name]["causes"].items() if loss["requests"]
        }
        wanted[name] = {want["cause"]: pytest.approx(want["lost_tokens"], rel=0.05)} if want["cause"] else {}
        assert want.get("not_advice", "nothing") not in (rows[name]["advice"] or "")
    assert found == wanted
    assert "Fix the relay" in rows["layer-drops-the-long-ttl"]["advice"]
    assert "CLAUDE_CODE_ATTRIBUTION_HEADER=0" in rows["attribution-block-at-another-vendor"]["advice"]
    cold = [name for name, row in rows.items() if row["unexplained_low_hit_rate"]]
    assert cold == ["unrelated-single-questions"]


async def test_a_long_response_id_is_followed():
    def exchange(seconds, response_id, **request):
        usage = {"input_tokens": 9000, "input_tokens_details": {"cached_tokens": 0}, "output_tokens": 1}
        return {
            "seconds": seconds,
            "path": "/v1/responses",
            "request_headers": {"authorization": "Bearer made-up-key"},
            "request": {"model": "gpt-4o", "input": "Go on."} | request,
            "status": 200,
            "headers": {},
            "body": {"id": response_id, "object": "response", "status": "completed", "usage": usage},
        }

    for length in (480, 5000):
        first, other = ("resp_" + "x" * length + end for end in "12")
        for named, is_missed in ((first, True), (other, False)):
            exchanges = [exchange(0, first), exchange(600, "resp_3", previous_response_id=named)]
            records = await play(
                {"name": "ids", "upstream": "https://api.openai.com", "exchanges": exchanges}
            )
            assert bool(examine(records)[-1].miss) is is_missed
