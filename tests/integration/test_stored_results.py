"""A background response or a batch is billed once and whole, whatever its ids and its compression."""

import asyncio
import base64
import gzip
import json
from decimal import Decimal
from itertools import count

import httpx
import pytest
from msgspec import structs

from tests.support.ledgers import fill_ledger, open_ledger
from tests.support.mocked import MockedGateway
from tests.support.reports import read_report
from tests.support.sockets import CHAT, MEDIA_TYPES, RESPONSES
from tests.support.wire import event
from usage_gateway.demo import answers
from usage_gateway.ledger.pruning import prune_records
from usage_gateway.records.metrics import Metrics

pytestmark = pytest.mark.anyio

OPENAI, GPT = "https://api.openai.com", "gpt-5.4"
COUNTS = {"prompt_tokens": 10_000, "completion_tokens": 2000}
COST = (10_000 * Decimal("2.50") + 2000 * Decimal(15)) / 10**6  # at GPT's input and output rates
LINE = {"custom_id": "1", "response": {"status_code": 200, "body": {"model": GPT, "usage": COUNTS}}}
RESULT = json.dumps(LINE).encode() + b"\n"


def read_total(folder, records):
    """The cost, its exact part, and the count of requests whose cost is unknown."""
    fill_ledger(folder / "ledger", records)
    total = read_report(folder / "ledger", since="2026-01-01", until="2099-01-01")["total"]
    return Decimal(total["cost"]), Decimal(total["exact_cost"]), total["unknown_requests"]


async def ask(gateway, method, path, **answer):
    gateway.router.route().respond(**answer)
    return await gateway.client.request(method, path, json={"model": GPT})


@pytest.mark.parametrize("creation", ["json", "stream"])
@pytest.mark.parametrize("takes_latest_id", [False, True])
async def test_a_response_whose_id_changes_is_billed_once(tmp_path, creation, takes_latest_id):
    gateway, metrics, serials = MockedGateway(upstream=OPENAI), Metrics(), count()

    def describe(status):
        counts = {"input_tokens": 10_000, "output_tokens": 2000} if status == "completed" else None
        answer_id = f"resp_{next(serials)}" + "x" * 470
        return {"id": answer_id, "model": GPT, "status": status, "background": True, "usage": counts}

    for _ in range(2):
        first = describe("queued")
        body = json.dumps(first).encode()
        if creation == "stream":
            body = event("response.created", response=first)
            body += event("response.completed", response=describe("completed"))
        await ask(gateway, "POST", RESPONSES, content=body, content_type=MEDIA_TYPES[creation])
        known_id = first["id"]
        for status in ("in_progress", "in_progress", "completed", "completed", "completed"):
            answer = await ask(gateway, "GET", f"{RESPONSES}/{known_id}", json=describe(status))
            known_id = answer.json()["id"] if takes_latest_id else known_id
    assert read_total(tmp_path, gateway.records) == (2 * COST, 2 * COST, 0)
    for record in gateway.records:
        metrics.take(record)
    labels = {"bucket": "output", "model": GPT}
    assert metrics.registry.get_sample_value("usage_gateway_tokens_total", labels) == 4000
    with open_ledger(tmp_path / "ledger") as database:  # the last fetch needs the requests that lead to it
        assert sum(prune_records(database, gateway.record.started_at)) == 6


def make_managed_id(kind, number, length):
    """LiteLLM's managed ids differ only near their end."""
    text = f"litellm_proxy;{kind};model_id:".ljust(length * 3 // 4 - 1, "a") + str(number)
    return base64.urlsafe_b64encode(text.encode()).decode()


async def run_batches(length):
    gateway = MockedGateway(upstream=OPENAI)
    for number, lines in enumerate((1, 1, 2)):
        batch, file = (make_managed_id(kind, number, length) for kind in ("batch", "file"))
        await ask(gateway, "POST", "/v1/batches", json={"id": batch})
        await ask(gateway, "GET", f"/v1/batches/{batch}", json={"id": batch, "output_file_id": file})
        for _ in range(2):
            await ask(gateway, "GET", f"/v1/files/{file}/content", content=RESULT * lines)
    return gateway.records


@pytest.mark.parametrize("length", [256, 320, 3000])
async def test_batches_with_long_ids_are_all_billed(tmp_path, length):
    assert read_total(tmp_path, await run_batches(length)) == (2 * COST, 2 * COST, 0)


async def test_ids_that_an_earlier_release_cut_make_nothing_exact_or_free(tmp_path):
    def cut(record):
        path = record.path[:256]
        stored_id = path.split("/")[-2] if record.charges else record.response_id[:256]
        files = {file[:256]: batch[:256] for file, batch in (record.batch_files or {}).items()}
        return structs.replace(record, path=path, response_id=stored_id, batch_files=files or None)

    records = [cut(one) for one in await run_batches(320)]
    # One batch that ended with no result says nothing of the others that now share its id.
    records[1] = structs.replace(records[1], certainty=records[2].certainty)
    # The three creations, and the four fetches that may repeat an earlier one.
    assert read_total(tmp_path, records) == (COST * Decimal("1.5"), 0, 7)


async def test_texts_that_differ_only_past_the_limit_stay_different():
    gateway = MockedGateway(tenant_header="x-team")
    for text in ("x" * 300 + "1", "x" * 300 + "2"):
        gateway.router.route().respond(json={}, headers={"x-litellm-model-id": text})
        await gateway.client.post(CHAT, json={"model": text}, headers={"x-team": text, "session-id": text})
    for name in ("model", "tenant", "session", "deployment"):
        assert len({getattr(one, name) for one in gateway.records}) == 2


@pytest.mark.parametrize("piece_bytes", [5, 10**6])
@pytest.mark.parametrize(("missing_bytes", "is_exact"), [(0, True), (1, False), (8, False), (40, False)])
async def test_results_in_several_gzip_members_are_exact_only_if_whole(piece_bytes, missing_bytes, is_exact):
    gateway, body = MockedGateway(upstream=OPENAI), gzip.compress(RESULT * 300) * 10
    body = body[: len(body) - missing_bytes]

    async def write():
        for start in range(0, len(body), piece_bytes):
            yield body[start : start + piece_bytes]

    gateway.router.route().mock(
        side_effect=lambda _: httpx.Response(200, content=write(), headers={"content-encoding": "gzip"})
    )
    async with gateway.client.stream("GET", "/v1/files/f1/content") as answer:
        assert b"".join([chunk async for chunk in answer.aiter_raw()]) == body
    assert (gateway.record.certainty == "exact") == is_exact
    assert missing_bytes > 8 or gateway.record.charges[0].output_tokens == 3000 * 2000


async def test_other_requests_run_while_a_stream_is_inflated():
    gateway, events = MockedGateway(upstream=OPENAI), [*answers.stream_completion(GPT, COUNTS)]
    filler = b'data: {"choices": [{"delta": {"content": "a"}}]}\n\n' * 100_000
    body = gzip.compress(events[0] + filler + b"".join(events[1:]))
    headers = {"content-encoding": "gzip", "content-type": MEDIA_TYPES["stream"]}
    gateway.router.route().respond(content=body, headers=headers)
    request, turns = asyncio.create_task(gateway.call(CHAT, b"{}")), 0
    while not request.done():
        turns += 1
        await asyncio.sleep(0)
    assert (request.result(), gateway.record.certainty) == (body, "exact")
    assert turns > len(filler) / 65536
