"""Answers the plan's probes from a function, with no HTTP."""

from usage_gateway.demo.cache import PrefixCache
from usage_gateway.demo.simulator import fold
from usage_gateway.measuring.probes.answers import Sample
from usage_gateway.measuring.probes.fit import Declaration
from usage_gateway.measuring.probes.history import History
from usage_gateway.measuring.probes.plan import choose_probe
from usage_gateway.shapes.model import Route
from usage_gateway.usage.buckets import CREATION, Buckets
from usage_gateway.usage.request import Requested
from usage_gateway.usage.verdicts import Reported

PLAIN = Route("m", "json", False)
THINKING = Route("m", "json", True)


def count(report=None, minimum=PrefixCache.minimum):
    """An upstream with nine tokens to a sentence, which reads a prefix whenever it is repeated."""

    def answer(probe):
        prompt = probe.prompt
        prefix = 20 + 9 * prompt.prefix_sentences
        cached = prefix + 9 * prompt.extension_sentences if prompt.is_cacheable and prefix >= minimum else 0
        read = prefix if cached and probe.is_repeat else 0
        truth = Buckets(71 + 9 * prompt.sentences - cached, cached - read, read, 1)
        usage = (report or fold(CREATION))(truth, probe)
        return Sample(probe, (), Requested(), b"", Reported(usage), usage)

    return answer


def play(answer, route=PLAIN, expected=(), **word):
    history = History(route)
    while probe := choose_probe(history, Declaration(**word), expected):
        history = history.add(answer(probe))
    return history


def list_names(history):
    return " ".join(answer.probe.name for answer in history.answers)
