import random
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from genai_prices import Usage

from tests.support.records import build_record
from usage_gateway.prices.book import PriceBook
from usage_gateway.prices.doubts import Doubt
from usage_gateway.prices.price_file import OwnPrices
from usage_gateway.prices.price_list import BUNDLED, Listing
from usage_gateway.prices.rates import find_rates
from usage_gateway.prices.sources import Source, find_offer
from usage_gateway.usage.charges import Charge

MILLION = 10**6
ROUTER = "http://litellm:4000"


@pytest.mark.parametrize(
    ("name", "upstream", "listing"),
    [
        ("claude-sonnet-4-5-20250929", ROUTER, "anthropic/claude-sonnet-4-5"),
        ("Anthropic/Claude-Opus-4-8", ROUTER, "anthropic/claude-opus-4-8"),
        ("openai/responses/gpt-5.4", ROUTER, "openai/gpt-5.4"),
        ("gpt-5.2-20251211", ROUTER, "openai/gpt-5.2"),
        ("ft:gpt-4o-mini-2024-07-18:acme::abc", ROUTER, "openai/ft:gpt-4o-mini"),
        ("vertex_ai/claude-sonnet-4-5@20250929", ROUTER, "google/claude-sonnet-4-5"),
        ("bedrock/us.anthropic.claude-sonnet-4-6", ROUTER, "aws/regional.anthropic.claude-sonnet-4-6-v1:0"),
        ("global.anthropic.claude-opus-5-5-v1:0", ROUTER, "aws/global.anthropic.claude-opus-5-5"),
        ("deepseek-r1", "https://api.deepseek.com", "deepseek/deepseek-r1"),
        ("azure/gpt-5.4", ROUTER, "openai/gpt-5.4"),
        ("groq/openai/gpt-oss-120b", ROUTER, "groq/openai/gpt-oss-120b"),
        (
            "anthropic/claude-sonnet-4.6",
            "https://openrouter.ai/api",
            "openrouter/anthropic/claude-sonnet-4.6",
        ),
        # The library has a price for most of these, and it is another model's or another provider's.
        ("deepseek-r1", ROUTER, None),
        ("deepseek-r1:8b", "https://api.deepseek.com", None),
        ("gpt-oss-20b", ROUTER, None),
        ("openai/gpt-oss-20b", ROUTER, None),
        ("ollama/mistral-nemo", ROUTER, None),
        ("hosted_vllm/claude-sonnet-4-6", ROUTER, None),
        ("claude-sonnet-4-6-distill-qwen", ROUTER, None),
        ("claude-opus-4-10", ROUTER, None),
        ("vertex_ai/claude-opus-5-9", ROUTER, None),
        ("claude-opus-4-8", "https://api.deepseek.com/anthropic", None),
        ("", ROUTER, None),
    ],
)
def test_a_name_gets_only_its_own_listing(name, upstream, listing):
    found = find_offer(Source(upstream, name), OwnPrices(), BUNDLED).listing
    assert (found and found.name) == listing


def test_the_spellings_of_one_model_share_a_row():
    names = [
        "claude-sonnet-4-5-20250929",
        "anthropic/claude-sonnet-4-5",
        "bedrock/eu.anthropic.claude-sonnet-4-5-20250929-v1:0",
        "vertex_ai/claude-sonnet-4-5@20250929",
        "openrouter/anthropic/claude-sonnet-4.5",
        "claude-sonnet-4-5[1m]",
    ]
    costs = [PriceBook().price(build_record(name, upstream=ROUTER))[0] for name in names]
    assert {cost.tariff.name for cost in costs} == {"claude-sonnet-4-5"}
    assert [cost.tariff.seller for cost in costs] == ["", "anthropic", "aws", "google", "openrouter", ""]


@pytest.mark.parametrize(
    ("model", "fields", "doubt"),
    [
        ("gpt-5.4", {"upstream": "https://api.openai.com"}, None),
        ("gpt-5.4", {"upstream": "https://api.openai.com.example.org"}, Doubt.SELLER_UNKNOWN),
        ("gpt-5.4", {"upstream": "https://eu.api.openai.com"}, Doubt.PRICE_VARIES),
        ("gpt-5.4", {}, Doubt.SELLER_UNKNOWN),
        ("openai/gpt-5.4", {}, None),
        ("openai/gpt-5.4", {"api_host": "api.openai.com"}, None),
        ("openai/gpt-5.4", {"api_host": "vllm.internal"}, Doubt.SELLER_UNKNOWN),
        ("openai/gpt-5.4", {"api_host": "vllm.internal", "stated_cost": 2.5}, None),
        ("openai/gpt-5.4", {"stated_cost": 2.6}, Doubt.FIGURE_DIFFERS),
        ("azure/gpt-5.4", {}, Doubt.PRICE_VARIES),
        ("azure/gpt-5.4", {"stated_cost": 2.5}, None),
        ("azure/house", {"stated_cost": 2.5}, Doubt.FIGURE_ALONE),
    ],
)
def test_a_price_is_known_only_on_evidence(model, fields, doubt):
    layer = {} if "upstream" in fields else {"upstream": ROUTER, "litellm_version": "1", "deployment": "d"}
    charges = (Charge(model, 250_000, 0, 0, 125_000, alias="team" if "/" in model else None),)
    (cost,) = PriceBook().price(build_record(charges=charges, **layer | fields))
    assert cost.doubt == doubt


def price(model, *counts, moment=datetime(2027, 1, 15, tzinfo=UTC), **terms):
    call = Charge(model, *counts, **terms)
    rates = PriceBook().find_rates(ROUTER, call, moment)
    return rates and (rates.apply(call).amount, rates.apply(call).doubt)


@pytest.mark.parametrize(
    ("model", "terms"),
    [
        ("claude-sonnet-4-6", {"speed": "fast"}),
        ("claude-sonnet-4-6", {"service_tier": "priority"}),
        ("claude-sonnet-4-6", {"inference_geo": "eu"}),
        ("vertex_ai/claude-sonnet-4-6", {"inference_geo": "us"}),
        ("gpt-5.4", {"service_tier": "scale"}),
        ("gpt-5.4", {"service_tier": "flex", "moment": datetime(2026, 10, 11, tzinfo=UTC)}),
    ],
)
def test_a_context_with_no_rate_gets_the_standard_one_and_is_not_exact(model, terms):
    assert price(model, 1000, 0, 0, 0, **terms) == (price(model, 1000, 0, 0, 0)[0], Doubt.CONTEXT)


def test_the_rules_that_the_list_lacks():
    assert price("gpt-6.2-sol", 0, 3000, 0, 0, cache_write_12h_tokens=1000) == (Decimal("0.010"), None)
    assert price("claude-opus-4-8", MILLION, 0, 0, 0, service_tier="batch") == (Decimal("2.5"), None)
    assert price("claude-opus-4-8", MILLION, 0, 0, 0, inference_geo="not_available") == (5, None)


def test_only_anthropic_waives_a_refusal():
    assert price("claude-opus-4-8", MILLION, 0, 0, 0, refusal="uncategorized") == (0, Doubt.REFUSAL)
    assert price("claude-opus-4-8", MILLION, 0, 0, 0, refusal="new_kind") == (0, Doubt.REFUSAL)
    assert price("no-such-model", MILLION, 0, 0, 0, refusal="cyber") == (0, None)
    assert price("gpt-5.3-codex", MILLION, 0, 0, 0, refusal="uncategorized") == (Decimal("1.75"), None)
    assert price("no-such-model", MILLION, 0, 0, 0, refusal="uncategorized") is None


def test_a_missing_rate_makes_only_the_calls_that_need_it_inexact():
    assert price("gpt-5.3-codex", MILLION, 0, 0, 0) == (Decimal("1.75"), None)
    assert price("gpt-5.3-codex", MILLION, 0, 0, 0, web_search_requests=1) == (
        Decimal("1.75"),
        Doubt.LEFT_OUT,
    )
    assert price("gpt-5.2-pro", 0, 0, MILLION, 0) == (21, Doubt.CACHE)
    assert price("perplexity/sonar", MILLION, 0, 0, 0) == (1, Doubt.LEFT_OUT)
    assert price("openai/whisper-1", MILLION, 0, 0, 0) is None


@pytest.mark.parametrize("every", [40, pytest.param(1, marks=pytest.mark.slow)])
def test_costs_equal_the_librarys_for_every_model(every):
    chance, compared = random.Random(1), 0
    listed = [(provider, model) for provider in BUNDLED.providers.values() for model in provider.models]
    for provider, model in listed[::every]:
        for _ in range(8):
            fresh, written, read, output = (chance.randrange(1, 150_000) for _ in range(4))
            call = Charge(model.id, fresh, written, read, output, written // 3, web_search_requests=2)
            moment = datetime(
                2026, chance.randint(8, 12), chance.randint(1, 28), chance.randrange(24), tzinfo=UTC
            )
            prices = model.get_prices(moment)
            rates = find_rates(Listing(provider.id, model), call, moment, fresh + written + read)
            if not rates or prices.requests_kcount or rates.doubt is Doubt.LIST_WRONG:
                continue
            inclusive = Usage(
                input_tokens=fresh + written + read,
                cache_write_tokens=written,
                cache_write_1h_tokens=written // 3,
                cache_read_tokens=read,
                output_tokens=output,
                web_searches=2,
            )
            assert rates.apply(call).amount == prices.calc_price(inclusive)["total_price"], (
                provider.id,
                model.id,
            )
            compared += 1
    assert compared > 5 * len(listed) / every
