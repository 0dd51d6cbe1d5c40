"""Ordinary requests of every kind stay marked, and right, on LiteLLM's main routes."""

import base64

import pytest

from .expect import assert_marked
from .litellm_proxy import ANTHROPIC, BEDROCK, VLLM
from .user import ADAPTIVE, BUDGETED, MODES, QUESTION, TOOL, build_block, build_prompt, write_words

pytestmark = [
    pytest.mark.interop,
    pytest.mark.parametrize("mode", MODES),
    pytest.mark.parametrize("model", [VLLM, ANTHROPIC, BEDROCK]),
]

PREFIX_WORDS = 1600
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNkYPhfDwAChwGA60e6kgAAAABJRU5ErkJggg=="
PDF = base64.b64encode(b"%PDF-1.4\n%%EOF\n").decode()
SCHEMA = {"type": "object", "properties": {"times": {"type": "integer"}}, "additionalProperties": False}
CACHED = {"cache_control": {"type": "ephemeral"}}


def say(*blocks):
    return {"messages": [{"role": "user", "content": [*blocks, {"type": "text", "text": QUESTION}]}]}


def attach(kind, media_type, data):
    return say({"type": kind, "source": {"type": "base64", "media_type": media_type, "data": data}})


# Each is laid over a prompt with a cached prefix.
FEATURES = {
    "tools": {"tools": [TOOL], "tool_choice": {"type": "auto"}},
    "custom-tool": {"tools": [TOOL | {"type": "custom"}]},
    "tool-call": {"tools": [TOOL], **say({"type": "text", "text": 'CALL look_up {"word": "token"}'})},
    "tool-result": {
        "tools": [TOOL],
        "messages": [
            {"role": "user", "content": QUESTION},
            {
                "role": "assistant",
                "content": [{"type": "tool_use", "id": "toolu_1", "name": "look_up", "input": {}}],
            },
            {
                "role": "user",
                "content": [{"type": "tool_result", "tool_use_id": "toolu_1", "content": "Once.", **CACHED}],
            },
        ],
    },
    "image": attach("image", "image/png", PIXEL),
    "document": attach("document", "application/pdf", PDF),
    "stop-sequences": {"stop_sequences": ["END"]},
    "structured-output": {"output_config": {"format": {"type": "json_schema", "schema": SCHEMA}}},
    "betas": {
        "extra_headers": {"anthropic-beta": "interleaved-thinking-2025-05-14,context-1m-2025-08-07"},
        "extra_query": {"beta": "true"},
    },
    "metadata": {"metadata": {"user_id": "someone"}},
    "budgeted-thinking": {"thinking": BUDGETED, "tools": [TOOL]},
    "adaptive-thinking": {"thinking": ADAPTIVE, "tools": [TOOL], "output_config": {"effort": "low"}},
}


@pytest.fixture(scope="module", params=["1.88.6", "1.108.22"])
def measured(request, measure_once):
    return measure_once(request.param, VLLM, ANTHROPIC, BEDROCK)


@pytest.fixture(scope="module")
def site(measured):
    with measured.serve() as site:
        yield site


def send_twice(site, backend, model, mode, prompt, **options):
    """Returns whether the first wrote to the cache, and whether the second read from it."""
    for _ in range(2):
        assert_marked(site.ask(model, prompt, mode, **options), backend.last_truth, mode)
    cold, warm = backend.calls[-2:]
    return cold.truth.written > 0, warm.truth.read > 0


@pytest.mark.parametrize("feature", FEATURES)
def test_a_feature_of_the_api(site, backend, model, mode, feature):
    options = build_prompt([build_block(PREFIX_WORDS)]) | FEATURES[feature]
    prompt = {key: options.pop(key) for key in ("system", "messages")}
    assert send_twice(site, backend, model, mode, prompt, **options) == (True, True)


def test_caching_for_an_hour(site, backend, model, mode):
    prompt = build_prompt([build_block(PREFIX_WORDS, ttl="1h")])
    assert send_twice(site, backend, model, mode, prompt) == (True, True)


def test_a_prefix_that_is_too_short_to_cache(site, backend, model, mode):
    assert send_twice(site, backend, model, mode, build_prompt([build_block(600)])) == (False, False)


@pytest.mark.parametrize("has_short_prefix", [False, True], ids=["no-breakpoint", "short-prefix"])
def test_a_long_prompt_that_does_not_ask_to_be_cached(site, backend, model, mode, has_short_prefix):
    prompt = build_prompt([build_block(200)] if has_short_prefix else "Be brief.", write_words(8000))
    # Only that backend caches without being asked.
    assert send_twice(site, backend, model, mode, prompt) == (model == VLLM,) * 2


def test_steady_traffic_whose_fresh_input_is_one_to_five_times_its_prefix(measured, backend, model, mode):
    """Near one, it looks as if reads were folded. It gets a gateway that has seen no other traffic."""
    prefix = [build_block(PREFIX_WORDS)]
    with measured.serve() as site:
        for ratio in (ratio for ratio in (1, 1.1, 1.25, 2, 5) for _ in range(7)):
            prompt = build_prompt(prefix, write_words(round(PREFIX_WORDS * ratio)))
            assert_marked(site.ask(model, prompt, mode), backend.last_truth, mode)
    assert backend.last_truth.read
