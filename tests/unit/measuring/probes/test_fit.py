import pytest

from tests.support import wire
from usage_gateway.demo.simulator import fold
from usage_gateway.measuring.probes import fit
from usage_gateway.measuring.probes.fit import Declaration, Unmeasurable
from usage_gateway.shapes.model import Shape
from usage_gateway.usage.buckets import CREATION, INPUT, READ

from .answering import count, play


def decide(report):
    return fit.fit(play(count(report)).list_samples(()), [], Declaration())


def with_tools(report, hidden_tokens=0):
    def choose(truth, probe):
        if not probe.options.has_tool:
            return fold()(truth, probe)
        bucket = READ if probe.is_repeat else CREATION
        return report(truth._replace(**{bucket: getattr(truth, bucket) + hidden_tokens}), probe)

    return choose


@pytest.mark.parametrize(("creation", "read"), wire.TREATMENTS)
def test_each_treatment(creation, read):
    assert decide(lambda truth, _: wire.fold(truth, creation, read)) == (creation, read)


@pytest.mark.parametrize(("error", "fits"), [(3, True), (4, False)])
def test_a_probe_may_miss_the_line_by_three_tokens(error, fits):
    def report(truth, probe):
        # The medium probe is one off, so that no whole number of tokens to a sentence fits.
        extra = {"warm": error, "medium": 1}.get(probe.name, 0)
        return fold()(truth._replace(input_tokens=truth.input_tokens + extra), probe)

    if fits:
        assert decide(report) == ("excluded", "excluded")
    else:
        with pytest.raises(Unmeasurable, match="unrelated"):
            decide(report)


def test_tools_may_bring_long_hidden_instructions():
    assert decide(with_tools(fold(), hidden_tokens=2000)) == ("excluded", "excluded")


@pytest.mark.parametrize("hidden_tokens", [0, 2000])
@pytest.mark.parametrize(
    "report",
    [
        fold(CREATION),
        fold(READ),
        fold(CREATION, READ),
        lambda truth, _: {INPUT: truth.prompt_tokens - truth[2], READ: truth[2]},
        lambda truth, _: {INPUT: truth.prompt_tokens - truth[1], CREATION: truth[1]},
    ],
    ids=["writes folded", "reads folded", "both folded", "writes hidden", "reads hidden"],
)
def test_tools_that_are_counted_in_another_way(report, hidden_tokens):
    with pytest.raises(Unmeasurable, match="with tools"):
        decide(with_tools(report, hidden_tokens))


def test_each_word_is_read_back_from_its_own_shapes():
    no_writes = Shape(**wire.shape("http://llm.test", creation="unseen"))
    no_cache = no_writes.model_copy(update={"cache_read": "unseen"})
    assert Declaration().add_earlier([Shape(**wire.shape("http://llm.test"))]) == Declaration()
    assert Declaration().add_earlier([no_writes]) == Declaration(no_cache_writes=True)
    assert Declaration().add_earlier([no_cache]) == Declaration(no_cache=True)
