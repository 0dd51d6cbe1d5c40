import pytest

from tests.support.core import byte_by_byte, feed, whole
from tests.support.wire import event
from usage_gateway.demo.answers import stream_completion, stream_response
from usage_gateway.usage.dialects import meter_usage
from usage_gateway.usage.filters import Ending
from usage_gateway.usage.openai import OpenAIStreamFilter

CHAT = {"prompt_tokens": 100, "completion_tokens": 7}
RESPONSES = {"input_tokens": 100, "output_tokens": 7, "input_tokens_details": {"cached_tokens": 60}}


@pytest.mark.parametrize(
    ("usage", "expected"),
    [
        (CHAT | {"prompt_tokens_details": None}, (100, 0, 0, 7)),
        (CHAT | {"prompt_tokens_details": {"cached_tokens": 60, "cache_write_tokens": 30}}, (10, 30, 60, 7)),
        (
            CHAT | {"prompt_tokens_details": {"cached_tokens": 60}, "prompt_cache_hit_tokens": 60},
            (40, 0, 60, 7),
        ),
        (CHAT | {"total_tokens": 107, "completion_tokens_details": {"reasoning_tokens": 5}}, (100, 0, 0, 7)),
        (
            CHAT | {"total_tokens": 127, "completion_tokens_details": {"reasoning_tokens": 20}},
            (100, 0, 0, 27),
        ),
        (RESPONSES, (40, 0, 60, 7)),
    ],
)
def test_exclusive_counts(usage, expected):
    metered, reason = meter_usage(usage, {})
    assert (metered.certainty, metered.calls[0].buckets, reason) == ("exact", expected, None)


@pytest.mark.parametrize(
    "usage",
    [
        {"prompt_tokens": 100},
        {"prompt_tokens": 0, "completion_tokens": 0},
        CHAT | {"prompt_tokens_details": {"cached_tokens": 101}},
        CHAT | {"prompt_tokens_details": "none"},
        CHAT | {"cache_creation_input_tokens": 30},
        CHAT | {"total_tokens": 500},
        CHAT | {"prompt_tokens_details": {"kv_cache_hits": 5}},
        CHAT | {"prompt_tokens_details": {"cached_tokens": 60}, "num_cached_tokens": 50},
        CHAT | {"prompt_cache_hit_tokens": 60, "prompt_cache_miss_tokens": 100},
        CHAT | {"completion_tokens": -1},
    ],
)
def test_figures_that_disagree_are_not_vouched_for(usage):
    metered, reason = meter_usage(usage, {})
    assert metered.certainty == ("unverified" if usage["prompt_tokens"] else "unknown")
    assert reason


@pytest.mark.parametrize("split", [whole, byte_by_byte])
@pytest.mark.parametrize(
    ("events", "buckets", "is_whole"),
    [
        (stream_completion("m", CHAT), (100, 0, 0, 7), True),
        (stream_completion("m", CHAT)[:-1], (100, 0, 0, 7), True),
        ([event("chunk", choices=[{"finish_reason": None}], usage=CHAT)], (100, 0, 0, 7), False),
        ([event("response.created", response={"usage": RESPONSES})], (40, 0, 60, 7), False),
        (stream_completion("m", None), None, True),
        (stream_completion("m", CHAT)[:2], None, False),
        ([b'data: {"error": {"message": "x"}}\n\n', b"data: [DONE]\n\n"], None, False),
        (stream_response("m", RESPONSES), (40, 0, 60, 7), True),
        (stream_response("m", RESPONSES)[:-1], None, False),
        ([event("response.failed", response={"usage": RESPONSES})], (40, 0, 60, 7), False),
    ],
)
def test_streams_are_read_and_left_alone(split, events, buckets, is_whole):
    body = b"".join(events)
    result = feed(OpenAIStreamFilter(), split(body))
    assert (result.output, result.verdict.buckets, result.is_whole) == (body, buckets, is_whole)
    assert result.metered.certainty == ("unknown" if not buckets else "exact" if is_whole else "partial")


@pytest.mark.parametrize(("ending", "certainty"), [(Ending.CLEAN, "exact"), (Ending.BROKEN, "partial")])
def test_without_done_only_a_clean_end_shows_that_every_choice_has_finished(ending, certainty):
    chunk = event("chunk", choices=[{"finish_reason": "stop"}], usage=CHAT)
    assert feed(OpenAIStreamFilter(), [chunk], ending).metered.certainty == certainty


def test_a_paid_tool_that_only_an_item_event_shows():
    first, *_, last = stream_response("m", RESPONSES)
    item = event("response.output_item.done", item={"type": "file_search_call"})
    assert feed(OpenAIStreamFilter(), [first, item, last]).metered.certainty == "partial"
