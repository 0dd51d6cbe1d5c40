import pytest

from tests.support.core import URL, load_registry, measured
from tests.support.wire import both_modes, usage
from usage_gateway.shapes.drift import DriftWatch
from usage_gateway.shapes.traits import find_common_traits, read_id_form
from usage_gateway.usage.verdicts import Reported


@pytest.mark.parametrize(
    ("change", "withdrawn"), [({}, 1), ({"note": "edited"}, 1), ({"measured_at": "2027-01-02T00:00:00Z"}, 0)]
)
def test_a_withdrawal_lasts_until_its_shape_is_replaced(change, withdrawn):
    shapes = measured()
    shapes.withdraw(next(iter(shapes.catalog.measured)))
    shapes.replace(load_registry(URL, both_modes(URL, **change)).catalog)
    assert shapes.count_withdrawn() == withdrawn


@pytest.mark.parametrize(("fresh", "is_suspected"), [(999, False), (1000, True), (1250, True), (1251, False)])
def test_what_looks_folded(fresh, is_suspected):
    watch = DriftWatch()
    for count in [5] * 3 + [fresh] * 5:
        watch.observe(count, 1000)
    assert watch.is_suspected == is_suspected


@pytest.mark.parametrize(
    ("response_id", "form"),
    [
        ("msg_01Ab", "msg_"),
        ("msg_abc_def", "msg_"),
        ("chatcmpl-abc", "chatcmpl-"),
        ("deadbeef-1234-4abc-8abc-123456789012", ""),
        ("8f3a", ""),
        (None, ""),
    ],
)
def test_an_ids_form_has_no_random_part(response_id, form):
    assert read_id_form(response_id) == form


def test_traits_are_only_what_every_response_had():
    cold = Reported(usage("9/5/-", speed="x"), "a", "msg_1", start_usage=usage("0/0/0"))
    warm = Reported(usage("9/-/5", speed=None), "b", "msg_2", start_usage=usage("0/-/-"))
    keys = ["input_tokens", "output_tokens"]
    assert find_common_traits([cold, warm]).model_dump(exclude_unset=True) == {
        "id_form": "msg_",
        "usage_keys": keys,
        "start_keys": keys,
        "start_has_counts": False,
    }
