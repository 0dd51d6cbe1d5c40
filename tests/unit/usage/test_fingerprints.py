import json
from hashlib import sha256
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import astuple, replace

from tests.support import wire
from tests.support.mocked import MockedGateway
from usage_gateway.records.log import format_line
from usage_gateway.usage.fingerprints import SETTINGS, Fingerprints, digest_response_id
from usage_gateway.usage.request import read_request
from usage_gateway.usage.sketches import are_similar, list_ends, make_sketch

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
        assert [astuple(before)[n] != astuple(after)[n] for n in range(3)] == [n == at for n in range(3)]
        assert before.tool_set == after.tool_set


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

    assert send(MARK) == replace(send({}), flags="bsm")
    assert send({"cache_control": None}) == send({}) and not send({}).flags


def test_a_conversation_keeps_its_fingerprints_from_one_release_to_the_next():
    turns = [take(tools=TOOLS, system="Be brief.", messages=one) for one in ([HELLO], [HELLO, ANSWER, HELLO])]
    released = [
        *map(Fingerprints.parse, ["PX/H.B5WS.25HtNY1X.beLuc..1.", "PX/H.B5WS.25HtNY1X.Pc0eg.beLuc.3."])
    ]
    assert [astuple(one)[1:7] for one in turns] == [astuple(one)[1:7] for one in released]
    assert [one.is_old for one in (*released, *turns)] == [True, True, False, False]


def test_a_string_is_the_same_as_its_one_block():
    blocks = on_messages([], [text("Hi", **MARK)], [text("Hello")])
    assert blocks == replace(on_messages([], "Hi", "Hello"), flags="bs")


def test_a_deferred_tool_is_not_in_the_prompt():
    late = {"name": "late", "defer_loading": True}
    assert on_messages([late, *TOOLS, late], "Hi", "Hello") == on_messages(TOOLS, "Hi", "Hello")
    assert on_messages([late | {"defer_loading": False}], "Hi", "Hello").tools


@pytest.mark.parametrize("name", SETTINGS)
def test_a_setting_changes_only_its_own_fingerprint(name):
    plain, one, other = (take(messages=[HELLO], **{name: value}) for value in (None, "low", "high"))
    assert plain == take(messages=[HELLO]) == replace(one, settings="")
    assert len({plain.settings, one.settings, other.settings}) == 3


def write_prose(seed, length):
    return " ".join(Random(seed).choices(["count", "each", "token", "once.", "cache", "it\n"], k=length))


@pytest.mark.parametrize("length", [100, 1000, 9000])
@pytest.mark.parametrize("place", [0, 0.1, 0.5, 0.77, 1])
def test_a_sketch_outlasts_one_small_change_anywhere(length, place):
    prose = write_prose(1, length)
    at = int(len(prose) * place)
    one, other = (
        make_sketch(KEY, (prose[:at] + day + prose[at:]).encode()) for day in ("Friday", "Wednesday")
    )
    assert are_similar(one, other) and set(list_ends(one)) & set(list_ends(other))


def test_a_sketch_ignores_clocks_and_tells_other_passages_and_figures_apart():
    def compare(write):
        return are_similar(*(make_sketch(KEY, write(n).encode()) for n in (1, 2)))

    rules = write_prose(0, 1000)
    assert compare(lambda n: f"09:4{n} {rules} turn {n**9} {rules} 2027-01-0{n}")
    assert not compare(lambda n: rules + write_prose(n, 1000) + rules)
    assert not compare(lambda n: "Sales: " + ",".join(map(str, Random(n).choices(range(999), k=900))))


def test_a_prompt_that_quotes_a_breakpoint_has_none():
    one, other = (on_messages([{"description": json.dumps(MARK | {"n": n})}], "", "Hello") for n in (1, 2))
    assert not one.flags and one.tools != other.tools


def test_openais_breakpoints_count_where_its_automatic_one_is_off():
    explicit = {"prompt_cache_options": {"mode": "explicit"}}
    marked = [HELLO | {"content": [text("Hello", prompt_cache_breakpoint={"mode": "explicit"})]}]
    assert take(input=[HELLO], **explicit) == replace(take(input=[HELLO]), flags="x")
    assert take(input=marked, **explicit) == replace(take(input=[HELLO]), flags="bx")


def test_claude_codes_attribution_is_left_out_only_as_the_first_block():
    one, other = (text(f"x-anthropic-billing-header: cch={n};") for n in (1, 2))
    before, after = (on_messages([], [line, text("Hi")], "Hello") for line in (one, other))
    assert before != after and before == replace(after, attribution=before.attribution)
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
    assert third.answered_pair == second.last_pair == take(messages=[ANSWER, HELLO, *added]).last_pair != ""
    assert first.first == third.first and len({first.last, second.last, third.last}) == 3


def test_what_the_vendor_stores_is_named_by_its_id():
    assert take(input="Yes", previous_response_id="resp_1").answered == digest_response_id("resp_1")
    assert take(messages=[HELLO], thread={"previous_message_id": "m"}).answered == digest_response_id("m")
    assert take(messages=[HELLO], thread={"type": "create"}) == take(messages=[HELLO])
    one, again, other = (take(input=words, conversation=name) for words, name in ("a1", "b1", "a2"))
    assert one == again and one.first != other.first


def test_only_the_key_itself_gives_the_same_fingerprints():
    system = [text("x-anthropic-billing-header: cch=1;"), text(write_prose(1, 100))]
    request = {"tools": TOOLS, "system": system, "messages": [HELLO, ANSWER] * 2 + [HELLO], "speed": "fast"}
    own, digest = take(**request), sha256(KEY)
    for guess in (digest.digest(), digest.hexdigest().encode(), digest.hexdigest()[:12].encode()):
        guessed = take(guess, **request)
        same = [name for name in own.__struct_fields__ if getattr(own, name) == getattr(guessed, name)]
        assert same == ["length", "flags", "start_share", "first_share", "last_share"]
        assert not are_similar(own.system_sketch, guessed.system_sketch)
    assert take(None, **request) is None
    assert len(str(take(**request | {"messages": [HELLO, ANSWER] * 400} | MARK))) <= 120


def test_equal_parts_of_a_prompt_give_no_equal_parts_of_its_fingerprints():
    """Those would show a pattern, such as a short text's repeated letters, to a reader without the key."""
    assert len(set(make_sketch(KEY, b"a" * 15))) > 15
    for tools in (TOOLS, TOOLS[::-1]):
        prints = take(tools=tools, messages=[HELLO])
        assert prints.tools != prints.tool_set


def test_a_body_of_countless_values_is_not_taken_apart():
    assert take(messages=[0] * 400_000) is None
    assert take(messages=[HELLO | {"content": "long " * 400_000}])


NAMES = st.sampled_from(
    ["role", "content", "type", "text", "tools", "cache_control", "mode", "defer_loading"]
)
VALUES = st.recursive(
    st.sampled_from([None, 1, float("nan"), "", "\ud83d", "system", "assistant", "a_output"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=3),
)
MEMBERS = ["tools", "system", "instructions", "messages", "input", "previous_response_id", "conversation"]


@given(st.dictionaries(st.sampled_from([*MEMBERS, "prompt_cache_options", "thread", "thinking"]), VALUES))
def test_any_body_gives_fingerprints_that_read_back_or_none(request):
    written = read_request(json.dumps(request).encode(), key=KEY).fingerprints
    assert written is None or (str(Fingerprints.parse(written)) == written and len(written) <= 120)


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
