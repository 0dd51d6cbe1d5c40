"""A layer's figure, and what the request asked for, against the list."""

from decimal import Decimal

import pytest

from tests.support.records import build_record
from usage_gateway.prices.book import PriceBook
from usage_gateway.prices.doubts import Doubt
from usage_gateway.usage.asked import Asked
from usage_gateway.usage.charges import Charge

MILLION, OPUS = 10**6, "anthropic/claude-opus-4-8"
LAYER = {"upstream": "http://litellm:4000", "litellm_version": "1", "deployment": "d"}


def price(*calls, **fields):
    costs = PriceBook().price(build_record(charges=calls, **LAYER | fields))
    return sum(cost.amount for cost in costs), costs[-1].doubt


@pytest.mark.parametrize(
    ("figure", "expected"),
    [(figure, (Decimal("12.25"), None)) for figure in (12.25, 11.25, 6, 5)]
    + [(7, (7, Doubt.FIGURE_DIFFERS))],
)
def test_a_figure_may_leave_out_the_searches_or_the_writes(figure, expected):
    call = Charge(OPUS, MILLION, MILLION, 0, 0, web_search_requests=100, alias="team")
    assert price(call, stated_cost=figure) == expected


def test_a_figure_says_nothing_of_a_request_that_used_two_models():
    calls = [Charge(model, MILLION, 0, 0, 0, alias="team") for model in (OPUS, "anthropic/claude-sonnet-4-6")]
    assert price(*calls, stated_cost=10) == (8, None)


@pytest.mark.parametrize(
    ("model", "path", "details", "doubt"),
    [
        (OPUS, "/v1/responses", {}, Doubt.WRITES_HIDDEN),
        (OPUS, "/v1/responses", {"cache_write_tokens": 0}, None),
        (OPUS, "/v1/chat/completions", {}, None),
        ("openai/gpt-5.6-sol", "/v1/chat/completions", {}, Doubt.WRITES_HIDDEN),
        ("openai/gpt-5.4", "/v1/responses", {}, None),
    ],
)
def test_a_usage_with_no_count_of_billed_writes_may_hide_them(model, path, details, doubt):
    usage = {"input_tokens": 5000, "input_tokens_details": {"cached_tokens": 0} | details}
    assert price(Charge(model, 5000, 0, 0, 0, alias="team"), path=path, upstream_usage=usage)[1] == doubt


@pytest.mark.parametrize(
    ("asked", "usage", "expected"),
    [
        (Asked(cache_ttl="1h"), {}, (10, Doubt.AS_ASKED)),
        (Asked(cache_ttl="1h"), {"cache_creation": {"ephemeral_5m_input_tokens": MILLION}}, (6.25, None)),
        (Asked(bill_to="user_profile"), {}, (0, Doubt.AS_ASKED)),
    ],
)
def test_what_the_answer_does_not_repeat_is_priced_as_asked(asked, usage, expected):
    assert price(Charge(OPUS, 0, MILLION, 0, 0, alias="team"), asked=asked, upstream_usage=usage) == expected


@pytest.mark.parametrize(("band", "doubt"), [(200_000, None), (202_000, Doubt.SUMMED), (204_000, None)])
def test_a_batchs_band_of_prompt_sizes_is_exact_only_on_one_side_of_a_threshold(band, doubt):
    call = Charge("anthropic/claude-sonnet-4-5", MILLION, 0, 0, 0, alias="team", prompts_up_to=band)
    assert price(call)[1] == doubt


@pytest.mark.parametrize(("asked", "cost"), [(None, 5), (Asked(cache_ttl="1h"), 10)])
def test_hidden_writes_are_priced_at_the_lifetime_that_was_asked_for(asked, cost):
    fields = {"path": "/v1/responses", "upstream_usage": {"input_tokens": MILLION}, "stated_cost": 5}
    assert price(Charge(OPUS, MILLION, 0, 0, 0, alias="team"), asked=asked, **fields) == (
        cost,
        Doubt.WRITES_HIDDEN,
    )


@pytest.mark.parametrize(("tokens", "doubt"), [(90_000, None), (120_000, Doubt.SUMMED)])
def test_a_searchs_prompts_may_pass_a_threshold_only_together(tokens, doubt):
    assert (
        price(Charge("anthropic/claude-haiku-5-5", tokens, 0, 0, 0, web_search_requests=3, alias="t"))[1]
        == doubt
    )
