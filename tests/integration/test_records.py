"""What a record says that the vendor bills, and how far that can be trusted."""

import asyncio
import json
from hashlib import sha256
from pathlib import Path

import httpx
import pytest
from starlette.responses import JSONResponse

from tests.support import wire
from tests.support.mocked import UPSTREAM, MockedGateway
from tests.support.sockets import CHAT, MEDIA_TYPES, MESSAGES, RESPONSES
from tests.support.wire import MODEL, usage
from usage_gateway.demo import answers
from usage_gateway.server.litellm import follow_deployments
from usage_gateway.usage.charges import Charge
from usage_gateway.wire.background import run_app

pytestmark = pytest.mark.anyio
modes = pytest.mark.parametrize("mode", ["json", "stream"])

# Small responses after public bug reports. The records that they should give are model-labelled.
CASES = json.loads(Path(__file__).with_name("billing_cases.json").read_text())
LITELLM = {"x-litellm-version": "1.91.0"}
CHAT_USAGE = {"prompt_tokens": 100, "completion_tokens": 7, "prompt_tokens_details": {"cached_tokens": 60}}
RESPONSE_USAGE = {"input_tokens": 100, "output_tokens": 7}


def add_up(record):
    return [sum(counts) for counts in zip(*(charge.buckets for charge in record.charges), strict=True)]


@pytest.fixture
def anthropic():
    return MockedGateway(anthropic_upstream="https://api.anthropic.com")


async def send_message(gateway, mode, said, headers=None, content=(), request=None, **members):
    if mode == "json":
        body = json.dumps(wire.message(said) | {"content": list(content)} | members).encode()
    else:
        first = {key: value for key, value in said.items() if key != "iterations"}
        blocks = b"".join(wire.event("content_block_start", content_block=block) for block in content)
        last = wire.event("message_delta", delta={"stop_reason": "end_turn"} | members, usage=said)
        body = wire.start(first) + blocks + last + wire.STOP
    await gateway.relay(MESSAGES, request or wire.request(), body, MEDIA_TYPES[mode], 200, headers)
    return gateway.record


async def send_json(path, document, headers=None, request=None, gateway=None):
    gateway = gateway or MockedGateway()
    await gateway.relay(path, request or {"model": "m"}, json.dumps(document).encode(), headers=headers)
    return gateway.record


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
async def test_each_reported_case_gives_its_record(case):
    creation, read = case.get("shape", ("excluded", "excluded"))
    gateway = MockedGateway(wire.both_modes(UPSTREAM, model="m", creation=creation, read=read))
    body = case["response_body"].encode()

    async def play_body():
        yield body
        if case.get("client_leaves_after_body"):
            raise asyncio.CancelledError("the client left")

    gateway.router.route().mock(
        side_effect=lambda _: httpx.Response(200, headers=case["response_headers"], content=play_body())
    )
    request = b"\x28\xb5\x2f\xfd" if "request_encoding" in case else json.dumps(case["request"]).encode()
    sent = await gateway.call(case["path"], request)

    record, want = gateway.record, dict(case["want"])
    assert record.certainty in want.pop("certainty", [record.certainty])
    got = {"charges": add_up(record), "models": [charge.model for charge in record.charges]}
    got["ends_well"] = sent.endswith(body[body.rfind(b"event: ") :])
    assert {name: got[name] if name in got else getattr(record, name) for name in want} == want


@modes
async def test_each_model_that_worked_has_one_charge(anthropic, mode):
    hour = {"cache_creation": {"ephemeral_1h_input_tokens": 30}}
    iterations = [
        usage("900/0/5000", 80, type="compaction"),
        usage("10/40/0", 5, type="message", **hour),
        usage("300/0/0", 20, type="advisor_message", model="wise"),
        usage("20/0/40", 6, type="message"),
    ]
    facts = {"speed": "fast", "inference_geo": "us", "server_tool_use": {"web_search_requests": 2}}
    record = await send_message(anthropic, mode, usage("30/40/40", 11, iterations=iterations, **facts))
    own, advisor = record.charges
    assert (record.certainty, own.model, own.buckets) == ("exact", MODEL, (930, 40, 5040, 91))
    assert [call.buckets.prompt_tokens for call in own.calls] == [5900, 50, 60]
    assert (own.cache_write_1h_tokens, own.web_search_requests, own.speed) == (30, 2, "fast")
    assert advisor == Charge("wise", 300, 0, 0, 20, inference_geo="us")


@modes
async def test_a_fallback_is_charged_to_each_model_with_the_reason_for_the_refusal(anthropic, mode):
    iterations = [
        usage("408/0/0", 0, type="message"),
        usage("412/0/0", 9, type="fallback_message", model="b"),
    ]
    block = {"type": "fallback", "trigger": {"type": "refusal", "category": "bio"}}
    said = usage("412/0/0", 9, iterations=iterations)
    record = await send_message(anthropic, mode, said, content=[block], model="b")
    assert record.charges == (Charge(MODEL, 408, 0, 0, 0, refusal="bio"), Charge("b", 412, 0, 0, 9))
    assert (record.certainty, record.served_model) == ("exact", "b")


@modes
async def test_a_refusal_keeps_its_category(anthropic, mode):
    refusal = {"stop_reason": "refusal", "stop_details": {"category": "cyber"}}
    record = await send_message(anthropic, mode, usage("18/0/0", 0), **refusal)
    assert (record.stop_reason, record.charges) == ("refusal", (Charge(MODEL, 18, 0, 0, 0, refusal="cyber"),))


@modes
@pytest.mark.parametrize(
    ("said", "content", "certainty"),
    [
        (usage("9/0/0"), [{"type": "bash_code_execution_tool_result"}], "partial"),
        (usage("9/0/0", server_tool_use={"new_tool_requests": 1}), [], "partial"),
        (usage("9/0/0", server_tool_use={"web_fetch_requests": 1}), [], "exact"),
        (usage("9/0/0", iterations=[usage("5/0/0", type="new_kind")]), [], "unverified"),
    ],
)
async def test_what_is_billed_beyond_the_counts(anthropic, mode, said, content, certainty):
    assert (await send_message(anthropic, mode, said, content=content)).certainty == certainty


@modes
async def test_litellms_own_compaction_keeps_the_top_levels_buckets_and_is_not_exact(mode):
    iterations = [usage("65589/-/-", 5, type="compaction"), usage("65514/-/-", 5, type="message")]
    said = usage("65514/65408/-", 5, iterations=iterations)
    record = await send_message(MockedGateway(wire.both_modes(UPSTREAM)), mode, said, LITELLM)
    assert (record.certainty, add_up(record)) == ("unverified", [65589 + 106, 65408, 0, 10])


@modes
@pytest.mark.parametrize(
    ("said", "smallest"), [("100/30/60", [10, 30, 60]), ("70/30/60", [10, 30, 60]), ("5/30/60", [5, 30, 60])]
)
async def test_with_no_shape_the_charges_are_the_smallest_reading(mode, said, smallest):
    record = await send_message(MockedGateway(), mode, usage(said), LITELLM)
    assert (record.certainty, add_up(record), record.usage) == ("unverified", [*smallest, 2], None)
    assert record.settling_facts.pins == LITELLM


@pytest.mark.parametrize(
    ("headers", "model", "alias"),
    [
        ({}, "down", None),
        ({"x-litellm-attempted-fallbacks": "1", "x-litellm-model-group": "good"}, "good", None),
        ({"x-litellm-model-id": "2"}, "good", None),
        ({"x-litellm-model-name": "openai/gpt-5"}, "openai/gpt-5", "down"),
    ],
)
async def test_the_model_that_answered_behind_litellm_is_charged(headers, model, alias):
    shapes = [
        wire.shape(UPSTREAM, model=name, headers={"x-litellm-model-id": deployment})
        for deployment, name in (("1", "down"), ("2", "good"))
    ]
    answer, request = {"model": "down", "usage": CHAT_USAGE}, {"model": "down"}
    record = await send_json(CHAT, answer, headers, request, MockedGateway(shapes))
    assert record.charges == (Charge(model, 40, 0, 60, 7, alias=alias),)


@pytest.mark.parametrize(
    ("answer_id", "headers", "second"),
    [
        ("msg_" + "a" * 24, LITELLM, "unverified"),
        ("msg_1", LITELLM, "exact"),
        ("msg_" + "a" * 24, {}, "exact"),
    ],
)
async def test_a_repeated_answer_behind_litellm_may_be_a_replay(answer_id, headers, second):
    gateway = MockedGateway(wire.both_modes(UPSTREAM))
    records = [await send_message(gateway, "json", usage("9/5/-"), headers, id=answer_id) for _ in range(2)]
    assert [record.certainty for record in records] == ["exact", second]


@pytest.mark.parametrize(("headers", "certainty"), [(LITELLM, "unverified"), ({}, "exact")])
@pytest.mark.parametrize("path", [CHAT, RESPONSES])
async def test_a_stream_that_litellm_may_have_estimated(headers, certainty, path):
    gateway, stream = MockedGateway(), answers.stream_completion if path == CHAT else answers.stream_response
    for said, expected in ((RESPONSE_USAGE, certainty), (CHAT_USAGE, "exact")):
        await gateway.relay(path, {}, b"".join(stream("m", said)), MEDIA_TYPES["stream"], headers=headers)
        assert gateway.record.certainty == expected
    assert gateway.record.stop_reason == ("stop" if path == CHAT else "completed")


@pytest.mark.parametrize(
    ("path", "headers", "certainty"),
    [
        ("/v1/embeddings", LITELLM, "unverified"),
        ("/v1/embeddings", LITELLM | {"x-litellm-cache-key": "k"}, "free"),
        (CHAT, LITELLM | {"x-litellm-cache-key": ""}, "exact"),
    ],
)
async def test_litellms_response_cache(path, headers, certainty):
    assert (await send_json(path, {"usage": CHAT_USAGE}, headers)).certainty == certainty


async def test_the_facts_beside_an_openai_usage():
    details = {"cache_write_tokens": 50, "cache_write_tokens_details": {"ttl_12h_tokens": 20}}
    answer = {
        "model": "gpt-5",
        "service_tier": "flex",
        "output": [{"type": "web_search_call"}],
        "tool_usage": {"web_search": {"num_requests": 3}, "image_gen": {"output_tokens": 0}},
        "usage": RESPONSE_USAGE | {"input_tokens_details": details},
    }
    record = await send_json(RESPONSES, answer)
    facts = {"cache_write_12h_tokens": 20, "web_search_requests": 3, "service_tier": "flex"}
    assert (record.certainty, record.charges) == ("exact", (Charge("gpt-5", 50, 50, 0, 7, **facts),))


@pytest.mark.parametrize(
    ("answer", "request_", "headers", "certainty"),
    [
        ({"output": [{"type": "file_search_call"}]}, {}, {}, "partial"),
        (
            {"output": [{"type": "code_interpreter_call"}], "tool_usage": {"web_search": {}}},
            {},
            {},
            "partial",
        ),
        ({"output": [{"type": "function_call"}]}, {}, {}, "exact"),
        ({"usage": CHAT_USAGE | {"completion_tokens_details": {"audio_tokens": 5}}}, {}, {}, "partial"),
        ({}, {"web_search_options": {}}, {}, "partial"),
        ({}, {"tools": [{"type": "mcp"}]}, LITELLM, "unverified"),
        ({}, {"tools": [{"type": "mcp"}]}, {}, "exact"),
    ],
)
async def test_openai_tools_and_media_that_usage_does_not_price(answer, request_, headers, certainty):
    record = await send_json(
        RESPONSES, {"usage": RESPONSE_USAGE} | answer, headers, {"model": "m"} | request_
    )
    assert record.certainty == certainty


async def test_an_unknown_cache_count_leaves_no_usage():
    record = await send_json(CHAT, {"usage": CHAT_USAGE | {"kv_cache_tokens": 3}})
    assert (record.certainty, record.usage, add_up(record)) == ("unverified", None, [40, 0, 60, 7])


@pytest.mark.parametrize(
    ("path", "said", "expected"),
    [
        ("/v1/embeddings", {"prompt_tokens": 8, "total_tokens": 8}, (8, 0, 0, 0)),
        ("/v1/embeddings", {"total_tokens": 8}, (8, 0, 0, 0)),
        ("/v1/completions", CHAT_USAGE, (40, 0, 60, 7)),
        ("/v1/responses/compact", RESPONSE_USAGE, (100, 0, 0, 7)),
    ],
)
async def test_usage_is_read_wherever_it_is_billed(path, said, expected):
    gateway = MockedGateway()
    record = await send_json(path, {"usage": said}, gateway=gateway)
    assert gateway.router.calls.last.request.headers["accept-encoding"] == "identity"
    assert (record.certainty, record.charges, record.endpoint) == (
        "exact",
        (Charge("m", *expected),),
        "other",
    )


@pytest.mark.parametrize(
    ("method", "state", "certainty"),
    [
        ("POST", {"status": "queued", "usage": None}, "unknown"),
        ("GET", {"status": "in_progress", "usage": None}, "free"),
        ("GET", {"status": "completed"}, "exact"),
        ("GET", {"status": "completed", "background": False}, "free"),
    ],
)
async def test_a_background_response(method, state, certainty):
    gateway = MockedGateway()
    gateway.router.route().respond(json={"id": "r1", "background": True, "usage": RESPONSE_USAGE} | state)
    await gateway.client.request(method, RESPONSES + ("/r1" if method == "GET" else ""))
    record = gateway.record
    assert (record.certainty, record.response_id, record.is_fetch) == (certainty, "r1", method == "GET")


@pytest.mark.parametrize(
    ("method", "path", "answer", "certainty"),
    [
        ("POST", "/v1/messages/batches", httpx.Response(200), "unknown"),
        ("POST", "/v1/images/generations", httpx.Response(201), "unknown"),
        ("POST", CHAT, httpx.Response(202), "unknown"),
        ("POST", CHAT, httpx.Response(200, text="<html>"), "unknown"),
        ("POST", MESSAGES, httpx.ReadError("gone"), "unknown"),
        ("POST", MESSAGES, httpx.ConnectError("refused"), "free"),
        ("POST", MESSAGES, httpx.Response(529), "free"),
        ("POST", "/v1/images/generations", httpx.Response(400), "free"),
        ("POST", "/v1/messages/count_tokens", httpx.Response(200), "free"),
        ("POST", "/v2/messages", httpx.Response(200), "free"),
        ("GET", "/v1/models", httpx.Response(200), "free"),
        ("GET", "/v1/models", httpx.ReadError("gone"), "free"),
    ],
)
async def test_no_spend_is_free(method, path, answer, certainty):
    gateway = MockedGateway()
    gateway.router.route().mock(side_effect=[answer])
    await gateway.client.request(method, path, json={})
    assert (gateway.record.certainty, bool(gateway.record.caveat)) == (certainty, certainty != "free")


@pytest.mark.parametrize(
    ("upstream", "headers", "key"),
    [
        (UPSTREAM, {"x-api-key": "sk-1"}, "sk-1"),
        (UPSTREAM, {"authorization": "Bearer sk-1"}, "sk-1"),
        (UPSTREAM, {"authorization": "Bearer sk-1", "x-api-key": "shared"}, "sk-1"),
        (UPSTREAM, {"x-litellm-api-key": "Bearer sk-1", "authorization": "Bearer shared"}, "sk-1"),
        (UPSTREAM, {"api-key": "sk-1", "x-api-key": "shared"}, "sk-1"),
        (UPSTREAM, [("x-api-key", "sk-1"), ("x-api-key", "other")], "sk-1"),
        ("https://api.anthropic.com", {"x-api-key": "sk-1", "x-litellm-api-key": "someone else's"}, "sk-1"),
        (UPSTREAM, {}, None),
    ],
)
async def test_key_hash_is_of_the_key_that_the_upstream_would_use(upstream, headers, key):
    gateway = MockedGateway(upstream=upstream)
    gateway.router.route().respond(200)
    await gateway.client.post(MESSAGES, headers=headers)
    assert gateway.record.key_hash == (key and sha256(key.encode()).hexdigest()[:12])
    assert "sk-1" not in repr(gateway.record)


@pytest.mark.parametrize("session_header", ["x-claude-code-session-id", "session_id", "session-id"])
async def test_who_asked_and_who_answered(session_header):
    gateway = MockedGateway(tenant_header="x-team")
    gateway.router.route().respond(404, headers={"x-litellm-call-id": "c1", "x-litellm-model-id": "d1"})
    request = wire.request(metadata={"user_id": "a person"}, user="a person")
    await gateway.client.post(MESSAGES, json=request, headers={session_header: "s1", "x-team": "t" * 60_000})
    record = gateway.record
    assert (record.session, record.request_id, record.deployment) == ("s1", "c1", "d1")
    assert (record.tenant[:200], len(record.tenant), "person" in repr(record)) == ("t" * 200, 256, False)


@pytest.mark.parametrize("choices", [[], [{"index": 0, "delta": {}}]], ids=["OpenAI", "LiteLLM"])
@pytest.mark.parametrize("has_asked", [False, True])
async def test_the_usage_that_the_gateway_asks_for_is_taken_out_again(choices, has_asked):
    gateway = MockedGateway(request_stream_usage=True)
    *content, done = answers.stream_completion("m", None)
    extra = b"data: %s\n\n" % json.dumps({"choices": choices, "usage": CHAT_USAGE}).encode()
    request = {"stream": True} | ({"stream_options": {"include_usage": True}} if has_asked else {})
    answer = await gateway.relay(CHAT, request, b"".join([*content, extra, done]), MEDIA_TYPES["stream"])
    assert json.loads(gateway.router.calls.last.request.content)["stream_options"] == {"include_usage": True}
    assert answer.content == b"".join([*content, extra * has_asked, done])
    assert (gateway.record.certainty, add_up(gateway.record)) == ("exact", [40, 0, 60, 7])


async def test_by_default_no_request_is_altered():
    gateway = MockedGateway()
    await gateway.relay(CHAT, {"stream": True}, b"data: [DONE]\n\n", MEDIA_TYPES["stream"])
    assert json.loads(gateway.router.calls.last.request.content) == {"stream": True}
    assert gateway.record.certainty == "unknown"


async def test_one_hour_writes_never_exceed_the_writes(anthropic):
    said = usage("9/30/0", cache_creation={"ephemeral_1h_input_tokens": 50})
    assert (await send_message(anthropic, "json", said)).charges[0].cache_write_1h_tokens == 30


async def test_no_probe_shows_how_a_layer_that_folds_counts_a_compaction():
    iterations = [usage("900/500/0", type="compaction"), usage("50/20/0", type="message")]
    gateway = MockedGateway(wire.both_modes(UPSTREAM))
    record = await send_message(gateway, "json", usage("50/20/0", iterations=iterations))
    assert (record.certainty, add_up(record)) == ("unverified", [430, 520, 0, 4])


async def test_a_replay_of_an_answer_from_before_the_measurement_is_noticed_too():
    gateway, said, answer_id = MockedGateway(), usage("90/-/50"), "msg_" + "a" * 24
    await send_message(gateway, "json", said, LITELLM, id=answer_id)
    gateway.shapes.replace(MockedGateway(wire.both_modes(UPSTREAM)).shapes.catalog)
    record = await send_message(gateway, "json", said, LITELLM, id=answer_id)
    assert (record.outcome, record.certainty) == ("normalized", "unverified")


async def test_a_fallback_within_a_stream_shows_in_its_id():
    gateway = MockedGateway()
    for ids, certainty in (("aa", "exact"), ("ab", "partial")):
        chunks = [
            {"id": ids[0], "choices": [{}]},
            {"id": ids[1], "choices": [{"finish_reason": "stop"}], "usage": CHAT_USAGE},
        ]
        body = "".join(f"data: {data}\n\n" for data in (*map(json.dumps, chunks), "[DONE]"))
        await gateway.relay(CHAT, {}, body.encode(), MEDIA_TYPES["stream"], headers=LITELLM)
        assert gateway.record.certainty == certainty


async def test_an_earlier_litellm_is_asked_which_model_a_deployment_is(monkeypatch):
    monkeypatch.setattr("usage_gateway.server.litellm.START_TIMEOUT_SECONDS", 20)
    entry = {"model_name": "spare", "litellm_params": {"model": "openai/gpt-5"}, "model_info": {"id": "2"}}
    keys = []

    async def list_deployments(scope, receive, send):
        keys.append((scope["path"], dict(scope["headers"])[b"authorization"]))
        await JSONResponse({"data": [entry]})(scope, receive, send)

    with run_app(list_deployments) as url:
        gateway, headers = MockedGateway(upstream=url), LITELLM | {"x-litellm-model-id": "2"}
        async with follow_deployments(gateway.gateway, "k"):
            record = await send_json(CHAT, {"model": "m", "usage": CHAT_USAGE}, headers, gateway=gateway)
    assert keys == [("/v1/model/info", b"Bearer k"), ("/utils/token_counter", b"Bearer k")]
    assert record.charges[0].model == "openai/gpt-5"
