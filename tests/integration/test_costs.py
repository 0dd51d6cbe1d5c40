"""From an exchange through the gateway to its cost in a report. No wrong dollar may be called exact."""

import gzip
import json
import tracemalloc
import zlib
from collections import defaultdict
from datetime import datetime
from decimal import Decimal
from pathlib import Path

import httpx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import structs

from tests.support import wire
from tests.support.ledgers import fill_ledger, open_ledger
from tests.support.mocked import UPSTREAM, MockedGateway
from tests.support.reports import pick, read_report
from tests.support.sockets import CHAT, MEDIA_TYPES, MESSAGES, RESPONSES
from tests.support.wire import MODEL, usage
from usage_gateway.demo import answers
from usage_gateway.ledger.pruning import prune_records
from usage_gateway.prices.book import PriceBook

pytestmark = pytest.mark.anyio

# Small exchanges after public bug reports. Their true costs are model-labelled.
CASES = json.loads(Path(__file__).with_name("cost_cases.json").read_text())
ANTHROPIC, OPENAI = "https://api.anthropic.com", "https://api.openai.com"
GPT, CHAT_USAGE = "gpt-5.4", {"prompt_tokens": 10_000, "completion_tokens": 2000}


@pytest.fixture
def bill(tmp_path):
    def bill(records, **flags):
        fill_ledger(tmp_path / "ledger", records)
        return read_report(tmp_path / "ledger", **{"since": "2026-01-01", "until": "2099-01-01"} | flags)

    return bill


def list_figures(report):
    return Decimal(report["total"]["cost"]), Decimal(report["total"]["exact_cost"])


async def play(case):
    request, mode = case["request"], "stream" if case["stream"] else "json"
    shapes = wire.both_modes(UPSTREAM, model=request.get("model", MODEL), creation="excluded")
    gateway = MockedGateway(shapes)
    headers = case["headers"] | {"content-type": MEDIA_TYPES[mode]}
    gateway.router.route().respond(case["status"], content=case["body"], headers=headers)
    await gateway.client.post(case["path"], json=request, headers=case.get("request_headers"))
    return structs.replace(
        gateway.record,
        tenant=case["name"],
        upstream=case.get("upstream", UPSTREAM),
        started_at=datetime.fromisoformat(case.get("at", "2026-12-15T12:00:00Z")),
    )


async def test_each_reported_case_is_right_or_not_called_exact(bill, tmp_path):
    records, by_prices, wrong = [await play(case) for case in CASES], defaultdict(list), {}
    for case in CASES:
        by_prices[case.get("prices")].append(case)
    for prices, cases in by_prices.items():
        (tmp_path / "prices").write_text(prices or "")
        report = bill(records, by="tenant", prices=prices and tmp_path / "prices")
        rows = {row["tenant"]: row for row in report["rows"]}
        for case in cases:
            row, truth = rows[case["name"]], case["want"]["cost"] and Decimal(case["want"]["cost"])
            cost, is_exact = Decimal(row["cost"]), not row["not_exact"]
            meets = {"exact": is_exact, "priced": truth is None or abs(cost - truth) <= truth / 100}
            if (is_exact and cost != truth) or not meets.get(case["want"]["must"], True):
                wrong[case["name"]] = (row["cost"], row["not_exact"])
    assert wrong == {}


EXACT_EXCHANGES = {
    MESSAGES: (ANTHROPIC, MODEL, wire.message(usage("10000/0/0", 2000))),
    CHAT: (OPENAI, GPT, {"model": GPT, "usage": CHAT_USAGE}),
    RESPONSES: (OPENAI, GPT, {"model": GPT, "usage": {"input_tokens": 10_000, "output_tokens": 2000}}),
}
# These letters spell none of the names that are known to be free.
unknown_words = st.text("bdfghjkquvwxyz", min_size=3, max_size=12)
places = st.sampled_from([(), ("server_tool_use",), ("prompt_tokens_details",), ("a", "b", "c", "d", "e")])


def nest(path, value):
    return {path[0]: nest(path[1:], value)} if path else value


@st.composite
def additions(draw):
    """To the request, and to the usage."""
    word, count = draw(unknown_words), draw(st.integers(1, 10**6))
    field = draw(st.sampled_from(["service_tier", "speed", "inference_geo"]))
    suffix = draw(st.sampled_from(["", "_tokens", "_requests", "_seconds"]))
    return draw(
        st.sampled_from(
            [
                ({}, nest((*draw(places), word + suffix), count)),
                ({}, {field: word}),
                ({field: word}, {}),
                ({"tools": [{"type": word + draw(st.sampled_from(["", "_20270101"]))}]}, {}),
                ({"tools": [{word: {}}]}, {}),
                ({"background_options": {"completion_window": word}}, {}),
                ({"billing_policy": {"bill_to": word}}, {}),
                ({"plugins": [{"id": word}]}, {}),
            ]
        )
    )


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(st.sampled_from([*EXACT_EXCHANGES]), additions())
async def test_what_is_unknown_and_could_set_the_price_ends_exactness(path, addition):
    upstream, model, answer = EXACT_EXCHANGES[path]
    gateway, exactness = MockedGateway(upstream=upstream), []
    for asked, counted in (({}, {}), addition):
        body = json.dumps(answer | {"usage": answer["usage"] | counted}).encode()
        await gateway.relay(path, wire.request(model=model) | asked, body)
        (cost,) = PriceBook().price(gateway.record)
        exactness.append(gateway.record.certainty == "exact" and not cost.doubt)
    assert exactness == [True, False]


@pytest.mark.parametrize(
    ("asked", "answered", "cost", "is_exact"),
    [
        ({"service_tier": "priority"}, {"service_tier": "default"}, "0.055", True),
        ({"service_tier": "auto"}, {}, "0.055", True),
        ({"service_tier": "flex"}, {}, "0.0275", False),
        ({"background_options": {"completion_window": "2h"}}, {}, "0.0385", False),
        ({"tools": [{"type": "function", "name": "f"}, {"type": "web_search"}]}, {}, "0.055", True),
        ({"tools": [{"type": "web_search"}]}, {"output": [{"type": "web_search_call"}] * 2}, "0.075", True),
        ({}, {"output": [{"type": "web_search_call"}], "tool_usage": {"image_gen": {}}}, "0.065", True),
        (
            {"tools": [{"type": "shell"}]},
            {"output": [{"type": "shell_call", "environment": {"type": "local"}}]},
            "0.055",
            True,
        ),
        ({"tools": [{"type": "shell"}]}, {"output": [{"type": "shell_call"}]}, "0.055", False),
        ({}, {"model": "gpt-4.1", "output": [{"type": "web_search_call"}]}, "0.046", False),
        ({"service_tier": "on_demand"}, {}, "0.055", True),
        ({}, {"output": [{"type": "teleport_call"}]}, "0.055", False),
    ],
)
async def test_the_answer_wins_over_what_was_asked(bill, asked, answered, cost, is_exact):
    gateway, answer = MockedGateway(upstream=OPENAI), EXACT_EXCHANGES[RESPONSES][2] | answered
    await gateway.relay(RESPONSES, {"model": GPT} | asked, json.dumps(answer).encode())
    assert list_figures(bill(gateway.records)) == (Decimal(cost), Decimal(cost) * is_exact)


async def test_a_cancelled_stream_is_estimated_beside_the_cost_and_is_not_the_upstreams_fault(bill):
    gateway = MockedGateway(upstream=OPENAI)
    events, request = [*answers.stream_completion(GPT, CHAT_USAGE)], {"model": GPT, "stream": True}
    for sent in (events, events[:1], [*answers.stream_completion(GPT, None)]):
        await gateway.relay(CHAT, request, b"".join(sent), MEDIA_TYPES["stream"])
    report = bill(gateway.records)
    assert (report["total"]["cost"], report["total"]["unreported_cost"]) == ("0.055", "0.055")
    remedies = {one["reason"].split(": ")[1][:15]: one["remedy"] for one in report["not_exact"]}
    assert remedies.keys() == {"the client left", "the upstream re"}
    assert "--request-stream-usage" in remedies["the upstream re"]


@pytest.mark.parametrize(
    ("headers", "figures"),
    [
        ({}, ["0.1", "0.1", "0"]),
        ({"anthropic-ratelimit-unified-status": "allowed"}, ["0", "0", "0.1"]),
        (
            {"anthropic-ratelimit-unified-status": "x", "anthropic-ratelimit-unified-overage-in-use": "true"},
            ["0.1", "0", "0"],
        ),
    ],
)
async def test_a_plans_requests_cost_nothing_and_show_their_worth(bill, headers, figures):
    gateway, body = MockedGateway(upstream=ANTHROPIC), json.dumps(EXACT_EXCHANGES[MESSAGES][2]).encode()
    await gateway.relay(MESSAGES, wire.request(), body, headers=headers)
    total = bill(gateway.records)["total"]
    assert [total[name] for name in ("cost", "exact_cost", "subscription_value")] == figures


def write_result(number, said, kind="succeeded"):
    result = {"type": kind} | ({"message": wire.message(said)} if kind == "succeeded" else {})
    return json.dumps({"custom_id": str(number), "result": result}).encode() + b"\n"


async def fetch(gateway, method, path, **answer):
    gateway.router.route(method=method, path=path).respond(**answer)
    return await gateway.client.request(method, path)


async def test_a_batch_is_unknown_until_its_results_pass_and_is_then_billed_once(bill):
    gateway, results = MockedGateway(upstream=ANTHROPIC), "/v1/messages/batches/b1/results"
    await fetch(gateway, "POST", "/v1/messages/batches", json={"id": "b1"})
    (reason,) = bill(gateway.records)["not_exact"]
    assert (reason["cost"], reason["suggestions"]) == (None, [f"GET {results}"])

    lines = write_result(1, usage("1000000/0/0", 0)) + write_result(2, None, "errored")
    for content in (lines[:-9], lines, lines):
        assert (await fetch(gateway, "GET", results, content=content)).content == content
    report = bill(gateway.records)
    assert (list_figures(report), report["not_exact"]) == ((Decimal("2.5"),) * 2, [])


async def test_a_first_result_that_cannot_be_read_does_not_make_the_others_free():
    gateway, results = MockedGateway(upstream=ANTHROPIC), "/v1/messages/batches/b1/results"
    await fetch(gateway, "GET", results, content=write_result(1, None) + write_result(2, usage("9/0/0")))
    assert (gateway.record.certainty, gateway.record.charges[0].input_tokens) == ("unverified", 9)


@pytest.mark.parametrize(("member", "ttl"), [("input", None), ("cache_control", "1h")])
async def test_only_a_caches_ttl_is_a_lifetime(member, ttl):
    gateway, block = MockedGateway(), {"type": "tool_use", member: {"type": "ephemeral", "ttl": "1h"}}
    await gateway.relay(MESSAGES, wire.request(system=[block]), b"{}")
    assert (gateway.record.asked and gateway.record.asked.cache_ttl) == ttl


async def test_a_sellers_charge_takes_no_multiplier_and_scales_what_caching_saved(bill, tmp_path):
    (tmp_path / "prices").write_text("[sellers.openrouter]\nmultiplier = 1.1")
    gateway = MockedGateway(upstream="https://openrouter.ai/api")
    said = {"prompt_tokens": 100_000, "completion_tokens": 0, "cached_tokens": 100_000, "cost": 0.015}
    gateway.router.route().respond(json={"usage": said})
    await gateway.client.post(CHAT, json={"model": "anthropic/claude-sonnet-4.6"})
    total = bill(gateway.records, prices=tmp_path / "prices")["total"]
    assert (total["exact_cost"], total["cache_savings"]) == ("0.015", "0.135")


@pytest.mark.parametrize("is_listed", [False, True])
async def test_openais_batch_is_billed_to_its_creator_from_its_output_file(bill, tmp_path, is_listed):
    gateway = MockedGateway(upstream=OPENAI)
    line = {"custom_id": "1", "response": {"status_code": 200, "body": EXACT_EXCHANGES[CHAT][2]}}
    await fetch(gateway, "POST", "/v1/batches", json={"id": "b1", "status": "validating"})
    done = {"id": "b1", "output_file_id": "f1"}
    path, answer = ("/v1/batches", {"data": [done]}) if is_listed else ("/v1/batches/b1", done)
    await fetch(gateway, "GET", path, json=answer)
    await fetch(gateway, "GET", "/v1/files/input/content", content=b'{"custom_id": "1", "body": {}}\n')
    for _ in range(2):
        await fetch(gateway, "GET", "/v1/files/f1/content", content=json.dumps(line))
    records = [structs.replace(one, tenant=str(place)) for place, one in enumerate(gateway.records)]
    report = bill(records, by="tenant")
    assert [*pick(report, "exact_cost").values()] == ["0.0275", "0", "0", "0", "0"]
    assert report["not_exact"] == []
    with open_ledger(
        tmp_path / "ledger"
    ) as database:  # the last fetch would be billed again without the rest
        assert sum(prune_records(database, records[-1].started_at)) == 1


@pytest.mark.parametrize("lines", [3000, pytest.param(100_000, marks=pytest.mark.slow)])
async def test_a_long_batch_result_passes_unchanged_in_flat_memory(bill, lines):
    gateway, sums = MockedGateway(upstream=ANTHROPIC), {"sent": 0, "got": 0}

    async def write_results():
        for start in range(0, lines, 100):
            chunk = b"".join(
                write_result(n, usage(f"{n % 50 * 100 + 50}/0/0", 0)) for n in range(start, start + 100)
            )
            sums["sent"] = zlib.crc32(chunk, sums["sent"])
            yield chunk[:777]
            yield chunk[777:]

    async def receive():
        return {"type": "http.request"}

    async def send(message):
        sums["got"] = zlib.crc32(message.get("body", b""), sums["got"])

    await fetch(gateway, "POST", "/v1/messages/batches", json={"id": "b1"})
    gateway.router.route().mock(side_effect=lambda _: httpx.Response(200, content=write_results()))
    path = "/v1/messages/batches/b1/results"
    scope = {"type": "http", "method": "GET", "path": path, "raw_path": path.encode(), "query_string": b""}
    tracemalloc.start()
    for _ in range(2):
        await gateway.app(scope | {"headers": []}, receive, send)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (sums["got"], peak < 500_000) == (sums["sent"], True), peak
    assert list_figures(bill(gateway.records)) == (lines * 2500 * Decimal("2.5e-6"),) * 2


@pytest.mark.parametrize("path", [MESSAGES, CHAT])
async def test_a_compressed_answer_passes_unchanged_and_is_billed(bill, path):
    upstream, model, answer = EXACT_EXCHANGES[path]
    gateway, body = MockedGateway(upstream=upstream), gzip.compress(json.dumps(answer).encode())
    headers = {"content-encoding": "gzip", "content-type": "application/json"}
    gateway.router.route().respond(content=body, headers=headers)
    assert await gateway.call(path, json.dumps(wire.request(model=model)).encode()) == body
    assert list_figures(bill(gateway.records)) == (Decimal("0.1" if path == MESSAGES else "0.055"),) * 2


async def test_a_compression_bomb_passes_unread(monkeypatch):
    monkeypatch.setattr("usage_gateway.usage.compressed.SIZE_LIMIT", 1000)
    gateway = MockedGateway(upstream=OPENAI)
    body = gzip.compress(json.dumps({"text": " " * 5_000_000} | EXACT_EXCHANGES[CHAT][2]).encode())
    gateway.router.route().respond(content=body, headers={"content-encoding": "gzip"})
    assert await gateway.call(CHAT, b"{}") == body
    assert (gateway.record.certainty, gateway.record.complete) == ("unknown", True)


@pytest.mark.parametrize(
    ("path", "endpoint"),
    [
        ("/chat/completions", CHAT),
        ("/responses", RESPONSES),
        ("/embeddings", "other"),
        ("/openai/deployments/team/gpt/chat/completions", CHAT),
    ],
)
async def test_litellms_own_paths_are_forwarded_as_they_are_and_billed(path, endpoint):
    gateway = MockedGateway()
    await gateway.relay(path, {"model": GPT}, json.dumps({"usage": CHAT_USAGE}).encode())
    assert gateway.router.calls.last.request.url == UPSTREAM + path
    assert (gateway.record.endpoint, gateway.record.certainty) == (endpoint, "exact")


async def test_other_paths_pass_only_if_the_operator_lists_them():
    statuses = []
    for flags in ({}, {"pass_path": "/key/info"}):
        gateway = MockedGateway(**flags)
        gateway.router.route().respond(200)
        statuses.append([(await gateway.client.get(path)).status_code for path in ("/key/info", "/key/list")])
    assert statuses == [[404, 404], [200, 404]]


@pytest.mark.parametrize("path", [*EXACT_EXCHANGES])
async def test_a_compressed_request_may_have_asked_for_anything(bill, path):
    upstream, model, answer = EXACT_EXCHANGES[path]
    gateway = MockedGateway(upstream=upstream)
    gateway.router.route().respond(json=answer)
    await gateway.client.post(path, content=gzip.compress(json.dumps({"model": model}).encode()))
    cost, exact_cost = list_figures(bill(gateway.records))
    assert cost > 0 == exact_cost


@pytest.mark.parametrize(("completed", "unknown"), [(0, 0), (50, 1)])
@pytest.mark.parametrize("status", ["completed", "cancelled"])
async def test_a_batch_with_no_output_file_is_free_only_if_nothing_succeeded(
    bill, status, completed, unknown
):
    gateway = MockedGateway(upstream=OPENAI)
    await fetch(gateway, "POST", "/v1/batches", json={"id": "b1"})
    ended = {"id": "b1", "status": status, "request_counts": {"completed": completed}}
    await fetch(gateway, "GET", "/v1/batches/b1", json=ended)
    assert bill(gateway.records)["total"]["unknown_requests"] == unknown


async def test_a_batch_result_with_a_container_is_partial():
    gateway = MockedGateway(upstream=ANTHROPIC)
    line = write_result(1, usage("9/0/0")).replace(b'"usage"', b'"container": {"id": "c"}, "usage"')
    await fetch(gateway, "GET", "/v1/messages/batches/b1/results", content=line)
    assert gateway.record.certainty == "partial"


@pytest.mark.parametrize(
    ("status", "text", "headers", "certainty"),
    [
        (403, "Content violates usage guidelines", {}, "unknown"),
        (403, "no such key", {}, "free"),
        (429, "slow down", {"x-litellm-attempted-retries": "2"}, "unknown"),
        (429, "slow down", {"x-litellm-attempted-retries": "0"}, "free"),
    ],
)
async def test_an_error_is_free_only_if_no_model_can_have_worked(status, text, headers, certainty):
    gateway = MockedGateway()
    await gateway.relay(CHAT, {}, json.dumps({"error": text}).encode(), status=status, headers=headers)
    assert gateway.record.certainty == certainty
