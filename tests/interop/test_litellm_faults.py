"""Counts that LiteLLM gets wrong or leaves out. The answer arrives unmarked, and the next one is marked."""

import json

import httpx
import pytest

from tests.support.wire import MARKER, MARKER_KEY, counts, merge, read_events, request

from .expect import assert_marked, assert_true_counts, assert_unmarked, assert_untouched
from .litellm_proxy import ANTHROPIC, BEDROCK, FOLDING, ROUTES, VLLM
from .user import KEY, MODES, TOOL, build_block, build_prompt, build_prompts, get_counts, get_marker

pytestmark = pytest.mark.interop

ADVISOR = {"type": "advisor_20260301", "name": "advisor", "model": "hosted_vllm/advisor"}
WEB_SEARCH = {"type": "web_search_20250305", "name": "web_search"}


@pytest.fixture(scope="module", params=["1.83.14", "1.88.6"])
def measured(request, measure_once):
    return measure_once(request.param, VLLM, ANTHROPIC, BEDROCK, FOLDING, "gpt-5.4")


@pytest.fixture
def site(measured):
    with measured.serve() as site:
        yield site


@pytest.mark.parametrize("mode", MODES)
def test_the_advisor_makes_three_calls_and_reports_one(site, backend, mode):
    before = len(backend.calls)
    reply = site.ask(VLLM, build_prompt([build_block(1600)], "CALL advisor {}"), mode, tools=[ADVISOR])
    assert [call.model for call in backend.calls[before:]] == ["m", "advisor", "m"]
    assert get_marker(reply.usage) is None
    assert_true_counts(site, backend, VLLM, mode)


@pytest.mark.parametrize("mode", MODES)
def test_litellm_answers_a_search_by_itself_with_zeros(site, backend, mode):
    before = len(backend.calls)
    usage = site.ask(VLLM, build_prompt("Search."), mode, tools=[WEB_SEARCH]).usage
    assert (backend.calls[before:], usage.input_tokens, get_marker(usage)) == ([], 0, None)
    assert_true_counts(site, backend, VLLM, mode)


@pytest.mark.parametrize("mode", ["json", "stream"])
def test_a_server_tool_is_given_as_the_reason(site, mode):
    """LiteLLM makes up this stream from JSON, so it has other traits. Measuring again would not help."""
    assert_unmarked(site.ask(VLLM, build_prompt("Be brief."), mode, tools=[ADVISOR]), "unmeasured_request")


def test_reasoning_effort_with_tools_takes_another_route(site, backend):
    options = {"tools": [TOOL], "extra_body": {"reasoning_effort": "low"}}
    for mode in MODES:
        assert_untouched(site, "gpt-5.4", mode, outcome="unmeasured_request", **options)
        assert backend.calls[-1].path == "/v1/responses"
        assert_true_counts(site, backend, "gpt-5.4", mode)


@pytest.mark.parametrize("place", ["system", "messages"])
@pytest.mark.parametrize("fault", ["drop", "no_usage"])
def test_an_estimate_in_place_of_the_backends_counts_is_not_marked(site, backend, fault, place):
    """The estimate leaves out `system`, so it may be tiny for a long prompt."""
    for model in (VLLM, BEDROCK):
        prefix = [build_block(5500)]
        prompt = build_prompt(prefix) if place == "system" else build_prompt("Be brief.", prefix)
        with backend.failing(ROUTES[model], fault):
            reply = site.ask(model, prompt, "stream")
        assert backend.last_truth.written and reply.usage.input_tokens
        assert not reply.usage.cache_creation_input_tokens
        assert_unmarked(reply, "retracted")
        assert_true_counts(site, backend, model, "stream")


def test_zeros_in_place_of_the_backends_counts_are_not_marked(site, backend):
    with backend.failing(ROUTES[VLLM], "no_usage"):
        usage = site.ask(VLLM, build_prompts()["cold"], "json").usage
    assert (usage.input_tokens, get_marker(usage)) == (0, None)
    assert_true_counts(site, backend, VLLM, "json")


@pytest.mark.parametrize("mode", MODES)
def test_on_demand_compaction_arrives_with_its_zeros_and_its_charges(site, backend, mode):
    with backend.failing(ROUTES[ANTHROPIC], "compaction"):
        reply = site.ask(ANTHROPIC, build_prompts()["cold"], mode)
    assert get_counts(reply.usage) == (0, 0, 0, 0)
    assert [counts(charge) for charge in reply.record["charges"]] == [backend.last_truth]
    assert_true_counts(site, backend, ANTHROPIC, mode)


def stream_by_hand(site, model, **fields):
    """For what the SDK can't send or read, even without a gateway."""
    body = json.dumps(request(True, model, **build_prompts()["cold"], **fields))
    headers = {"x-api-key": KEY, "content-type": "application/json"}
    return httpx.post(
        f"{site.gateway.url}/v1/messages", content=body, headers=headers, trust_env=False
    ).content


def test_a_delta_with_no_usage_takes_the_marker_back(site, backend):
    with backend.failing(ROUTES[ANTHROPIC], "no_usage"):
        *_, delta, stop = read_events(stream_by_hand(site, ANTHROPIC))
    assert (delta["usage"][MARKER_KEY], stop["type"]) == (None, "message_stop")
    assert_true_counts(site, backend, ANTHROPIC, "stream")


def test_an_echoed_stop_sequence_may_be_half_of_a_character(site, backend):
    body = stream_by_hand(site, FOLDING, stop_sequences=["\ud83d"])
    *_, delta, stop = read_events(body)
    assert (delta["delta"]["stop_sequence"], stop["type"]) == ("\ud83d", "message_stop")
    assert (counts(merge(body)), merge(body)[MARKER_KEY]) == (backend.last_truth, MARKER)
    assert_true_counts(site, backend, FOLDING, "stream")


@pytest.mark.parametrize("mode", MODES)
def test_a_backend_that_starts_to_fold_reads_gets_at_most_five_wrong_marks(site, backend, mode):
    prompt = build_prompts()["warm"]
    for _ in range(30):
        assert_marked(site.ask(ANTHROPIC, prompt, mode), backend.last_truth, mode)
    with backend.failing(ROUTES[ANTHROPIC], "folds_reads"):
        replies = [site.ask(ANTHROPIC, prompt, mode) for _ in range(40)]
    assert get_counts(replies[0].usage) != backend.last_truth
    for reply in replies[5:]:
        assert_unmarked(reply, "upstream_changed")

    # One response whose input is below its reads proves that they are no longer folded.
    site.ask(ANTHROPIC, prompt, mode)
    assert_true_counts(site, backend, ANTHROPIC, mode)
