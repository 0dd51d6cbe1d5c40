import json
from hashlib import sha256

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import wire
from tests.support.mocked import MockedGateway
from usage_gateway.records.log import format_line
from usage_gateway.usage.fingerprints import Fingerprints, digest_response_id
from usage_gateway.usage.request import read_request

KEY = b"sk-ant-" + b"k" * 100
MARK = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
TOOLS = [{"name": name, "input_schema": {"type": "object"}} for name in ("read", "write")]
HELLO, ANSWER = {"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Yes?"}


def take(key=KEY, indent=None, **request):
    return Fingerprints.parse(read_request(json.dumps(request, indent=indent).encode(), key=key).fingerprints)


def text(words, **more):
    return {"type": "text", "text": words, **more}


def on_messages(tools, system, first):
    return take(tools=tools, system=system, messages=[{"role": "user", "content": first}])


def on_chat(tools, system, first):
    return take(tools=tools, messages=[{"role": "system", "content": system}, HELLO | {"content": first}])


def on_responses(tools, system, first):
    return take(tools=tools, instructions=system, input=first)


def as_codex(tools, system, first):
    leading = [
        {"type": "additional_tools", "tools": tools},
        {"content": "Rules"},
        {"content": [text(system)]},
    ]
    return take(input=[*(item | {"role": "developer"} for item in leading), HELLO | {"content": first}])


@pytest.mark.parametrize("send", [on_messages, on_chat, on_responses, as_codex])
def test_each_part_changes_its_own_fingerprint_and_no_other(send):
    parts = [TOOLS, "It is 09:41.", "Hello"]
    for at, other in enumerate([TOOLS[::-1], "It is 09:42.", "Hullo"]):
        before, after = send(*parts), send(*parts[:at], other, *parts[at + 1 :])
        assert [before[n] != after[n] for n in range(3)] == [n == at for n in range(3)]


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("place", [0, 1, 2])
def test_a_breakpoint_changes_only_its_flag(indent, place):
    def send(marker):
        def mark(block):
            members = [*block.items()]
            return dict([*members[:place], *marker.items(), *members[place:]])

        content = [mark({"type": "image", "source": {"url": "x"}}), mark(text("Hello"))]
        messages = [{"role": "user", "content": content}]
        return take(indent=indent, tools=[*map(mark, TOOLS)], system=[mark(text("Hi"))], messages=messages)

    assert send(MARK) == send({})._replace(has_breakpoint=True)
    assert send({"cache_control": None}) == send({}) and not send({}).has_breakpoint


def test_a_conversation_keeps_its_fingerprints_from_one_release_to_the_next():
    turns = [take(tools=TOOLS, system="Be brief.", messages=one) for one in ([HELLO], [HELLO, ANSWER, HELLO])]
    assert [*map(str, turns)] == ["PX/H.B5WS.25HtNY1X.beLuc..1.", "PX/H.B5WS.25HtNY1X.Pc0eg.beLuc.3."]


def test_a_string_is_the_same_as_its_one_block():
    assert on_messages([], "Hi", "Hello")[:5] == on_messages([], [text("Hi", **MARK)], [text("Hello")])[:5]


def test_a_prompt_that_quotes_a_breakpoint_has_none():
    one, other = (on_messages([{"description": json.dumps(MARK | {"n": n})}], "", "Hello") for n in (1, 2))
    assert not one.has_breakpoint and one.tools != other.tools


def test_openais_breakpoints_count_where_its_automatic_one_is_off():
    explicit = {"prompt_cache_options": {"mode": "explicit"}}
    marked = [HELLO | {"content": [text("Hello", prompt_cache_breakpoint={"mode": "explicit"})]}]
    assert take(input=[HELLO], **explicit) == take(input=[HELLO])._replace(is_explicit=True)
    assert take(input=marked, **explicit) == take(input=[HELLO], **explicit)._replace(has_breakpoint=True)


def test_claude_codes_attribution_is_left_out_only_as_the_first_block():
    one, other = (text(f"x-anthropic-billing-header: cch={n};") for n in (1, 2))
    assert on_messages([], [one, text("Hi")], "Hello") == on_messages([], [other, text("Hi")], "Hello")
    assert on_messages([], [text("Hi"), one], "Hello") != on_messages([], [text("Hi"), other], "Hello")


@pytest.mark.parametrize(
    "added",
    [
        [ANSWER, HELLO],
        [ANSWER | {"content": None, "tool_calls": []}, *[{"role": "tool", "content": "1"}] * 3],
        [{"type": "reasoning"}, {"type": "function_call"}, {"type": "function_call_output", "output": "1"}],
    ],
)
def test_a_request_names_the_last_message_of_the_one_that_it_continues(added):
    first, second, third = (take(messages=[HELLO, *added * turns]) for turns in range(3))
    assert (first.answered, second.answered, third.answered) == ("", first.last, second.last)
    assert first.first == third.first and len({first.last, second.last, third.last}) == 3


def test_what_the_vendor_stores_is_named_by_its_id():
    assert take(input="Yes", previous_response_id="resp_1").answered == digest_response_id("resp_1")
    one, again, other = (take(input=words, conversation=name) for words, name in ("a1", "b1", "a2"))
    assert one == again and one.first != other.first


def test_only_the_key_itself_gives_the_same_fingerprints():
    request = {"tools": TOOLS, "system": "Hi", "messages": [HELLO, ANSWER, HELLO]}
    own, digest = take(**request), sha256(KEY)
    for guess in (digest.digest(), digest.hexdigest().encode(), digest.hexdigest()[:12].encode()):
        assert not set(take(guess, **request)[:5]) & set(own[:5])
    assert take(None, **request) is None
    assert len(str(take(**request | {"messages": [HELLO, ANSWER] * 400} | MARK))) <= 36


def test_a_body_of_countless_values_is_not_taken_apart():
    assert take(messages=[0] * 400_000) is None
    assert take(messages=[HELLO | {"content": "long " * 400_000}])


NAMES = st.sampled_from(["role", "content", "type", "text", "tools", "cache_control", "mode"])
VALUES = st.recursive(
    st.sampled_from([None, 1, float("nan"), "", "\ud83d", "system", "assistant", "a_output"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=3),
)
MEMBERS = ["tools", "system", "instructions", "messages", "input", "previous_response_id", "conversation"]


@given(st.dictionaries(st.sampled_from([*MEMBERS, "prompt_cache_options"]), VALUES))
def test_any_body_gives_fingerprints_that_read_back_or_none(request):
    written = read_request(json.dumps(request).encode(), key=KEY).fingerprints
    assert written is None or (str(Fingerprints.parse(written)) == written and len(written) <= 36)


@pytest.mark.anyio
@pytest.mark.parametrize("path", ["/v1/messages", "/v1/chat/completions", "/v1/responses", "/v1/embeddings"])
async def test_the_gateway_records_them_for_a_caller_with_a_key(path):
    gateway, request = MockedGateway(), wire.request(system="A secret plan")
    await gateway.relay(path, request, b"{}")
    assert gateway.record.fingerprints is None
    gateway.client.headers["authorization"] = f"Bearer {KEY.decode()}"
    await gateway.relay(path, request, b"{}")
    assert gateway.record.fingerprints == (None if "embed" in path else str(take(**request)))
    assert KEY not in format_line(gateway.record) and b"secret" not in format_line(gateway.record)
