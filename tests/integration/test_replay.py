"""Recorded traffic through the gateway. REPLAY_DATA names a folder with recordings/ and captures/."""

import json
import os
from collections import Counter
from pathlib import Path

import pytest

from tests.support import wire
from tests.support.mocked import UPSTREAM, MockedGateway
from tests.support.sockets import CHAT, MESSAGES, RESPONSES
from tests.support.wire import MARKER, MARKER_KEY
from usage_gateway.prices.book import PriceBook

DATA = Path(os.environ.get("REPLAY_DATA", ""))
pytestmark = [
    pytest.mark.anyio,
    pytest.mark.skipif(not os.environ.get("REPLAY_DATA"), reason="REPLAY_DATA is not set"),
]


def load_recordings():
    for entry in json.loads((DATA / "recordings/manifest.json").read_text()):
        yield entry, (DATA / "recordings" / entry["file"]).read_bytes()


def load_captures():
    return map(json.loads, (DATA / "captures/litellm.jsonl").read_text().splitlines())


async def replay_recording(gateway, entry, body):
    return await gateway.relay(
        entry["endpoint"], wire.request(), body, entry["content_type"], entry["status"]
    )


async def replay_capture(gateway, capture):
    return await gateway.relay(MESSAGES, wire.request(), capture["body"].encode(), headers=capture["headers"])


def read_usage(body, is_stream):
    return wire.merge(body, heeds_second_start=True) if is_stream else json.loads(body)["usage"]


async def test_unmeasured_every_body_comes_back_byte_for_byte():
    gateway = MockedGateway()
    for entry, body in load_recordings():
        assert (await replay_recording(gateway, entry, body)).content == body, entry["file"]
    for capture in load_captures():
        assert (await replay_capture(gateway, capture)).text == capture["body"]


async def test_an_all_excluded_shape_preserves_every_merged_count():
    gateway, marked = MockedGateway(wire.both_modes(UPSTREAM, creation="excluded")), 0
    for entry, body in load_recordings():
        answer = await replay_recording(gateway, entry, body)
        if answer.content == body:
            assert gateway.record.outcome != "normalized"
            continue
        said, got = read_usage(body, entry["stream"]), read_usage(answer.content, entry["stream"])
        assert (wire.counts(got), got[MARKER_KEY]) == (wire.counts(said), MARKER), entry["file"]
        assert gateway.record.outcome == "normalized", entry["file"]
        marked += 1
    assert marked > 30


@pytest.mark.parametrize(
    ("version", "creation", "read"),
    [("1.81.12", "folded", "folded"), ("1.88.6", "folded", "excluded"), ("1.91.0", "excluded", "excluded")],
)
async def test_litellm_comes_out_at_its_truth_and_other_versions_unmarked(version, creation, read):
    pins = {"x-litellm-version": version}
    gateway, marked = MockedGateway(wire.both_modes(UPSTREAM, creation=creation, read=read, headers=pins)), 0
    for capture in load_captures():
        if capture["route"] == "openai_chat.toplevel":
            answer = await replay_capture(gateway, capture)
            if capture["version"] != version:
                assert answer.text == capture["body"]
                continue
            got = read_usage(answer.content, capture["mode"] == "stream")
            truth = tuple(capture["truth"][key] for key in ("fresh", "write", "read", "output"))
            assert (wire.counts(got), got[MARKER_KEY]) == (truth, MARKER)
            marked += 1
    assert marked == 8


async def test_no_recording_gives_a_wrong_exact():
    """Anthropic's own recordings are exclusive. Nothing says how the others count."""
    anthropic, unmeasured, exact = MockedGateway(upstream="https://api.anthropic.com"), MockedGateway(), 0
    for entry, body in load_recordings():
        is_own = entry["file"].startswith(("anthropic/", "fixtures/"))
        gateway = anthropic if is_own else unmeasured
        await replay_recording(gateway, entry, body)
        record = gateway.record
        assert (record.certainty == "free") == (entry["status"] != 200 or "count_tokens" in entry["endpoint"])
        if entry["endpoint"] != MESSAGES or record.certainty != "exact":
            continue
        assert is_own and b"code_execution_tool_result" not in body, entry["file"]
        documents = wire.read_events(body) if entry["stream"] else [json.loads(body)]
        last = [one["usage"] for one in documents if "usage" in one][-1]
        billed = [wire.counts(one) for one in last.get("iterations") or [read_usage(body, entry["stream"])]]
        calls = [call for charge in record.charges for call in charge.calls or [charge]]
        assert sorted(call.buckets for call in calls) == sorted(billed), entry["file"]
        searches = (last.get("server_tool_use") or {}).get("web_search_requests", 0)
        assert sum(call.web_search_requests for call in calls) == searches, entry["file"]
        exact += 1
    assert exact > 40


async def test_the_logs_counts_for_openai_endpoints():
    gateway, checked = MockedGateway(), 0
    for entry, body in load_recordings():
        if entry["endpoint"] not in (CHAT, RESPONSES) or entry["status"] != 200:
            continue
        await replay_recording(gateway, entry, body)
        documents = wire.read_events(body + b"\n\n") if entry["stream"] else [json.loads(body)]
        usages = [usage for one in documents if (usage := (one.get("response") or one).get("usage"))]
        buckets = gateway.record.usage and wire.counts(gateway.record.usage)
        if not usages:
            assert buckets is None
            continue
        key = "prompt_tokens" if entry["endpoint"] == CHAT else "input_tokens"
        details = usages[-1].get(f"{key}_details") or {}
        read, written = details.get("cached_tokens") or 0, details.get("cache_write_tokens") or 0
        assert buckets, (entry["file"], gateway.record)
        assert buckets[:3] == (usages[-1][key] - read - written, written, read), entry["file"]
        assert sum(buckets) == usages[-1]["total_tokens"], entry["file"]
        checked += 1
    assert checked >= 9


async def test_openrouters_recordings_cost_what_they_state():
    gateway, checked = MockedGateway(upstream="https://openrouter.ai/api"), 0
    for entry, body in load_recordings():
        if entry["host"] == "openrouter.ai":
            gateway.router.route().respond(content=body, headers={"content-type": entry["content_type"]})
            await gateway.client.post(entry["endpoint"], json=wire.request())
            usage = gateway.record.upstream_usage or {}
            if "cost" in usage and not usage.get("is_byok"):
                cost = sum(one.amount for one in PriceBook().price(gateway.record))
                assert float(cost) == pytest.approx(usage["cost"]), entry["file"]
                checked += 1
    assert checked >= 3


async def test_the_vendors_own_recordings_keep_a_known_price():
    doubts = Counter()
    for entry, body in load_recordings():
        if entry["host"] in ("api.anthropic.com", "api.openai.com") and entry["status"] == 200:
            gateway = MockedGateway(upstream=f"https://{entry['host']}")
            await replay_recording(gateway, entry, body)
            if gateway.record.certainty == "exact":
                doubts.update(cost.doubt for cost in PriceBook().price(gateway.record))
    # One names a `-latest` alias, and one a model that is too old for the list.
    assert doubts.keys() == {None, "moving_alias", "no_price"} and doubts.total() - doubts[None] == 2
