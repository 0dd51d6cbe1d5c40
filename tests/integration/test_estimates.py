"""Counts that a relay may have made up or left out are not exact. The usages are real LiteLLM's."""

import json

import pytest
from starlette.responses import JSONResponse

from tests.support import wire
from tests.support.ledgers import fill_ledger
from tests.support.mocked import UPSTREAM, MockedGateway
from tests.support.reports import pick, read_report
from tests.support.responses import NOON, record_response
from tests.support.sockets import CHAT, MEDIA_TYPES, MESSAGES, RESPONSES
from tests.support.wire import MODEL, usage
from tests.unit.reports.test_settling import build_shape, confirm
from usage_gateway.demo import answers
from usage_gateway.server.litellm import follow_deployments
from usage_gateway.usage.litellm import DeploymentList
from usage_gateway.wire.background import run_app

pytestmark = pytest.mark.anyio

LITELLM = {"x-litellm-version": "1.88.6"}
ZEROS = usage("0/0/0", 0)
CHAT_COUNTS = {"prompt_tokens": 53, "completion_tokens": 3}
CLAUDES_INPUT = CHAT_COUNTS | {"prompt_tokens_details": {"cached_tokens": 0}, wire.CREATION: 0}
RESPONSE_COUNTS = {"input_tokens": 53, "output_tokens": 3, "input_tokens_details": {"cached_tokens": 0}}


def stream_message(first, last):
    return MESSAGES, b"".join(answers.stream_message(MODEL, first, last))


def stream_chat(counts):
    return CHAT, b"".join(answers.stream_completion(MODEL, counts))


def stream_response(model, counts):
    return RESPONSES, wire.event("response.completed", response={"model": model, "usage": counts})


async def send(stream, is_counter_off, headers=LITELLM, **request):
    gateway, (path, body) = MockedGateway(wire.both_modes(UPSTREAM, creation="excluded")), stream
    for upstream in gateway.gateway.list_upstreams():
        upstream.deployments = DeploymentList(is_counter_off=is_counter_off)
    await gateway.relay(path, wire.request(**request), body, MEDIA_TYPES["stream"], headers=headers)
    return gateway.record


@pytest.mark.parametrize(
    ("stream", "could_be_estimate"),
    [
        (stream_message(ZEROS, usage("9/-/-")), True),
        (stream_message(ZEROS, usage("9/-/500")), False),
        (stream_message(usage("9/0/0"), usage("9/0/0")), False),
        (stream_chat(CHAT_COUNTS), True),
        (stream_chat(CHAT_COUNTS | {"prompt_tokens_details": {"cached_tokens": 0}}), False),
        (stream_chat(CLAUDES_INPUT | {"completion_tokens_details": {"text_tokens": 0}}), True),
        (stream_chat(CLAUDES_INPUT | {"completion_tokens_details": {"text_tokens": 3}}), False),
        (stream_response("gpt-5.4", {"input_tokens": 9, "output_tokens": 3}), True),
        (stream_response("gpt-5.4", RESPONSE_COUNTS), False),
        (stream_response(MODEL, RESPONSE_COUNTS), True),
        (stream_response(MODEL, RESPONSE_COUNTS | {"output_tokens_details": {"text_tokens": 3}}), False),
    ],
)
async def test_what_could_be_an_estimate_is_exact_only_with_the_counter_off(stream, could_be_estimate):
    doubt = "maybe_estimated" if could_be_estimate else None
    nested = LITELLM | {"llm_provider-x-litellm-version": "1.88.6"}
    assert (await send(stream, False)).caveat == doubt
    assert (await send(stream, True, nested)).caveat == doubt
    assert (await send(stream, True)).certainty == "exact"
    assert (await send(stream, False, {})).certainty == "exact"


async def test_a_stream_with_no_output_count_is_not_exact_with_the_counter_off():
    record = await send(stream_chat(CLAUDES_INPUT | {"completion_tokens": 0}), True)
    assert (record.certainty, record.caveat) == ("unverified", "doubted")


@pytest.mark.parametrize(
    ("status", "kind", "is_off"),
    [(503, "token_counting_disabled", True), (503, "no_db_connection", False), (200, "", False)],
)
async def test_litellm_is_asked_whether_its_counter_is_off(status, kind, is_off, monkeypatch):
    monkeypatch.setattr("usage_gateway.server.litellm.START_TIMEOUT_SECONDS", 20)
    entry = {"model_name": "gpt-*", "litellm_params": {"model": "openai/*"}, "model_info": {"id": "1"}}
    asked = []

    async def litellm(scope, receive, send):
        answer = JSONResponse({"data": [entry]})
        if scope["method"] == "POST":
            asked.append((scope["query_string"], json.loads((await receive())["body"])["model"]))
            answer = JSONResponse({"error": {"type": kind}}, status)
        await answer(scope, receive, send)

    with run_app(litellm) as url:
        gateway = MockedGateway(upstream=url).gateway
        async with follow_deployments(gateway, "k"):
            assert {one.deployments.is_counter_off for one in gateway.list_upstreams()} == {is_off}
    assert asked == [(b"", "gpt-*")]


def test_a_later_shape_does_not_settle_what_could_be_an_estimate(tmp_path):
    records = [
        record_response(usage("9/-/-"), mode="stream", is_counter_off=is_off, tenant=str(is_off))
        for is_off in (True, False)
    ]
    assert all(one.settling_facts for one in records)  # they show that the route needs measuring
    fill_ledger(tmp_path / "ledger", records)
    confirm(tmp_path / "ledger", build_shape("stream"), NOON)
    report = read_report(tmp_path / "ledger", by="certainty,tenant")
    assert pick(report, "requests") == {"exact True": 1, "unverified False": 1}


@pytest.mark.parametrize("first", [ZEROS, usage("9000/0/0")])
async def test_a_compaction_is_exact_however_few_tokens_it_leaves(first):
    entries = [usage("9000/0/0", 400) | {"type": "compaction"}, usage("90/0/0") | {"type": "message"}]
    stream = stream_message(first, usage("90/0/0") | {"iterations": entries})
    record = await send(stream, False, system="word " * 9000)
    assert (record.certainty, record.charges[0].input_tokens) == ("exact", 9090)


@pytest.mark.parametrize(
    ("first", "last", "certainty"),
    [
        ((0, 900), (900, 0), "unverified"),
        ((900, 0), (0, 900), "unverified"),
        ((0, 900), (100, 900), "exact"),
    ],
)
async def test_writes_may_grow_in_a_stream_but_not_change_their_lifetime(first, last, certainty):
    def count(short, long):
        split = {"ephemeral_5m_input_tokens": short, "ephemeral_1h_input_tokens": long}
        return usage(f"9/{short + long}/0") | {"cache_creation": split}

    assert (await send(stream_message(count(*first), count(*last)), False, {})).certainty == certainty


@pytest.mark.parametrize(
    ("model", "marked_words", "details", "certainty"),
    [
        (MODEL, 5000, {"cached_tokens": 0}, "unverified"),
        (MODEL, 5000, {"cached_tokens": 3000}, "unverified"),
        (MODEL, 5000, {"cached_tokens": 0, "cache_write_tokens": 0}, "unverified"),
        (MODEL, 5000, {"cached_tokens": 5000}, "exact"),
        (MODEL, 5000, {"cached_tokens": 0, "cache_write_tokens": 5000}, "exact"),
        (MODEL, 10, {"cached_tokens": 0, "cache_write_tokens": 0}, "exact"),
        ("gpt-5.4", 5000, {"cached_tokens": 0}, "exact"),
    ],
)
async def test_a_relay_must_show_the_writes_that_claude_was_asked_for(
    model, marked_words, details, certainty
):
    marked = {"type": "text", "text": "word " * marked_words, "cache_control": {"type": "ephemeral"}}
    rest = {"type": "text", "text": "word " * (5020 - marked_words)}
    counts = {"prompt_tokens": 5020, "completion_tokens": 2, "prompt_tokens_details": details}
    gateway, request = MockedGateway(), {"model": model, "messages": [{"content": [marked, rest]}]}
    await gateway.relay(CHAT, request, json.dumps({"usage": counts}).encode())
    assert gateway.record.certainty == certainty


async def test_a_stream_with_no_media_type_may_be_an_estimate_too():
    gateway = MockedGateway()
    path, body = stream_chat(CHAT_COUNTS)
    gateway.router.route().respond(content=body, headers=LITELLM)
    await gateway.call(path, json.dumps(wire.request()).encode())
    assert (gateway.record.mode, gateway.record.caveat) == (None, "maybe_estimated")
