import pytest

from usage_gateway.demo.simulator import fold
from usage_gateway.measuring.probes.answers import Cause, ProbeFailure
from usage_gateway.measuring.probes.fit import Declaration
from usage_gateway.measuring.probes.results import conclude
from usage_gateway.usage.buckets import CREATION, INPUT, OUTPUT

from .answering import THINKING, count, list_names, play

ON_THE_LINE = "short medium small warm extended plain"


def failing(condition, cause=Cause.REJECTED, **cache):
    return lambda probe: ProbeFailure(probe, cause, "no") if condition(probe) else count(**cache)(probe)


def test_the_order_of_the_probes():
    assert list_names(play(count())) == f"{ON_THE_LINE} tools tools"
    assert list_names(play(count(), THINKING)) == f"{ON_THE_LINE} tools tools adaptive adaptive"


def test_no_two_probes_are_the_same_request():
    bodies = [answer.probe.build_body(THINKING) for answer in play(count(), THINKING).answers]
    assert len(set(bodies)) == len(bodies)


@pytest.mark.parametrize(
    ("minimum", "small", "plain"),
    [(1024, [1500], 1500), (2048, [1500, 2700], 2700), (4096, [1500, 2700], 5000)],
)
def test_small_probes_stop_at_the_first_that_is_written(minimum, small, plain):
    sent = [answer.probe for answer in play(count(minimum=minimum)).answers]
    assert [probe.tokens for probe in sent if probe.name == "small"] == small
    assert [(one.tokens, one.prompt.is_cacheable) for one in sent if one.name == "plain"] == [(plain, False)]


def test_a_cache_that_is_never_read_is_waited_for_longer_each_time_and_then_left():
    history = play(count(minimum=10**6))
    assert list_names(history) == "short medium small cold warm warm warm warm extended"
    assert [one.probe.wait_seconds for one in history.answers if one.probe.name == "warm"] == [0, 1, 2, 4]


def test_a_constant_count_gets_no_long_probe():
    assert list_names(play(count(lambda *_: {INPUT: 9, OUTPUT: 1}))) == "short medium"


def test_probes_shrink_until_they_fit_the_context():
    history = play(failing(lambda probe: probe.tokens > 2000, Cause.TOO_LONG))
    assert [one.probe.tokens for one in history.failures] == [2800]
    assert history.choose_size(()) == (1500, 300)
    assert list_names(history).endswith("small warm extended extended plain tools tools")
    history = play(failing(lambda probe: probe.tokens > 3000, Cause.TOO_LONG, minimum=10**6))
    assert [one.probe.tokens for one in history.failures] == [5000, 3300]
    assert history.choose_size(()) == (1500, 300)


def test_adaptive_thinking_is_tried_alone_if_it_is_rejected_with_tools():
    history = play(failing(lambda probe: probe.options.has_tool), THINKING)
    assert list_names(history) == f"{ON_THE_LINE} tools control adaptive control adaptive adaptive"


@pytest.mark.parametrize(
    "upstream",
    [
        failing(lambda probe: probe.name in ("tools", "control")),
        failing(lambda probe: probe.name == "tools", Cause.OTHER),
        failing(lambda probe: probe.name == "tools" and probe.is_repeat),
    ],
    ids=["everything is rejected by then", "an outage", "only the repeat is rejected"],
)
def test_a_refused_variant_is_no_evidence(upstream):
    [result] = conclude("http://llm.test", play(upstream), Declaration(), "now")
    assert result.status == "failed"


def test_an_outage_is_not_taken_for_a_rejected_budget():
    assert list_names(play(failing(lambda _: True, Cause.OTHER), THINKING)) == "short"


def test_deployments_that_are_gone_cost_a_few_short_probes_in_all():
    gone = [(("x-litellm-model-id", str(number)),) for number in range(30)]
    assert (
        list_names(play(count(fold(CREATION)), expected=gone)) == f"{ON_THE_LINE} tools tools" + " short" * 8
    )
