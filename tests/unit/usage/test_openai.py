import pytest

from tests.support.core import byte_by_byte, feed, whole
from tests.support.wire import event
from usage_gateway.demo.answers import stream_completion, stream_response
from usage_gateway.usage.buckets import Unreadable
from usage_gateway.usage.openai import OpenAIStreamReader, derive_buckets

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
    assert derive_buckets(usage) == expected


@pytest.mark.parametrize(
    "usage",
    [
        {"prompt_tokens": 100},
        {"prompt_tokens": 0, "completion_tokens": 0},
        CHAT | {"prompt_tokens_details": {"cached_tokens": 101}},
        CHAT | {"prompt_tokens_details": "none"},
        CHAT | {"cache_creation_input_tokens": 30},
        CHAT | {"total_tokens": 500},
        CHAT | {"completion_tokens": -1},
    ],
)
def test_figures_that_disagree_are_not_vouched_for(usage):
    with pytest.raises(Unreadable):
        derive_buckets(usage)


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
    body, reader = b"".join(events), OpenAIStreamReader()
    assert feed(reader, split(body)) == body
    assert (reader.verdict.buckets, reader.is_whole()) == (buckets, is_whole)
