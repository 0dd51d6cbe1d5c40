"""Which shape a response falls under."""

import pytest

from tests.support.core import load_registry
from tests.support.wire import MODEL, shape, usage
from usage_gateway.usage.request import Requested
from usage_gateway.usage.verdicts import Reported, assess

URL = "http://llm.test:4000"
ANTHROPIC = "https://api.anthropic.com"
VERSION = "x-litellm-version"
GOOD = shape(URL)


def match(shapes, requested=None, mode="json", upstream=URL, served=None, **headers):
    sent = {name.replace("_", "-"): value for name, value in headers.items()}
    terms = load_registry(upstream, shapes).match(requested or Requested(MODEL), mode, sent.get)
    verdict = assess(Reported(usage("90/20/30"), served), terms.judge)
    assert terms.may_mark or verdict.outcome != "normalized"
    return verdict


@pytest.mark.parametrize("typed", ["http://LLM.test:4000/", " HTTP://llm.test:4000 "])
def test_the_urls_spelling_does_not_matter(typed):
    assert match([shape(typed)]).treatment == ("folded", "excluded")


@pytest.mark.parametrize(
    "other",
    [
        {"requested": Requested(MODEL.upper())},
        {"requested": Requested(MODEL, thinking=True)},
        {"requested": Requested(None)},
        {"mode": "stream"},
        {"upstream": URL + "/anthropic"},
    ],
)
def test_a_shape_covers_only_what_was_measured(other):
    assert match([GOOD], **other).outcome == "no_shape"


def test_headers_choose_among_a_groups_shapes():
    group = [
        shape(URL, headers={"X-LiteLLM-Version": "1"}),
        shape(URL, creation="excluded", headers={VERSION: "2"}),
    ]
    assert match(group, x_litellm_version="1").treatment.cache_creation == "folded"
    assert match(group, x_litellm_version="2").treatment.cache_creation == "excluded"
    changed = match(group, x_litellm_version="3")
    assert (changed.outcome, changed.reason) == ("upstream_changed", f"{VERSION} is 3, measured as 1")
    assert match(group).outcome == "upstream_changed"


def test_a_layer_that_appears_after_measuring_is_a_change():
    assert match([shape(URL, absent_headers=[VERSION])], x_litellm_version="1").outcome == "upstream_changed"


def test_anthropic_is_built_in_and_the_file_wins_over_it():
    assert match([], Requested(None), upstream=ANTHROPIC).treatment == ("excluded", "excluded")
    pinned = [shape(ANTHROPIC, headers={VERSION: "1"})]
    assert match(pinned, upstream=ANTHROPIC).outcome == "upstream_changed"
    assert match(pinned, Requested(None), upstream=ANTHROPIC).outcome == "no_shape"
    assert match(pinned, Requested("other"), upstream=ANTHROPIC).treatment == ("excluded", "excluded")


def on(deployment, model, served=None, **fields):
    traits = {"model": served or model}
    return shape(URL, model=model, headers={"x-litellm-model-id": deployment}, traits=traits, **fields)


DOWN = on("1", "down")
GOOD_ONE = on("2", "good", creation="excluded")
FELL_BACK = {"x_litellm_attempted_fallbacks": "1", "x_litellm_model_group": "good"}


@pytest.mark.parametrize(
    ("shapes", "served", "headers"),
    [
        ([DOWN, GOOD_ONE], "down", {}),
        ([DOWN, GOOD_ONE], "good", {}),
        ([GOOD_ONE], "good", {}),
        ([GOOD_ONE], "the backend's name", FELL_BACK),
    ],
)
def test_a_fallback_falls_under_the_shape_of_the_deployment_that_served_it(shapes, served, headers):
    verdict = match(shapes, Requested("down"), served=served, x_litellm_model_id="2", **headers)
    assert verdict.buckets == (90, 20, 30, 2)


@pytest.mark.parametrize(
    ("shapes", "headers", "outcome"),
    [
        ([GOOD_ONE], {}, "no_shape"),
        # The route's key was rotated, and only one of its models has been measured again.
        ([DOWN, on("1", "good"), GOOD_ONE], {}, "upstream_changed"),
        ([DOWN, GOOD_ONE], {"x_litellm_attempted_fallbacks": "0"}, "upstream_changed"),
    ],
)
def test_a_wildcard_routes_id_lends_no_shape_to_another_model(shapes, headers, outcome):
    verdict = match(shapes, Requested("down"), served="down", x_litellm_model_id="2", **headers)
    assert verdict.outcome == outcome


def test_of_two_shapes_that_fit_the_one_with_more_pins_decides():
    shapes = [GOOD, shape(URL, headers={VERSION: "1"})]
    assert match(shapes, x_litellm_version="1").reason == f"{MODEL} (json) [1]"
