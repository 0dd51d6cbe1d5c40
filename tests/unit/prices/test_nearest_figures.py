"""A request that states no cost rests on the costs that its deployment stated before and after it."""

import random
from datetime import timedelta

import pytest

from usage_gateway.prices.doubts import Doubt
from usage_gateway.prices.timeline import REACH, Timelines
from usage_gateway.usage.charges import Caveat, Certainty, Charge

from .requests import DAY, SONNET, START, price, through_litellm

LIST, DOUBLE = 0.3, 0.6
MICROSECOND = timedelta(microseconds=1)
UNKNOWN_HOST = {"api_host": "relay.internal"}  # so that only a figure can confirm the price


@pytest.mark.parametrize(
    ("figures", "doubt"),
    [
        ({}, Doubt.SELLER_UNKNOWN),
        ({-DAY: LIST}, None),
        ({DAY: LIST}, None),
        ({-DAY: LIST, DAY: LIST}, None),
        ({-DAY: LIST, DAY: DOUBLE}, Doubt.DEPLOYMENT_DIFFERS),
        ({-DAY: DOUBLE, DAY: LIST}, Doubt.DEPLOYMENT_DIFFERS),
        ({-6 * DAY: LIST, -2 * DAY: DOUBLE, -DAY: DOUBLE}, Doubt.DEPLOYMENT_DIFFERS),
        ({-2 * DAY: DOUBLE, -DAY: LIST, DAY: LIST, 2 * DAY: DOUBLE}, None),
        ({-7 * DAY: LIST}, None),
        ({7 * DAY: LIST}, None),
        ({-7 * DAY - MICROSECOND: LIST, 7 * DAY + MICROSECOND: LIST}, Doubt.SELLER_UNKNOWN),
        ({-DAY: LIST, 8 * DAY: DOUBLE}, None),
    ],
)
def test_a_price_is_confirmed_if_a_near_figure_agrees_and_none_differs(open_book, figures, doubt):
    others = [through_litellm(figure, START + gap, **UNKNOWN_HOST) for gap, figure in figures.items()]
    assert price(open_book(), through_litellm(**UNKNOWN_HOST), others) == ("0.3", doubt)


@pytest.mark.parametrize(
    ("other", "doubt"),
    [
        ({}, Doubt.DEPLOYMENT_DIFFERS),
        ({"deployment": "another"}, None),
        ({"upstream": "http://another:4000"}, None),
        ({"model": "anthropic/claude-opus-4-8"}, None),
    ],
)
def test_only_its_own_deployment_and_model_put_an_evident_price_in_doubt(open_book, other, doubt):
    assert price(open_book(), through_litellm(), [through_litellm(DOUBLE, **other)]) == ("0.3", doubt)


def test_a_discounted_figure_confirms_the_discount_and_an_entry_needs_no_figure(open_book):
    stream, stating = through_litellm(**UNKNOWN_HOST), [through_litellm(0.255, **UNKNOWN_HOST)]
    assert price(open_book("[sellers.anthropic]\nmultiplier = 0.85"), stream, stating) == ("0.255", None)
    assert price(open_book(f"[models.{SONNET}]\nmultiplier = 2"), stream, stating) == ("0.6", None)


def test_a_timeline_that_was_thinned_and_joined_answers_as_the_whole_list_would():
    chance = random.Random(1)
    for _ in range(100):
        hours = sorted(chance.sample(range(24 * 60), chance.randrange(40)))
        seen = [(START + timedelta(hours=hour), chance.random() < 0.8) for hour in hours]
        cut, joined, later = chance.randint(0, len(seen)), Timelines(), Timelines()
        for number, observation in enumerate(seen):
            (joined if number < cut else later).add("d", *observation)
        joined.extend(later)
        for moment in (START + timedelta(hours=hour) for hour in range(-200, 24 * 70, 13)):
            before = [None, *(answer for at, answer in seen if moment - REACH <= at <= moment)]
            after = [*(answer for at, answer in seen if moment < at <= moment + REACH), None]
            assert joined.find_nearest("d", moment) == (before[-1], after[0])


@pytest.mark.parametrize(
    "entry",
    [
        f"[models.'anthropic/{SONNET}']\nsince = 2026-12-16\ninput = 6\noutput = 30",
        "[deployments.d]\nsince = 2026-12-16\nmultiplier = 2",
        f"[models.other]\nlike = '{SONNET}'\nmultiplier = 2",
    ],
)
@pytest.mark.parametrize(("figure", "doubt"), [(DOUBLE, Doubt.DEPLOYMENT_DIFFERS), (LIST, None)])
def test_a_figure_is_held_against_the_list_though_its_request_has_an_entry(open_book, entry, figure, doubt):
    book = open_book(entry)
    stating = through_litellm(figure, START + DAY, terms={"alias": "other"}, **UNKNOWN_HOST)
    assert price(book, stating) == ("0.6", None)
    assert price(book, through_litellm(**UNKNOWN_HOST), [stating]) == ("0.3", doubt)


@pytest.mark.parametrize(
    ("caveat", "doubt"), [(Caveat.NOT_MEASURED, Doubt.DEPLOYMENT_DIFFERS), (Caveat.HIDDEN_CALLS, None)]
)
def test_a_figure_that_differs_counts_though_its_route_was_not_measured(open_book, caveat, doubt):
    others = [
        through_litellm(LIST, START - 2 * DAY),
        through_litellm(DOUBLE, START - DAY, certainty=Certainty.UNVERIFIED, caveat=caveat),
    ]
    assert price(open_book(), through_litellm(), others) == ("0.3", doubt)


@pytest.mark.parametrize(("tier", "doubt"), [(None, Doubt.DEPLOYMENT_DIFFERS), ("standard", None)])
def test_where_a_deployment_chooses_terms_unasked_an_answer_must_name_its_own(open_book, tier, doubt):
    stating = through_litellm(0.33, terms={"inference_geo": "us"})  # 0.30 * 1.1
    assert price(open_book(), through_litellm(terms={"service_tier": tier}), [stating]) == ("0.3", doubt)


@pytest.mark.parametrize("true_input", [300, 300 + 500, 300 + 1000, 300 + 500 + 1000])
def test_an_unmeasured_routes_figure_agrees_under_any_reading_of_its_counts(open_book, true_input):
    """The record has the lowest reading, which takes cached tokens out of the input where it can."""
    figure = (true_input * 3 + 500 * 3.75 + 1000 * 0.3) / 10**6
    lowest = Charge(f"anthropic/{SONNET}", 300, 500, 1000, 0)
    doubted = {"certainty": Certainty.UNVERIFIED, "caveat": Caveat.NOT_MEASURED, "charges": (lowest,)}
    unmeasured = through_litellm(figure, START - DAY, **doubted, **UNKNOWN_HOST)
    assert price(open_book(), through_litellm(**UNKNOWN_HOST), [unmeasured]) == ("0.3", None)
