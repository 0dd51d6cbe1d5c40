"""Each pair of sources: a plan, a seller's charge, the operator's entry, a layer's figure, and the list."""

from decimal import Decimal

import pytest

from usage_gateway.prices.doubts import Doubt
from usage_gateway.usage.asked import Asked
from usage_gateway.usage.charges import Charge

from .requests import SONNET, build_request, price, through_litellm

DISCOUNT = "[sellers.anthropic]\nmultiplier = 0.85\n"
OWN_RATES = f"[models.{SONNET}]\ninput = 2\noutput = 10\n"  # 50,000 at $2 and 10,000 at $10 are $0.20
AT_OPENROUTER = {"model": "anthropic/claude-sonnet-4.6", "upstream": "https://openrouter.ai/api"}
CHARGED = AT_OPENROUTER | {"upstream_usage": {"cost": 0.27}}


@pytest.mark.parametrize(
    ("prices", "record", "worth"),
    [
        pytest.param("", build_request(subscription="plan"), "0.30", id="list"),
        pytest.param("", build_request(subscription="plan", **CHARGED), "0.30", id="seller's charge"),
        pytest.param(OWN_RATES, build_request(subscription="plan"), "0.20", id="entry"),
        pytest.param("", through_litellm(0.6, subscription="plan"), "0.30", id="layer's figure"),
    ],
)
def test_a_plan_wins_over_every_other_source(open_book, prices, record, worth):
    [cost] = open_book(prices).price(record)
    assert (cost.amount, cost.doubt, cost.subscription_value) == (0, Doubt.SUBSCRIPTION, Decimal(worth))


@pytest.mark.parametrize(
    ("prices", "fields"),
    [
        pytest.param("", {}, id="list"),
        pytest.param(OWN_RATES, {}, id="entry"),
        pytest.param("", {"stated_cost": 0.6}, id="layer's figure"),
        pytest.param("[sellers.openrouter]\nmultiplier = 0.5", {}, id="multiplier"),
        pytest.param("", {"asked": Asked(tools=("x_search",)), "unpriced_parts": ("x",)}, id="unknown tool"),
    ],
)
def test_a_sellers_charge_is_the_whole_cost(open_book, prices, fields):
    assert price(open_book(prices), build_request(**CHARGED | fields)) == ("0.27", None)


@pytest.mark.parametrize(
    ("prices", "cost"),
    [
        (OWN_RATES, "0.2"),
        (OWN_RATES + DISCOUNT, "0.2"),  # own rates already are what the operator pays
        (f"[models.{SONNET}]\nmultiplier = 0.5\n{DISCOUNT}", "0.15"),  # 0.30 * 0.5, and not also * 0.85
        (f"[deployments.d]\nmultiplier = 0.6\n[models.{SONNET}]\nmultiplier = 0.5", "0.18"),  # 0.30 * 0.6
        ("[deployments.d]\nlike = 'claude-opus-4-8'", "0.5"),  # 50,000 at $5 and 10,000 at $25
        (f"[deployments.d]\nlike = 'claude-opus-4-8'\n{DISCOUNT}", "0.425"),  # 0.50 * 0.85
    ],
)
@pytest.mark.parametrize("figure", [None, 0.3, 0.6])
def test_an_entry_wins_over_a_layers_figure_and_the_list(open_book, prices, cost, figure):
    assert price(open_book(prices), through_litellm(figure)) == (cost, None)


@pytest.mark.parametrize(
    ("prices", "figure", "expected"),
    [
        ("", None, ("0.3", None)),
        ("", 0.3, ("0.3", None)),
        ("", 0.30002, ("0.3", None)),  # rounding is allowed 0.01%
        ("", 0.3001, ("0.3001", Doubt.FIGURE_DIFFERS)),
        ("", 0.297, ("0.297", Doubt.FIGURE_DIFFERS)),  # a discount of 1% is no rounding
        ("", 0.255, ("0.255", Doubt.FIGURE_DIFFERS)),
        (DISCOUNT, None, ("0.255", None)),  # 0.30 * 0.85
        (DISCOUNT, 0.3, ("0.255", None)),  # the layer knows only the list
        (DISCOUNT, 0.255, ("0.255", None)),  # it knows the discount too, which is not taken twice
        (DISCOUNT, 0.2575, ("0.2575", Doubt.FIGURE_DIFFERS)),
        (DISCOUNT, 0.6, ("0.6", Doubt.FIGURE_DIFFERS)),
    ],
)
def test_a_layers_figure_wins_only_where_it_differs_from_the_list(open_book, prices, figure, expected):
    assert price(open_book(prices), through_litellm(figure)) == expected


def test_a_figure_that_charges_the_cached_tokens_twice_confirms_the_list(open_book):
    # 100,000 reads at $0.30 are $0.03. LiteLLM adds them as input, at $3.
    call = Charge(f"anthropic/{SONNET}", 0, 0, 100_000, 0, alias="team")
    assert price(open_book(), through_litellm(0.03 + 0.3, charges=(call,))) == ("0.03", None)


@pytest.mark.parametrize(
    ("model", "host", "prices", "cost"),
    [
        ("gpt-5.4", "api", "", "0.275"),  # 50,000 at $2.50 and 10,000 at $15
        ("gpt-5.4", "eu.api", "", "0.3025"),  # 0.275 * 1.1
        ("gpt-5.4", "eu.api", "[sellers.openai]\nmultiplier = 0.8", "0.242"),  # 0.275 * 1.1 * 0.8
        ("gpt-5.4", "eu.api", "[models.'gpt-5.4']\ninput = 2\noutput = 10", "0.2"),
        ("gpt-5.2", "api", "", "0.2275"),  # 50,000 at $1.75 and 10,000 at $14
        ("gpt-5.2", "eu.api", "", "0.2275"),  # older models have no premium
    ],
)
def test_a_regions_premium_is_only_on_the_listed_rates_of_its_models(open_book, model, host, prices, cost):
    record = build_request(model, upstream=f"https://{host}.openai.com")
    assert price(open_book(prices), record)[0] == cost


def test_a_discount_is_its_own_sellers_only(open_book):
    bedrock = through_litellm(0.3, model=f"bedrock/global.anthropic.{SONNET}")
    assert price(open_book(DISCOUNT), bedrock) == ("0.3", None)
    assert price(open_book("[sellers.bedrock]\nmultiplier = 0.9"), bedrock) == ("0.27", None)


@pytest.mark.parametrize(
    ("asked", "expected"),
    [
        (Asked(completion_window="soonest"), ("0.3", None)),
        (Asked(bill_to="self"), ("0.3", None)),
        (Asked(completion_window="2h"), ("0.21", Doubt.AS_ASKED)),  # 0.30 * 0.7
        (Asked(bill_to="someone"), ("0.3", Doubt.AS_ASKED)),
    ],
)
def test_the_default_window_and_payer_are_exact_though_earlier_releases_stored_them(
    open_book, asked, expected
):
    assert price(open_book(), build_request(asked=asked)) == expected


@pytest.mark.parametrize(("window", "cost"), [("2h", "0.21"), ("8h", "0.18")])  # 0.30 * 0.7, and * 0.6
def test_a_longer_completion_window_is_an_estimated_discount(open_book, window, cost):
    record = build_request(asked=Asked(completion_window=window))
    assert price(open_book(), record) == (cost, Doubt.AS_ASKED)


def test_what_openrouter_reckons_for_a_callers_own_key_is_an_estimate(open_book):
    usage = {"cost": 0.02, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.4}}
    [cost] = open_book().price(build_request(upstream="https://openrouter.ai/api", upstream_usage=usage))
    assert (cost.amount, cost.doubt, cost.is_sellers_charge) == (Decimal("0.42"), Doubt.FIGURE_ALONE, False)


def test_a_cost_in_litellms_usage_is_not_the_sellers_charge(open_book):
    record = through_litellm(model="openrouter/anthropic/claude-sonnet-4.6", upstream_usage={"cost": 0.9})
    assert price(open_book(), record) == ("0.9", Doubt.FIGURE_DIFFERS)


def test_a_figure_is_shared_among_the_calls_as_the_list_would(open_book):
    calls = (Charge(SONNET, 100_000, 0, 0, 0), Charge(SONNET, 0, 0, 0, 10_000))  # $0.30 and $0.15
    record = through_litellm(0.9, charges=(Charge(SONNET, 100_000, 0, 0, 10_000, calls=calls),))
    assert [cost.amount for cost in open_book().price(record)] == [Decimal("0.6"), Decimal("0.3")]
