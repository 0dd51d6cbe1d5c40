"""An answer of the three APIs is billed on any path, and passes unchanged."""

import gzip
import json
import tracemalloc

import httpx
import pytest

from tests.support import wire
from tests.support.mocked import UPSTREAM, MockedGateway
from tests.support.sockets import MEDIA_TYPES
from tests.support.wire import MODEL, usage
from usage_gateway.demo import answers

pytestmark = pytest.mark.anyio

PATH = "/v1/projects/demo/models/m:predict"
CHAT = {"id": "c1", "choices": [], "usage": {"prompt_tokens": 9, "completion_tokens": 2}}
RESPONSE = {"id": "r1", "object": "response", "status": "completed", "usage": usage("9/-/-")}
ANSWERS = {
    ("messages", "json"): json.dumps(wire.message(usage("9/0/0"))).encode(),
    ("messages", "stream"): b"".join(answers.stream_message(MODEL, usage("9/0/0"), usage("9/0/0"))),
    ("chat", "json"): json.dumps(CHAT).encode(),
    ("chat", "stream"): b": hello\n\n" + b"".join(answers.stream_completion(MODEL, CHAT["usage"])),
    ("responses", "json"): json.dumps(RESPONSE).encode(),
    ("responses", "stream"): wire.event("response.completed", response=RESPONSE),
}


async def in_pieces(body):
    for start in range(0, len(body), 7):
        yield body[start : start + 7]


@pytest.mark.parametrize("form", ["typed", "untyped", "gzip"])
@pytest.mark.parametrize(("api", "mode"), ANSWERS)
async def test_an_answer_on_an_unknown_path_is_billed_and_never_marked(api, mode, form):
    gateway, body = MockedGateway(wire.both_modes(UPSTREAM)), ANSWERS[api, mode]
    headers = {} if form == "untyped" else {"content-type": MEDIA_TYPES[mode]}
    if form == "gzip":
        body, headers["content-encoding"] = gzip.compress(body), "gzip"
    gateway.router.route().mock(
        side_effect=lambda _: httpx.Response(200, content=in_pieces(body), headers=headers)
    )
    assert await gateway.call(PATH, json.dumps(wire.request(service_tier="flex")).encode()) == body
    record = gateway.record
    assert (record.charges[0].buckets, record.outcome) == ((9, 0, 0, 2), "passthrough")
    assert record.caveat == ("other_path" if api == "messages" else None)
    assert record.asked.service_tier == "flex"


@pytest.mark.parametrize(
    ("method", "path", "answer", "certainty"),
    [
        ("POST", "/v1/threads/t1/runs", CHAT | {"choices": None, "object": "thread.run"}, "unknown"),
        ("POST", "/v1/rerank", {"usage": CHAT["usage"]}, "unknown"),
        ("POST", "/v1/rerank", [CHAT], "unknown"),
        ("POST", "/v1/chat/completions/c1", CHAT, "free"),
        ("POST", "/v1/chat/completions/c1/", CHAT, "free"),
        *(
            pytest.param(
                "POST", "/v1/chat/completions/" + "c" * size, CHAT | {"id": "c" * size}, "free", id=f"{size}"
            )
            for size in (400, 3000)
        ),
        ("GET", "/v1/chat/completions/c1", CHAT, "free"),
        ("POST", "/v1/responses/r1/cancel/", RESPONSE | {"background": False}, "free"),
        ("GET", "/v1/azure/responses/r1", RESPONSE | {"background": False}, "free"),
        ("POST", "/v1/azure/responses/r1/cancel", RESPONSE | {"background": False}, "free"),
        ("POST", "/v1/traces", {}, "free"),
        ("POST", "/v1/projects/demo/models/count-tokens:rawPredict", {"input_tokens": 9}, "free"),
    ],
)
async def test_other_answers_and_stored_ones_are_not_billed(method, path, answer, certainty):
    gateway = MockedGateway()
    gateway.router.route().respond(json=answer)
    await gateway.client.request(method, path, json={})
    assert (gateway.record.certainty, gateway.record.charges) == (certainty, ())


async def test_large_bodies_that_are_not_json_are_not_held():
    async def write():
        for _ in range(200):
            yield b"-" * 65536

    class Upstream(httpx.AsyncBaseTransport):
        async def handle_async_request(self, request):
            async for _ in request.stream:
                pass
            return httpx.Response(200, content=write())

    gateway, upload, received = MockedGateway(), write(), []
    for upstream in gateway.gateway.list_upstreams():
        upstream.transport = Upstream()

    async def receive():
        body = await anext(upload, b"")
        return {"type": "http.request", "body": body, "more_body": bool(body)}

    async def send(message):
        received.append(len(message.get("body", b"")))

    scope = {"type": "http", "method": "POST", "path": PATH, "raw_path": PATH.encode(), "query_string": b""}
    tracemalloc.start()
    await gateway.app(scope | {"headers": []}, receive, send)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (sum(received), gateway.record.caveat) == (200 * 65536, "unread_endpoint")
    assert peak < 2_000_000
