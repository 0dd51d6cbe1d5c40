"""What a record keeps of an answer beside its counts."""

import json

import pytest

from tests.support import wire
from tests.support.mocked import MockedGateway
from tests.support.sockets import CHAT, MEDIA_TYPES, MESSAGES, RESPONSES
from usage_gateway.usage.documents import shorten_id

pytestmark = pytest.mark.anyio
modes = pytest.mark.parametrize("mode", ["json", "stream"])


def write_answer(path, mode, members):
    said = wire.usage("9/0/0")
    if path == MESSAGES:
        answer = wire.message(said) | members
        stream = wire.event("message_start", message=answer) + wire.delta(said) + wire.STOP
    elif path == RESPONSES:
        answer = {"status": "completed", "usage": {"input_tokens": 9, "output_tokens": 2}} | members
        stream = wire.event("response.completed", response=answer)
    else:
        answer = {"choices": [], "usage": {"prompt_tokens": 9, "completion_tokens": 2}}
        stream = b"data: %s\n\ndata: %s\n\n" % (json.dumps(members).encode(), json.dumps(answer).encode())
        answer |= members
    return stream if mode == "stream" else json.dumps(answer).encode()


async def record(path, mode, **members):
    gateway = MockedGateway()
    await gateway.relay(path, wire.request(), write_answer(path, mode, members), MEDIA_TYPES[mode])
    return gateway.record


@modes
@pytest.mark.parametrize("path", [MESSAGES, CHAT, RESPONSES])
async def test_the_provider_and_the_vendors_reason_for_a_cache_miss_are_kept(path, mode):
    diagnosis = {"prompt_cache_diagnostics": {"type": "cache_miss", "reason": "tools_changed"}}
    if path == MESSAGES:
        diagnosis = {"diagnostics": {"cache_miss_reason": {"type": "tools_changed"}}}
    told = await record(path, mode, provider="Amazon Bedrock", **diagnosis)
    assert (told.provider, told.cache_diagnosis) == ("Amazon Bedrock", "tools_changed")
    odd = await record(path, mode, provider={}, diagnostics=None, prompt_cache_diagnostics=[1])
    assert (odd.provider, odd.cache_diagnosis, len(odd.charges)) == (None, None, 1)


@pytest.mark.parametrize("letter", ["a", "\U0001f600"])
async def test_long_ids_stay_different_and_fit_an_index(letter):
    ids = [(await record(RESPONSES, "json", id=letter * 1024 + end)).response_id for end in "12"]
    assert ids == [shorten_id(letter * 1024 + end) for end in "12"] == [shorten_id(one) for one in ids]
    assert ids[0] != ids[1]
    assert len(ids[0].encode()) <= 1024


async def test_an_id_of_1024_characters_stays_whole():
    assert (await record(RESPONSES, "json", id="a" * 1024)).response_id == "a" * 1024
