from hypothesis import given
from hypothesis import strategies as st

from tests.support.wire import shape
from usage_gateway.shapes import conflicts
from usage_gateway.shapes.model import Shape


def build_shape(headers, creation="folded"):
    return Shape.model_validate(shape("http://llm.test", creation=creation, headers=headers))


def are_in_conflict(one, other):
    """Return whether two shapes have the same pins, or count differently and no pin tells them apart."""
    can_meet = all(other.headers.get(name, value) == value for name, value in one.headers.items())
    return one.headers == other.headers or (can_meet and one.treatment != other.treatment)


pins = st.dictionaries(st.sampled_from(["x-a", "x-b"]), st.sampled_from("12"))


@given(st.lists(st.builds(build_shape, pins, st.sampled_from(["folded", "excluded"])), max_size=6))
def test_a_shape_stays_unless_one_that_stays_before_it_is_its_rival(shapes):
    expected = []
    for one in shapes:
        if not any(are_in_conflict(one, other) for other in expected):
            expected.append(one)
    assert list(map(id, conflicts.drop_later_conflicts(shapes))) == list(map(id, expected))


def test_many_deployments_of_one_model_are_not_compared_in_pairs(monkeypatch):
    shapes = [build_shape({"x-litellm-model-id": str(number)}) for number in [*range(100)] * 2]
    looks = []
    build_identity = conflicts.build_identity
    monkeypatch.setattr(conflicts, "build_identity", lambda one: looks.append(one) or build_identity(one))
    assert conflicts.drop_later_conflicts(shapes) == shapes[:100]
    assert len(looks) < 5 * len(shapes)
