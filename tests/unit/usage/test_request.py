import json

import pytest

from usage_gateway.usage.request import ask_for_stream_usage, read_request

CACHED = {"cache_control": {"type": "ephemeral"}}


def read(**members):
    return read_request(json.dumps({"model": "m"} | members).encode())


def block(size, **members):
    return members | {"type": "text", "text": "x" * size}


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (b'{"model":"m"}', ("m", False)),
        (b'{"model":"m","thinking":null}', ("m", False)),
        (b'{"model":"m","thinking":{"type":"disabled"}}', ("m", False)),
        (b'{"thinking":{"type":"adaptive"},"messages":[{"model":"x"}],"model":"m"}', ("m", True)),
        (b'{"system":"half \\ud83d an emoji","model":"m"}', ("m", False)),
        (b'{"model":"m","thinking":true}', ("m", True)),
        (b'{"temperature":NaN,"x":-Infinity,"model":"NaN \\ud83d\\ude00"}', ("NaN 😀", False)),
        pytest.param(b'{"model":"%s"}' % (b"m" * 20_000), (None, False), id="a name that would fill memory"),
        (b'{"model":7}', (None, False)),
        (b"\x28\xb5\x2f\xfd", (None, False)),
    ],
)
def test_reading_a_request(body, expected):
    requested = read_request(body)
    assert (requested.model, requested.thinking) == expected


@pytest.mark.parametrize(
    "kind",
    [
        "advisor_20260301",
        "web_search_20250305",
        "web_fetch_20260209",
        "code_execution_20250825",
        "tool_search_tool_regex_20251119",
        "mcp_toolset",
        "mcp",
        "unheard_of_20280101",
    ],
)
def test_server_tools_are_special(kind):
    assert read(tools=[{"name": "mine"}, {"type": kind}]).special_features == (kind,)


@pytest.mark.parametrize("name", ["reasoning_effort", "mcp_servers", "api_base"])
def test_routing_fields_are_special_unless_null(name):
    assert read(**{name: "x"}).special_features == (name,)
    assert read(**{name: None}).special_features == ()


def test_client_tools_and_new_fields_are_ordinary():
    kinds = ["custom", None, "bash_20250124", "text_editor_20250728", "computer_20251124", "memory_20250818"]
    schema = {"properties": {"type": "web_search_20250305", "reasoning_effort": {}}}
    tools = [{"type": kind, "name": "WebSearch", "input_schema": schema} for kind in kinds]
    assert read(tools=tools, context_management={}, added_next_year=1).special_features == ()


@pytest.mark.parametrize(
    ("members", "cacheable", "whole"),
    [
        ({"system": [block(5000)]}, 0, 5000),
        ({"system": [block(5000) | CACHED, block(90_000)]}, 5000, 95_000),
        ({"system": [block(5000, **CACHED), block(3000)]}, 5000, 8000),
        ({"system": [block(5000, cache_control=None)]}, 0, 5000),
        ({"system": 'what is "cache_control": {}?' * 200}, 0, 6000),
        ({"messages": [block(9000)], "system": [block(1000) | CACHED]}, 1000, 10_000),
        ({"messages": [block(9000) | CACHED], "tools": [{"name": "x" * 1000}]}, 10_000, 10_000),
        ({"messages": [block(9000)], **CACHED}, 9000, 9000),
        ({"messages": [{"source": {"type": "base64", "data": "A" * 10**6}}, block(700) | CACHED]}, 700, 700),
    ],
)
def test_the_sizes_of_a_prompt(members, cacheable, whole):
    requested = read(**members)
    assert requested.cacheable_bytes == pytest.approx(cacheable, abs=150)
    assert requested.prompt_bytes == pytest.approx(whole, abs=150)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (
            b'{"stream":true, "t":1.10}\n',
            b'{"stream":true, "t":1.10,"stream_options":{"include_usage":true}}',
        ),
        (
            b'{"stream_options" : null,"stream":true}',
            b'{"stream_options":{"include_usage":true},"stream":true}',
        ),
        (
            b'{"stream":true,"stream_options":{"x":1,"include_usage":false}}',
            b'{"stream":true,"stream_options":{"x":1,"include_usage":true}}',
        ),
        (b'{"stream":true,"stream_options":{"include_usage":true}}', None),
        (b'{"stream":true,"stream_options":{},"metadata":{"stream_options":{}}}', None),
        pytest.param(b'{"stream":true,"stream_options":{"x":"%s"}}' % (b"x" * 2000), None, id="huge options"),
        (b'{"stream":false}', None),
        (b"\x28\xb5\x2f\xfd", None),
    ],
)
def test_asking_for_a_streams_usage_changes_nothing_else(body, expected):
    assert ask_for_stream_usage(body) == expected
