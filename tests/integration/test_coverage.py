"""A shape marks only what was measured: its traits, ordinary requests, and counts that are no estimate."""

import json
import random

import pytest

from tests.support import wire
from tests.support.mocked import UPSTREAM, MockedGateway
from tests.support.sockets import MEDIA_TYPES, MESSAGES
from tests.support.wire import MARKER, MARKER_KEY, MODEL, usage

pytestmark = pytest.mark.anyio
modes = pytest.mark.parametrize("mode", ["json", "stream"])

ZERO, COLD = usage("0/0/0", 0), usage("5513/5504/-")
TRAITS = {"model": MODEL, "id_form": "msg_", "usage_keys": ["input_tokens", "output_tokens"]}


def cached(size):
    return {"type": "text", "text": "x" * size, "cache_control": {"type": "ephemeral"}}


def with_sizes(shapes, **sizes):
    return [one | {"evidence": [one["evidence"][0] | sizes, one["evidence"][1]]} for one in shapes]


async def ask(gateway, mode, said, request=None, first=ZERO, headers=None, **members):
    """Returns the usage that the client ends up with if it is marked, and otherwise None."""
    if mode == "json":
        body = json.dumps(wire.message(said) | members).encode()
    else:
        start = wire.event("message_start", message=wire.message(first, None) | members)
        body = start + wire.text("Hello") + wire.delta(said) + wire.STOP
    answer = await gateway.relay(
        MESSAGES, wire.request(**request or {}), body, MEDIA_TYPES[mode], 200, headers
    )
    got = (answer.json()["usage"] or {}) if mode == "json" else wire.merge(answer.content)
    assert mode == "json" or answer.content.endswith(wire.STOP)
    if got.get(MARKER_KEY) == MARKER:
        return wire.counts(got)
    assert MARKER_KEY in got or answer.content == body
    assert gateway.record.certainty != "exact"
    return None


@modes
@pytest.mark.parametrize(
    ("said", "members", "why"),
    [
        (usage("5507/-/-"), {"id": "resp_abc"}, "id starts with 'resp_'"),  # another API behind LiteLLM
        (usage("5513/5504/-"), {"id": "chatcmpl-1"}, "'chatcmpl-'"),  # a fixed model id moves to Bedrock
        (usage("67513/-/0"), {"model": "big"}, "model is 'big'"),  # a router's rule for long prompts
    ],
)
async def test_a_response_with_other_traits_is_left_alone(mode, said, members, why):
    gateway = MockedGateway(wire.both_modes(UPSTREAM, creation="excluded", traits=TRAITS))
    assert await ask(gateway, mode, said, **members) is None
    assert (gateway.record.outcome, why in gateway.record.reason) == ("upstream_changed", True)
    assert await ask(gateway, mode, usage("9/5504/-")) == (9, 5504, 0, 2)


@modes
async def test_vllm_stops_sending_its_cache_counts(mode):
    traits = {"usage_keys": [wire.INPUT, wire.READ]}
    gateway = MockedGateway(wire.both_modes(UPSTREAM, creation="unseen", traits=traits))
    assert await ask(gateway, mode, usage("430/-/1152"), first=usage("1582/-/-")) == (430, 0, 1152, 2)
    assert await ask(gateway, mode, usage("1582/-/-"), first=usage("1582/-/-")) is None
    assert (gateway.record.outcome, gateway.record.reason) == ("upstream_changed", f"usage lacks {wire.READ}")


@pytest.mark.parametrize(
    ("traits", "first"),
    [
        ({"start_has_counts": True}, ZERO),
        ({"start_has_counts": False}, COLD),
        ({"start_keys": ["cache_creation"]}, COLD),
    ],
)
async def test_a_start_unlike_the_measured_ones_is_never_marked(traits, first):
    gateway = MockedGateway([wire.shape(UPSTREAM, "stream", traits=traits)])
    body = wire.stream(first, COLD)
    assert (await gateway.relay(MESSAGES, wire.request(), body, MEDIA_TYPES["stream"])).content == body
    assert gateway.record.outcome == "upstream_changed"


@modes
@pytest.mark.parametrize(
    "special",
    [{"tools": [{"type": "advisor_20260301"}]}, {"reasoning_effort": "low", "tools": [{"name": "x"}]}],
)
async def test_a_request_that_can_hide_calls_or_switch_route_is_left_alone(mode, special):
    gateway = MockedGateway(wire.both_modes(UPSTREAM, traits=TRAITS))
    assert await ask(gateway, mode, usage("67/-/2944"), special, id="chatcmpl-1") is None
    assert (gateway.record.outcome, gateway.record.settling_facts) == ("unmeasured_request", None)
    # What it reports says nothing of the shape either.
    assert await ask(gateway, mode, usage("8/19349/-"), special) is None
    assert await ask(gateway, mode, COLD, {"tools": [{"name": "x"}]}) == (9, 5504, 0, 2)


@modes
async def test_a_search_that_is_billed_by_a_shape_names_it_so_that_a_contradiction_reaches_it(mode):
    gateway = MockedGateway(wire.both_modes(UPSTREAM))
    await ask(gateway, mode, COLD)
    shape_id = gateway.record.shape_id
    searched = COLD | {"server_tool_use": {"web_search_requests": 1}}
    body = json.dumps(wire.message(searched)).encode() if mode == "json" else wire.stream(ZERO, searched)
    request = wire.request(tools=[{"type": "web_search_20250305"}])
    assert (await gateway.relay(MESSAGES, request, body, MEDIA_TYPES[mode])).content == body
    record = gateway.record
    assert (record.outcome, record.certainty) == ("unmeasured_request", "exact")
    assert shape_id and record.shape_id == shape_id


@modes
async def test_the_built_in_shape_takes_any_request_and_key_and_is_never_withdrawn(mode):
    gateway = MockedGateway(anthropic_upstream="https://api.anthropic.com")
    request = {"tools": [{"type": "advisor_20260301"}], "system": [cached(200_000)]}
    for bad in (ZERO, usage("-5/0/0"), None):
        assert await ask(gateway, mode, bad, first=ZERO) is None
    new = usage("50000/0/0", cache_of_tomorrow=7)
    assert await ask(gateway, mode, new, request, first=new) == (50000, 0, 0, 2)
    assert gateway.record.certainty == "exact"


@modes
@pytest.mark.parametrize(
    ("sizes", "system", "is_doubted"),
    [
        ({"prompt_bytes": 6100, "cacheable_bytes": 6000}, [cached(12_000)], True),
        ({"prompt_bytes": 6100, "cacheable_bytes": 6000}, [cached(3000), {"text": "x" * 50_000}], False),
        ({"prompt_bytes": 6100, "cacheable_bytes": 6000}, "x" * 50_000, False),
        ({"prompt_bytes": 6100, "cacheable_bytes": 0}, "x" * 12_000, True),
        ({"prompt_bytes": 6100, "cacheable_bytes": 0}, "x" * 5000, False),
        ({"prompt_bytes": 100, "cacheable_bytes": 0}, "x" * 1000, False),
        ({}, [cached(80_000)], True),
        ({}, [cached(12_000)], False),
    ],
    ids=range(8),
)
async def test_no_cache_activity_is_doubted_where_the_evidence_shows_caching(mode, sizes, system, is_doubted):
    gateway = MockedGateway(with_sizes(wire.both_modes(UPSTREAM), **sizes))
    got = await ask(gateway, mode, usage("2508/-/-"), {"system": system})
    assert got == (None if is_doubted else (2508, 0, 0, 2))
    if is_doubted:
        assert gateway.record.outcome == ("doubted" if mode == "json" else "retracted")
        assert (gateway.record.certainty, gateway.record.settling_facts) == ("unverified", None)
    assert await ask(gateway, mode, COLD, {"system": system}) == (9, 5504, 0, 2)


async def test_a_cache_with_no_billed_writes_gives_no_ground_for_doubt():
    gateway = MockedGateway(wire.both_modes(UPSTREAM, creation="unseen"))
    assert await ask(gateway, "json", usage("50000/-/-"), {"system": [cached(200_000)]})


@pytest.mark.parametrize(("said", "is_marked"), [("13/-/-", False), ("1600/-/-", True), ("13/-/1500", True)])
async def test_litellms_estimate_that_leaves_out_the_system_prompt_is_doubted(said, is_marked):
    gateway, litellm = MockedGateway(wire.both_modes(UPSTREAM, creation="unseen")), {"x-litellm-version": "1"}
    assert (
        bool(await ask(gateway, "stream", usage(said), {"system": "x" * 9600}, headers=litellm)) == is_marked
    )


async def play(gateway, mode, truths, read="excluded"):
    """For each answer, whether it was marked and right (True), marked and wrong (False) or unmarked."""
    results = [await ask(gateway, mode, wire.fold(truth, "excluded", read)) for truth in truths]
    return [got and got == truth for got, truth in zip(results, truths, strict=True)]


def list_agent_turns(count):
    return [(30 + turn, 0, 20_000 + 500 * turn, 9) for turn in range(count)]


@modes
async def test_an_upstream_that_starts_folding_is_marked_wrongly_at_most_five_times(mode):
    gateway = MockedGateway(wire.both_modes(UPSTREAM, creation="excluded"))
    assert await play(gateway, mode, list_agent_turns(6)) == [True] * 6
    # Requests with no cache read say nothing either way.
    mixed = [turn for truth in list_agent_turns(8) for turn in (truth, (90, 0, 0, 1))]
    assert (await play(gateway, mode, mixed, "folded"))[::2] == [False] * 5 + [None] * 3
    assert gateway.record.outcome == "upstream_changed"
    assert (await play(gateway, mode, list_agent_turns(3)))[1:] == [True] * 2


@pytest.mark.parametrize(("proofs", "most"), [(0, 1.25), (2, 1.25), (0, 5), (10, 5)])
async def test_long_fresh_input_is_not_taken_for_drift(proofs, most):
    gateway, chance = MockedGateway(wire.both_modes(UPSTREAM, creation="excluded")), random.Random(1)
    steady = [(int(5000 * chance.uniform(1, most)), 0, 5000, 9) for _ in range(40)]
    assert all(await play(gateway, "json", list_agent_turns(proofs) + steady))


async def test_proofs_that_are_not_the_norm_arm_nothing():
    gateway = MockedGateway(wire.both_modes(UPSTREAM, creation="excluded"))
    near = [(5100, 0, 5000, 9)]
    assert all(await play(gateway, "json", (near * 3 + list_agent_turns(1)) * 4 + near * 8))


async def test_a_contradiction_withdraws_only_its_own_shape():
    group = [
        wire.shape(UPSTREAM, mode, headers={"x-litellm-model-id": name})
        for mode in ("json", "stream")
        for name in "ab"
    ]
    gateway = MockedGateway(group)
    a, b = ({"x-litellm-model-id": name} for name in "ab")
    assert await ask(gateway, "json", usage("8/19349/-"), headers=a) is None
    assert await ask(gateway, "json", COLD, headers=a) is None
    assert gateway.record.outcome == "withdrawn"
    assert await ask(gateway, "json", COLD, headers=b)
    assert await ask(gateway, "stream", COLD, headers=a)
