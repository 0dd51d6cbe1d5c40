"""The cheap check of a shape: one prompt that fills the cache, and one that reads it. No I/O."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile
from math import ceil
from operator import attrgetter
from typing import Literal, NamedTuple

from ...shapes.model import ProbeEvidence, Shape
from ...shapes.traits import list_differences
from ...usage.buckets import CREATION, KNOWN_KEYS, Contradiction, format_inputs
from .answers import Cause, Sample, Unusable, are_siblings, get_deployment
from .fit import VARIANT_SAVING, SizeLine, reads_prefix
from .history import TRIES_PER_DEPLOYMENT, History
from .plan import REQUEST_LIMIT
from .prefix import PrefixTest
from .prompts import MEDIUM_SENTENCES, PREFIXES, SHORT_SENTENCES, Probe, Prompt, build_short, list_options

# A bucket that is counted in another way moves the size by nearly the whole prompt.
TOLERATED_SHARE = 0.05


class Finding(NamedTuple):
    """The result of one shape's daily check."""

    # "absent" means that something with other pins or traits answers now, which says nothing of this shape.
    status: Literal["same", "differs", "absent", "failed"]
    reason: str = ""


def can_check(shape: Shape) -> bool:
    """Return whether the shape has the traits and evidence that the cheap check needs. Old ones don't."""
    sizes = {item.probe: item.prompt_tokens for item in shape.evidence}
    has_probes = {"short", "medium"} <= sizes.keys() and any(name in sizes for name in PREFIXES)
    return bool(shape.traits) and has_probes and sizes["medium"] > sizes["short"]


def estimate_check(shape: Shape) -> int:
    """Return the input tokens that one deployment's check of this shape takes."""
    return 2 * _choose_model_probe(shape).prompt_tokens


def advance_check(history: History, shape: Shape) -> Probe | Finding:
    """Return the check's next probe, or its finding if it is done.

    The shapes of a group of deployments share one history, so each answer serves one of them.
    """
    deployment = get_deployment(shape)
    if deployment in history.unusable:
        return Finding("differs", history.unusable[deployment])
    if _is_absent(history, shape):
        return Finding("absent")
    if history.lacks_price(deployment):
        return replace(build_short("price"), target=deployment)
    # Each rejection of a first request leads on to the next options.
    options = list_options(shape.route)[len(history.failures) :]
    if any(not options or one.cause is not Cause.REJECTED or one.probe.is_repeat for one in history.failures):
        return Finding("failed", history.failures[-1].reason)
    line = _find_line(shape)
    tokens = _choose_model_probe(shape).prompt_tokens
    sentences = ceil((tokens - line.fixed) / line.slope)
    cold = Probe(
        "cold", Prompt(sentences, is_cacheable=True), options[0], int(sentences * line.slope), deployment
    )
    test = PrefixTest(history, deployment, cold, "warm")
    if probe := test.choose_fill() or test.choose_read(is_expected=shape.cache_read != "unseen"):
        return probe
    assert test.fill
    difference = compare(shape, [test.fill, *test.sent])
    return Finding("differs", difference) if difference else Finding("same")


def compare(shape: Shape, samples: Sequence[Sample]) -> str | None:
    """Say how the answers to a cold probe and its repeats contradict the shape, or return None."""
    line = _find_line(shape)
    for sample in samples:
        said = f"the {sample.probe.name} probe's {format_inputs(sample.usage)}"
        try:
            miss = line.miss(sample, shape.treatment)
        except Contradiction as error:
            return str(error)
        if abs(miss) > VARIANT_SAVING * shape.thinking + TOLERATED_SHARE * sample.probe.tokens:
            return f"{said} is {miss:+,.0f} tokens off with {shape.treatment}"
        if new_keys := sample.usage.keys() - KNOWN_KEYS - set(shape.extra_keys):
            return f"{said} comes with the new key {min(new_keys)!r:.80}"
    if shape.cache_creation != "unseen" and not samples[0].count(CREATION):
        return "the cold probe shows no cache write"
    if shape.cache_read != "unseen" and not any(map(reads_prefix, samples)):
        return "the warm probe shows no cache read"
    return None


def _is_absent(history: History, shape: Shape) -> bool:
    """Return whether the shape's deployment is gone: its traits changed, or only others answer."""
    deployment = get_deployment(shape)
    if shape.traits and any(
        list_differences(shape.traits, one.reported) for one in history.list_samples(deployment)
    ):
        return True
    answers = [one for one in reversed(history.answers) if isinstance(one, Sample | Unusable)]
    misses = list(takewhile(lambda one: one.deployment != deployment, answers))
    return (
        any(one.probe.target == deployment and not are_siblings(one.deployment, deployment) for one in misses)
        or len(misses) >= TRIES_PER_DEPLOYMENT * max(len(history.deployments), 1)
        or sum(one.probe.target == deployment for one in history.answers) >= REQUEST_LIMIT
    )


def _choose_model_probe(shape: Shape) -> ProbeEvidence:
    """Return the evidence whose size the check copies: the smallest probe that the cache wrote.

    If none was written, return the largest.
    """
    prefixes = sorted(
        (one for one in shape.evidence if one.probe in PREFIXES), key=attrgetter("prompt_tokens")
    )
    return next((one for one in prefixes if one.usage.get(CREATION)), prefixes[-1])


def _find_line(shape: Shape) -> SizeLine:
    """Return the line through the sizes of the shape's short and medium probes."""
    sizes = {item.probe: item.prompt_tokens for item in shape.evidence}
    slope = (sizes["medium"] - sizes["short"]) / (MEDIUM_SENTENCES - SHORT_SENTENCES)
    return SizeLine(sizes["short"] - slope * SHORT_SENTENCES, slope)
