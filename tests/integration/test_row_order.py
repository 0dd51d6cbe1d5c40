"""A row is stored before its request is forwarded, and its counts before the client has the answer."""

import asyncio
import json

import httpx
import pytest

from tests.support import wire
from tests.support.mocked import UPSTREAM, MockedGateway
from tests.support.sockets import CHAT, MEDIA_TYPES, MESSAGES, RESPONSES
from usage_gateway.demo import answers

pytestmark = pytest.mark.anyio

COLD = wire.usage("19357/19349/-")
SAID = {"input_tokens": 9, "output_tokens": 2}


class SlowLedger:
    """Commits a turn of the loop late, and notes how much the client had been sent by then."""

    def __init__(self, gateway, is_writable=True):
        self.gateway, self.is_writable, self.commits = gateway, is_writable, []
        gateway.gateway.ledger = self

    def update(self, record):
        return asyncio.create_task(self._commit(record))

    begin = update

    async def _commit(self, record):
        self.commits.append((record, len(self.gateway.router.calls), b"".join(self.gateway.sent)))
        return self.is_writable


@pytest.mark.parametrize(
    ("path", "model", "mode", "pieces"),
    [
        (MESSAGES, wire.MODEL, "json", [json.dumps(wire.message(COLD)).encode()]),
        (MESSAGES, "unmeasured", "json", [json.dumps(wire.message(COLD)).encode()[:-1], b"}"]),
        (MESSAGES, wire.MODEL, "stream", [wire.start(COLD), wire.delta(COLD), wire.STOP]),
        (CHAT, "m", "json", [json.dumps({"usage": SAID}).encode(), b"\n"]),
        (CHAT, "m", "stream", answers.stream_completion("m", SAID)),
        (RESPONSES, "m", "stream", answers.stream_response("m", SAID)),
    ],
)
@pytest.mark.parametrize("has_length", [False, True])
async def test_the_ledger_is_ahead_of_the_upstream_and_of_the_client(path, model, mode, pieces, has_length):
    async def play():
        for piece in pieces:
            yield piece

    gateway = MockedGateway(wire.both_modes(UPSTREAM))
    ledger = SlowLedger(gateway)
    length = {"content-length": str(sum(map(len, pieces)))} if has_length else {}
    headers = {"content-type": MEDIA_TYPES[mode]} | length
    gateway.router.route().mock(side_effect=[httpx.Response(200, headers=headers, content=play())])
    answer = await gateway.call(path, json.dumps(wire.request(model=model)).encode())

    (opening, forwarded, _), *_, (last, _, _) = ledger.commits
    assert (opening.certainty, opening.id, forwarded, last) == ("unknown", last.id, 0, gateway.record)
    early = [record for record, _, sent in ledger.commits if len(sent) < len(answer)]
    assert (early[-1].charges, early[-1].certainty) == (last.charges, last.certainty)
    assert last.charges


async def test_a_request_whose_row_cannot_be_written_is_not_forwarded():
    gateway = MockedGateway()
    SlowLedger(gateway, is_writable=False)
    answer = await gateway.client.post(MESSAGES, json=wire.request())
    assert (answer.status_code, answer.headers["retry-after"], len(gateway.router.calls)) == (503, "1", 0)
    assert (gateway.record.certainty, (await gateway.client.get("/readyz")).status_code) == ("free", 503)
    assert (await gateway.client.get("/healthz")).status_code == 200
