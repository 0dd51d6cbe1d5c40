"""Routing and each outcome, against respx."""

import gzip
import json

import httpx
import pytest

from tests.support import wire
from tests.support.mocked import UPSTREAM, MockedGateway
from tests.support.sockets import CHAT, ENDPOINTS, MEDIA_TYPES, MESSAGES, RESPONSES
from tests.support.wire import MARKER, MARKER_KEY, usage
from usage_gateway.demo import answers

pytestmark = pytest.mark.anyio

PINS = {"x-litellm-version": "1.88.6"}
COLD = usage("19357/19349/-")
modes = pytest.mark.parametrize("mode", ["json", "stream"])


def build_body(mode, said):
    return (
        json.dumps(wire.message(said)).encode() if mode == "json" else wire.stream(said, {"output_tokens": 2})
    )


@pytest.fixture
def gateway():
    return MockedGateway(wire.both_modes(UPSTREAM, headers=PINS))


@modes
async def test_normalized(gateway, mode):
    headers = PINS | {"etag": '"1"', "content-digest": "sha-256=:x:"}
    answer = await gateway.relay(
        MESSAGES, wire.request(), build_body(mode, COLD), MEDIA_TYPES[mode], headers=headers
    )
    got = answer.json()["usage"] if mode == "json" else wire.merge(answer.content)
    assert (wire.counts(got), got[MARKER_KEY]) == ((8, 19349, 0, 2), MARKER)
    assert got.get("total_tokens") == (19359 if mode == "json" else None)
    assert answer.headers.get("content-length") == (str(len(answer.content)) if mode == "json" else None)
    assert not {"etag", "content-digest"} & answer.headers.keys()
    assert (gateway.record.outcome, gateway.record.upstream_usage) == ("normalized", COLD)


@modes
@pytest.mark.parametrize(
    ("outcome", "change"),
    [
        ("error", {"status": 529}),
        ("unreadable", {"said": usage("-/1/1")}),
        ("unreadable", {"media_type": "text/plain"}),
        ("already_marked", {"said": COLD | {MARKER_KEY: MARKER}}),
        ("no_shape", {"request": wire.request(model="other")}),
        ("no_shape", {"request": wire.request(thinking={"type": "adaptive"})}),
        ("upstream_changed", {"headers": {"x-litellm-version": "1.91.0"}}),
        ("unmeasured_usage", {"said": COLD | {"cached_tokens": 1}}),
        ("contradicted", {"said": usage("8/19349/-")}),
    ],
)
async def test_every_other_outcome_is_the_upstreams_bytes(gateway, mode, outcome, change):
    call = {"request": wire.request(), "media_type": MEDIA_TYPES[mode], "headers": PINS} | change
    body = build_body(mode, call.pop("said", COLD))
    call["headers"] = call["headers"] | {"etag": '"1"'}
    answer = await gateway.relay(MESSAGES, body=body, **call)
    assert (answer.status_code, answer.content) == (call.get("status", 200), body)
    assert (answer.headers["etag"], answer.headers["content-length"]) == ('"1"', str(len(body)))
    assert (gateway.record.outcome, gateway.record.usage) == (outcome, None)
    assert gateway.record.reason


@modes
async def test_a_compressed_answer_passes(gateway, mode):
    body, headers = build_body(mode, COLD), PINS | {"content-encoding": "gzip"}
    answer = await gateway.relay(
        MESSAGES, wire.request(), gzip.compress(body), MEDIA_TYPES[mode], headers=headers
    )
    assert (answer.content, gateway.record.outcome) == (body, "unreadable")


@modes
async def test_a_compressed_answer_names_its_shape_and_can_contradict_it(gateway, mode):
    headers = PINS | {"content-encoding": "gzip"}
    for said in (COLD, usage("8/19349/-"), COLD):
        body = build_body(mode, said) if mode == "json" else wire.stream(COLD, said)
        await gateway.relay(MESSAGES, wire.request(), gzip.compress(body), MEDIA_TYPES[mode], headers=headers)
    assert [(one.outcome, one.certainty, bool(one.shape_id)) for one in gateway.records] == [
        ("unreadable", "exact", True),
        ("contradicted", "unverified", True),
        ("unreadable", "unverified", True),
    ]


async def test_the_retry_after_a_retraction_passes_unmarked(gateway):
    body = wire.stream(usage("0/0/0"), usage("8/19349/-"))
    first = await gateway.relay(MESSAGES, wire.request(), body, MEDIA_TYPES["stream"], headers=PINS)
    assert (wire.read_events(first.content)[-1]["type"], gateway.record.outcome) == (
        "error",
        "retracted",
    )
    retry = await gateway.relay(MESSAGES, wire.request(), body, MEDIA_TYPES["stream"], headers=PINS)
    assert (retry.content, gateway.record.outcome) == (body, "withdrawn")


@modes
@pytest.mark.parametrize("path", [CHAT, RESPONSES])
async def test_openai_endpoints_are_read_and_never_changed(gateway, mode, path):
    prompt, output = (
        ("prompt_tokens", "completion_tokens") if path == CHAT else ("input_tokens", "output_tokens")
    )
    said = {prompt: 100, output: 7, f"{prompt}_details": {"cached_tokens": 60}}
    if mode == "json":
        body = json.dumps({"usage": said}, indent=2).encode()
    else:
        body = b"".join((answers.stream_completion if path == CHAT else answers.stream_response)("m", said))
    answer = await gateway.relay(path, wire.request(), body, MEDIA_TYPES[mode], headers=PINS)
    assert answer.content == body
    assert (gateway.record.outcome, gateway.record.reason) == ("passthrough", None)
    assert wire.counts(gateway.record.usage) == (40, 0, 60, 7)
    assert (gateway.record.model, gateway.record.complete) == (wire.MODEL, True)


async def test_other_paths_are_never_marked(gateway):
    body = build_body("json", COLD)
    assert (
        await gateway.relay("/v1/messages/count_tokens", wire.request(), body, headers=PINS)
    ).content == body


@pytest.mark.parametrize(
    ("path", "headers", "expected"),
    [
        ("/v1/messages/batches?limit=1", {}, "http://a.test/claude/v1/messages/batches?limit=1"),
        ("/v1/responses/resp_1", {"x-api-key": "k"}, "http://o.test/v4/responses/resp_1"),
        ("/v1/chat/completions", {"anthropic-version": "1"}, "http://o.test/v4/chat/completions"),
        ("/v1/models", {"anthropic-version": "1"}, "http://a.test/claude/v1/models"),
        ("/v1/models", {"x-api-key": "k"}, "http://a.test/claude/v1/models"),
        ("/v1/models", {"authorization": "Bearer k"}, "http://o.test/v4/models"),
        ("/v1/messages-archive", {}, "http://o.test/v4/messages-archive"),
    ],
)
async def test_routing(path, headers, expected):
    gateway = MockedGateway(anthropic_upstream="http://a.test/claude", openai_upstream="http://o.test/v4")
    route = gateway.router.route().respond(200)
    await gateway.client.get(path, headers=headers)
    assert route.calls.last.request.url == expected


async def test_an_api_with_no_upstream_names_the_flag():
    answer = await MockedGateway(anthropic_upstream=UPSTREAM).client.post(CHAT, json={})
    assert answer.status_code == 404
    assert "--openai-upstream" in answer.json()["error"]["message"]


@pytest.mark.parametrize(
    "path", ["/", "/docs", "/openapi.json", "/metrics", "/v1", "/v2/messages", "/v1/v1/messages", "/healthz/"]
)
async def test_nothing_outside_v1_is_served(gateway, path):
    assert (await gateway.client.get(path)).status_code == 404
    assert not gateway.router.calls


@pytest.mark.parametrize("path", ENDPOINTS)
@pytest.mark.parametrize(
    ("fault", "status"),
    [(httpx.ConnectTimeout("late"), 504), (httpx.ConnectError("no"), 502), (KeyError("sk-1"), 500)],
)
async def test_errors_use_the_called_apis_envelope(gateway, path, fault, status, caplog):
    gateway.router.route().mock(side_effect=fault)
    answer = await gateway.client.post(path, json={})
    assert answer.status_code == status
    assert answer.json().keys() == ({"type", "error"} if path == MESSAGES else {"error"})
    assert "sk-1" not in answer.text + caplog.text
