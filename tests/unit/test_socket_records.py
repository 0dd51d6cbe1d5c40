"""Which record each response on a socket gets, and when its row is committed."""

import asyncio
import json
from base64 import b64encode

import pytest

from tests.support.mocked import MockedGateway
from tests.support.sockets import RESPONSES
from tests.support.websockets import create, created, delta, ended, error, event, steered
from usage_gateway.proxy.apis import Api, find_operation
from usage_gateway.proxy.failures import Failure, GatewayError
from usage_gateway.proxy.socket_records import OPEN_RESPONSES_LIMIT, SocketRecords
from usage_gateway.proxy.upstream import ResponseHead

pytestmark = pytest.mark.anyio

FROM_CLIENT = ("response.create", "response.steer", "response.interrupt")
NO_TOKENS = {"input_tokens": 0, "output_tokens": 0, "total_tokens": 0}
LITELLM_ID = "resp_" + b64encode(b"litellm:custom_llm_provider:openai;model_id:d1;response_id:r1").decode()
STEER = (event("response.steer", previous_response_id="r1", input="Stop"), steered("accepted", "r1"))


class Socket:
    def __init__(self, is_writable=True):
        self.mocked, self.rows, self._is_writable = MockedGateway(), {}, is_writable
        self.gateway = self.mocked.gateway
        self.gateway.ledger = self
        answer = ResponseHead(self.gateway.upstreams[Api.OPENAI], 101, None, {})
        self.records = SocketRecords(self.gateway, find_operation("POST", RESPONSES), {}, answer)

    def update(self, record):
        return asyncio.create_task(self._commit(record))

    begin = update

    async def _commit(self, record):
        self.rows[record.id] = record
        return self._is_writable

    async def play(self, *messages):
        for message in messages:
            is_request = json.loads(message)["type"] in FROM_CLIENT
            await (self.records.take_request if is_request else self.records.take_event)(message.encode())

    def close(self):
        """Each record's requested model, its caveat or else its certainty, and its output tokens."""
        self.records.break_off(GatewayError(Failure.CLIENT_LEFT))
        assert self.gateway.open_streams == 0
        return [
            (record.model, record.caveat or record.certainty, sum(c.output_tokens for c in record.charges))
            for record in sorted(self.mocked.records, key=lambda record: record.id)
        ]


def answer(response_id, output, lane=None, **members):
    return created(response_id, lane), delta(lane=lane), ended(response_id, output, lane, **members)


A, B, C = (create(model=name) for name in "abc")
CASES = {
    "queued": ([A, B, *answer("r1", 1), *answer("r2", 2)], [("a", "exact", 1), ("b", "exact", 2)]),
    "lanes": (
        [create("x", model="a"), B, created("r2"), created("r1", "x"), ended("r1", 1, "x"), ended("r2", 2)],
        [("a", "exact", 1), ("b", "exact", 2)],
    ),
    "lanes that are not repeated": (
        [create("x", model="a"), create("y", model="b"), *answer("r1", 1), *answer("r2", 2)],
        [("a", "exact", 1), ("b", "exact", 2)],
    ),
    "an invalid lane": (
        [create("x", model="a"), created("r1", "x"), create("?", model="b"), error(400), ended("r1", 1, "x")],
        [("a", "exact", 1), ("b", "free", 0)],
    ),
    "nested": ([event("response.create", response={"model": "a"}), *answer("r1", 1)], [("a", "exact", 1)]),
    "a warm-up": (
        [create(model="a", generate=False), *answer("r1", 0), B, *answer("r2", 0)],
        [("a", "warm_up", 0), ("b", "exact", 0)],
    ),
    "a nested warm-up": (
        [event("response.create", response={"model": "a", "generate": False}), *answer("r1", 0)],
        [("a", "warm_up", 0)],
    ),
    "LiteLLM's warm-up": (
        [create(model="a", generate=False), *answer("resp_warmup_1", 0, usage=NO_TOKENS)],
        [("a", "free", 0)],
    ),
    "LiteLLM's estimate": (
        [A, *answer(LITELLM_ID, 1, usage={"input_tokens": 9, "output_tokens": 1})],
        [("a", "maybe_estimated", 1)],
    ),
    "a successor": (
        [A, created("r1"), *STEER, ended("r1", 1, status="incomplete"), *answer("r2", 2)],
        [("a", "exact", 1), ("a", "exact", 2)],
    ),
    "a successor before a queued request": (
        [
            *(A, created("r1"), *STEER, B, ended("r1", 1)),
            *(created("r2", previous_response_id="r1"), ended("r2", 2), *answer("r3", 3)),
        ],
        [("a", "exact", 1), ("b", "exact", 3), ("a", "exact", 2)],
    ),
    "a steered response that the client continues": (
        [
            *(A, created("r1"), *STEER, ended("r1", 1), create(model="b", previous_response_id="r1")),
            *(created("r2", previous_response_id="r1"), ended("r2", 2)),
        ],
        [("a", "exact", 1), ("b", "exact", 2)],
    ),
    "a successor that is not announced yet": (
        [A, created("r1"), *STEER, steered("accepted", "r1", "s2"), ended("r1", 1)],
        [("a", "exact", 1), ("a", "no_answer", 0)],
    ),
    "steers that start no successor": (
        [
            *(A, created("r1"), *STEER, steered("accepted", "r1", "s2"), ended("r1", 1)),
            *(steered("pending", "r1"), steered("failed", "r1", "s2")),
        ],
        [("a", "exact", 1)],
    ),
    "an error that may be for another message": (
        [A, event("response.interrupt"), error(400)],
        [("a", "cut_before_counts", 0)],
    ),
    "refused": ([A, error(429), B, *answer("r2", 2)], [("a", "free", 0), ("b", "exact", 2)]),
    "a guardrail": ([A, error(400, message="content_filter")], [("a", "may_have_worked", 0)]),
    "a timeout": ([A, error(504)], [("a", "may_have_worked", 0)]),
    "an error with no status": ([A, error()], [("a", "cut_before_counts", 0)]),
    "an error for no request": ([error(400), A, *answer("r1", 1)], [("a", "exact", 1)]),
    "an error in the middle": (
        [A, created("r1"), error(400), B, *answer("r2", 2)],
        [("a", "cut_before_counts", 0), ("b", "exact", 2)],
    ),
    "two errors": (
        [A, created("r1"), error(), B, error(400), C, *answer("r3", 3)],
        [("a", "cut_before_counts", 0), ("b", "free", 0), ("c", "exact", 3)],
    ),
    "an error for the queued request": (
        [A, created("r1"), B, error(400), C, ended("r1", 1), *answer("r3", 3)],
        [("a", "exact", 1), ("b", "free", 0), ("c", "exact", 3)],
    ),
    "an error, and then counts": (
        [A, created("r1"), B, error(500), ended("r1", 1, status="failed"), *answer("r2", 2)],
        [("a", "cut_short", 1), ("b", "exact", 2)],
    ),
    "two last events": (
        [A, B, *answer("r1", 1), ended("r1", 1, status="done"), *answer("r2", 2)],
        [("a", "exact", 1), ("b", "exact", 2)],
    ),
    "a billed tool": (
        [
            A,
            created("r1"),
            event("response.output_item.done", item={"type": "file_search_call"}),
            ended("r1"),
        ],
        [("a", "uncounted_part", 7)],
    ),
    "still open": ([A, B, created("r1")], [("a", "cut_before_counts", 0), ("b", "no_answer", 0)]),
}


@pytest.mark.parametrize(("messages", "expected"), CASES.values(), ids=CASES)
async def test_each_response_has_its_record(messages, expected):
    socket = Socket()
    await socket.play(*messages)
    assert socket.records.is_busy == (expected[-1][1] == "no_answer")
    assert socket.close() == expected


async def test_a_request_that_cannot_be_read_has_a_row():
    socket = Socket()
    await socket.records.take_request(b"\xef\xbb\xbf" + A.encode())
    assert socket.close() == [(None, "no_answer", 0)]


async def test_litellms_id_names_the_deployment():
    socket = Socket()
    await socket.play(A, *answer(LITELLM_ID, 1))
    assert (socket.mocked.record.deployment, socket.mocked.record.litellm_version) == ("d1", "unknown")


@pytest.mark.parametrize(("limits", "expected"), [({"primary": {"used_percent": 0}}, "plan"), (None, None)])
async def test_a_plans_limits_show_a_subscription(limits, expected):
    socket = Socket()
    await socket.play(A, event("codex.rate_limits", rate_limits=limits), *answer("r1", 1))
    assert socket.mocked.record.subscription == expected


async def test_the_ledger_is_ahead_of_the_upstream_and_of_the_client():
    socket = Socket()
    for message, certainties in [
        (A, ["unknown"]),
        (ended("r1"), ["exact"]),
        (created("r2"), ["exact", "unknown"]),
        (ended("r2"), ["exact", "exact"]),
    ]:
        await socket.play(message)
        assert [row.certainty for row in socket.rows.values()] == certainties


async def test_a_request_whose_row_cannot_be_written_is_refused():
    socket = Socket(is_writable=False)
    with pytest.raises(GatewayError, match="ledger"):
        await socket.play(A)
    assert socket.close() == [("a", "free", 0)]


async def test_open_responses_are_limited():
    socket = Socket()
    await socket.play(*[A] * OPEN_RESPONSES_LIMIT)
    with pytest.raises(GatewayError, match=f"{OPEN_RESPONSES_LIMIT:,} open responses"):
        await socket.play(B)
    assert socket.close()[-2:] == [("a", "no_answer", 0), ("b", "free", 0)]
