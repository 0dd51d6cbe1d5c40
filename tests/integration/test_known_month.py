"""A month of known traffic through the real gateway. Each cost is worked out here, from list prices."""

import json
from collections import Counter
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from msgspec import structs

from tests.support import wire
from tests.support.ledgers import fill_ledger
from tests.support.mocked import UPSTREAM, MockedGateway
from tests.support.reports import pick, read_report
from tests.support.wire import usage

# Dollars for a million tokens of fresh input, 5-minute writes, 1-hour writes, reads and output.
OPUS = "5 6.25 10 0.5 25"
OPUS_FAST = "10 12.5 20 1 50"
SONNET = "3 3.75 6 0.3 15"
FABLE = "10 12.5 20 1 50"
HAIKU, HAIKU_PAST_100K = "0.1 0.125 0.2 0.01 0.5", "0.5 0.625 1 0.05 2.5"
GPT, GPT_PAST_272K, GPT_FLEX = "2.5 0 0 0.25 15", "5 0 0 0.5 22.5", "1.25 0 0 0.13 7.5"
SOL_UNTIL_DECEMBER, SOL_FROM_DECEMBER = "4 5 0 0.4 20", "5 6.25 0 0.5 30"
EMBEDDING = "0.13 0 0 0 0"
SEARCH, US = Decimal("0.01"), Decimal("1.1")
LITELLM = {"x-litellm-version": "1.108.22"}
PERIOD = {"since": "2026-11-16", "until": "2026-12-15"}


def cost(prices, fresh=0, write=0, write_1h=0, read=0, output=0):
    counts = (fresh, write, write_1h, read, output)
    return sum(Decimal(price) * count for price, count in zip(prices.split(), counts, strict=True)) / 10**6


class Month:
    """Each case is a tenant, so a wrong cost names its case."""

    def __init__(self):
        flags = {"tenant_header": "x-team"}
        self.anthropic = MockedGateway(upstream="https://api.anthropic.com", **flags)
        self.openai = MockedGateway(upstream="https://api.openai.com", **flags)
        self.layer = MockedGateway(wire.both_modes(UPSTREAM, headers=LITELLM), **flags)
        self.records, self.bill = [], Counter()
        self.now = datetime(2026, 11, 20, tzinfo=UTC)

    async def send(self, case, price, gateway, path, request, answer, headers=None):
        method = "POST" if request else "GET"
        media_type = "text/event-stream" if isinstance(answer, bytes) else "application/json"
        body = answer if isinstance(answer, bytes) else json.dumps(answer)
        gateway.router.route(method=method, path=path).respond(
            content=body, headers={"content-type": media_type} | (headers or {})
        )
        response = await gateway.client.request(method, path, json=request, headers={"x-team": case})
        assert response.status_code == 200
        self.records.append(structs.replace(gateway.record, started_at=self.now, time=self.now))
        self.bill[case] += price

    async def message(self, case, price, model, said, **members):
        answer = wire.message(said) | {"model": model} | members
        await self.send(case, price, self.anthropic, "/v1/messages", wire.request(model=model), answer)

    async def response(self, case, price, model, prompt, cached, output, written=0, **members):
        answer = build_response(f"resp_{len(self.records)}", model, prompt, cached, output, written) | members
        await self.send(case, price, self.openai, "/v1/responses", {"model": model}, answer)


def build_response(response_id, model, prompt, cached, output, written=0):
    details = {"cached_tokens": cached, "cache_write_tokens": written}
    said = {"input_tokens": prompt, "input_tokens_details": details, "output_tokens": output}
    return {"id": response_id, "model": model, "status": "completed", "usage": said}


async def send_claude_traffic(month):
    opus, sonnet, haiku, fable = "claude-opus-4-8", "claude-sonnet-4-6", "claude-haiku-5-5", "claude-fable-5"
    split = {"ephemeral_5m_input_tokens": 30_000, "ephemeral_1h_input_tokens": 50_000}
    said = usage("900/80000/7000", 1200, cache_creation=split, service_tier="standard")
    await month.message("writes", cost(OPUS, 900, 30_000, 50_000, 7000, 1200), opus, said)
    # A stream's delta lacks the split.
    stream = wire.stream(said | {"output_tokens": 1}, usage("900/80000/7000", 1200))
    price = cost(OPUS, 900, 30_000, 50_000, 7000, 1200)
    await month.send("stream", price, month.anthropic, "/v1/messages", wire.request(stream=True), stream)

    searches = {"web_search_requests": 7}
    said = usage("41000/0/0", 800, server_tool_use=searches)
    await month.message("search", cost(SONNET, 41_000, output=800) + 7 * SEARCH, sonnet, said)
    said = usage("41000/2000/3000", 800, server_tool_use=searches, inference_geo="us")
    await month.message("us", cost(SONNET, 41_000, 2000, 0, 3000, 800) * US + 7 * SEARCH, sonnet, said)
    await month.message("fast", cost(OPUS_FAST, 9000, output=700), opus, usage("9000/0/0", 700, speed="fast"))
    said = usage("9000/0/0", 700, speed="fast", inference_geo="us")
    await month.message("fast and us", cost(OPUS_FAST, 9000, output=700) * US, opus, said)

    await month.message(
        "threshold", cost(HAIKU, 40_000, read=60_000, output=90), haiku, usage("40000/0/60000", 90)
    )
    price = cost(HAIKU_PAST_100K, 40_001, read=60_000, output=90)
    await month.message("threshold", price, haiku, usage("40001/0/60000", 90))
    # Only the first of these two calls is past the threshold.
    calls = [usage("180000/0/0", 3500, type="compaction"), usage("23000/0/0", 1000, type="message")]
    price = cost(HAIKU_PAST_100K, 180_000, output=3500) + cost(HAIKU, 23_000, output=1000)
    await month.message("compaction", price, haiku, usage("23000/0/0", 1000, iterations=calls))
    # Neither of the executor's calls is, though their sum is.
    calls = [
        usage("60000/0/0", 100, type="message"),
        usage("61000/0/0", 1600, type="advisor_message", model=opus),
        usage("2000/0/60000", 400, type="message"),
    ]
    price = cost(HAIKU, 62_000, read=60_000, output=500) + cost(OPUS, 61_000, output=1600)
    await month.message("advisor", price, haiku, usage("62000/0/60000", 500, iterations=calls))

    for category, declined in (("cyber", 0), ("bio", cost(FABLE, 50_000))):
        calls = [
            usage("50000/0/0", 0, type="message"),
            usage("50400/0/0", 900, type="fallback_message", model=opus),
        ]
        block = {"type": "fallback", "trigger": {"type": "refusal", "category": category}}
        answer = wire.message(usage("50400/0/0", 900, iterations=calls)) | {"model": opus, "content": [block]}
        price, request = declined + cost(OPUS, 50_400, output=900), wire.request(model=fable)
        await month.send(
            f"fallback after {category}", price, month.anthropic, "/v1/messages", request, answer
        )
    for category, output, is_billed in (("cyber", 0, False), ("cyber", 40, True), ("frontier_llm", 0, True)):
        refusal = {"stop_reason": "refusal", "stop_details": {"category": category}}
        price = cost(FABLE, 30_000, output=output) * is_billed
        await month.message("refusals", price, fable, usage("30000/0/0", output), **refusal)

    folded = wire.message(usage("19357/19349/-"))
    price, headers = cost(OPUS, 8, 19_349, output=2), LITELLM | {"x-litellm-model-name": f"anthropic/{opus}"}
    await month.send("folded", price, month.layer, "/v1/messages", wire.request(), folded, headers)


async def send_openai_traffic(month):
    gpt, sol = "gpt-5.4-2026-03-05", "gpt-5.6-sol"
    await month.response("threshold", cost(GPT, 72_000, read=200_000, output=500), gpt, 272_000, 200_000, 500)
    price = cost(GPT_PAST_272K, 72_001, read=200_000, output=500)
    await month.response("threshold", price, gpt, 272_001, 200_000, 500)
    price = cost(GPT_FLEX, 50_000, read=10_000, output=4000)
    await month.response("flex", price, gpt, 60_000, 10_000, 4000, service_tier="flex")
    tools = {"web_search": {"num_requests": 3}}
    await month.response(
        "search", cost(GPT, 8000, output=300) + 3 * SEARCH, gpt, 8000, 0, 300, tool_usage=tools
    )

    answer = {"model": "text-embedding-3-large", "usage": {"prompt_tokens": 700_000, "total_tokens": 700_000}}
    request = {"model": "text-embedding-3-large"}
    await month.send("embeddings", cost(EMBEDDING, 700_000), month.openai, "/v1/embeddings", request, answer)

    answer = {"model": gpt, "usage": {"prompt_tokens": 20_000, "completion_tokens": 600}}
    named = LITELLM | {"x-litellm-model-name": f"openai/{gpt}"}
    for price, headers in ((cost(GPT, 20_000, output=600), {}), (0, {"x-litellm-cache-key": "a"})):
        await month.send(
            "replay", price, month.layer, "/v1/chat/completions", {"model": gpt}, answer, named | headers
        )

    finished = build_response("resp_slow", gpt, 90_000, 0, 20_000) | {"background": True}
    queued, request = finished | {"status": "queued", "usage": None}, {"model": gpt, "background": True}
    await month.send(
        "background", cost(GPT, 90_000, output=20_000), month.openai, "/v1/responses", request, queued
    )

    month.now = datetime(2026, 11, 30, 23, 59, 59, 999_999, tzinfo=UTC)
    price = cost(SOL_UNTIL_DECEMBER, 10_000, 30_000, 0, 60_000, 2000)
    await month.response("price change", price, sol, 100_000, 60_000, 2000, written=30_000)
    month.now = datetime(2026, 12, 1, tzinfo=UTC)
    price = cost(SOL_FROM_DECEMBER, 10_000, 30_000, 0, 60_000, 2000)
    await month.response("price change", price, sol, 100_000, 60_000, 2000, written=30_000)

    for answer in (queued, finished, finished):
        await month.send("poller", 0, month.openai, "/v1/responses/resp_slow", None, answer)


@pytest.mark.anyio
async def test_a_month_of_known_traffic_comes_out_to_the_last_digit(ledger_flag):
    month = Month()
    await send_claude_traffic(month)
    await send_openai_traffic(month)
    fill_ledger(ledger_flag, month.records)

    by_case = read_report(ledger_flag, by="tenant", **PERIOD)
    assert {case: Decimal(amount) for case, amount in pick(by_case, "cost").items()} == dict(month.bill)
    for by in ("tenant,model", "model", "day", "key,session,upstream,outcome,certainty"):
        report = read_report(ledger_flag, by=by, **PERIOD)
        total = report["total"]
        assert Decimal(total["cost"]) == Decimal(total["exact_cost"]) == month.bill.total()
        assert sum(map(Decimal, pick(report, "cost").values())) == month.bill.total()
        assert (total["requests"], total["unknown_requests"]) == (len(month.records), 0)
        assert Decimal(total["double_counted_cost"]) == cost(OPUS, 19_349)
        assert report["not_exact"] == []

    november, december = (read_report(ledger_flag, month=name)["total"] for name in ("2026-11", "2026-12"))
    assert Decimal(december["cost"]) == cost(SOL_FROM_DECEMBER, 10_000, 30_000, 0, 60_000, 2000)
    assert Decimal(november["cost"]) + Decimal(december["cost"]) == month.bill.total()
