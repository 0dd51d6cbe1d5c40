"""The cheap check of a shape: one prompt that fills the cache, and one that reads it."""

from collections.abc import Sequence
from dataclasses import replace
from math import ceil
from typing import Literal, NamedTuple

from ...shapes.model import Evidence, Shape
from ...shapes.traits import list_differences
from ...usage.buckets import CREATION, KNOWN_KEYS, Contradiction, format_inputs
from .answers import Cause, ProbeFailure, Sample, Unusable, are_siblings, get_deployment
from .fit import VARIANT_SAVING, Line, reads_prefix
from .plan import TRIES_PER_DEPLOYMENT, WAITS_FOR_CACHE
from .prompts import MEDIUM_SENTENCES, SHORT_SENTENCES, Probe, Prompt, list_options
from .sender import ProbeSender

# A bucket that is counted in another way moves the size by nearly the whole prompt.
TOLERATED_SHARE = 0.05


class Finding(NamedTuple):
    # "absent" means that something with other pins or traits answers now, which says nothing of this shape.
    status: Literal["same", "differs", "absent", "failed"]
    reason: str = ""


class _Over(Exception):
    def __init__(self, finding: Finding) -> None:
        self.finding = finding


def can_check(shape: Shape) -> bool:
    """Only a shape from today's probes says how large another probe must come out."""
    sizes = {item.probe: item.prompt_tokens for item in shape.evidence}
    has_probes = {"short", "medium", "cold"} <= sizes.keys()
    return bool(shape.traits) and has_probes and sizes["medium"] > sizes["short"]


def estimate_check(shape: Shape) -> int:
    return 2 * _choose_model_probe(shape).prompt_tokens


async def check_shape(sender: ProbeSender, shape: Shape) -> Finding:
    """Raises Stopped. A cache that fills late, or a balanced group, takes more than two probes."""
    try:
        cold = await _send_cold(sender, shape)
        samples = [cold]
        for seconds in WAITS_FOR_CACHE:
            probe = replace(cold.probe, name="warm", is_repeat=True, wait_seconds=seconds)
            answer = await _reach(sender, shape, probe)
            if isinstance(answer, ProbeFailure):
                return Finding("failed", answer.reason)
            samples.append(answer)
            if shape.cache_read == "unseen" or reads_prefix(answer):
                break
    except _Over as over:
        return over.finding
    difference = compare(shape, samples)
    return Finding("differs", difference) if difference else Finding("same")


def compare(shape: Shape, samples: Sequence[Sample]) -> str | None:
    """How the answers to a cold probe and its repeats differ from what the shape predicts. No I/O."""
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
    if shape.cache_read != "unseen" and not reads_prefix(samples[-1]):
        return "the warm probe shows no cache read"
    return None


async def _send_cold(sender: ProbeSender, shape: Shape) -> Sample:
    line, tokens = _find_line(shape), _choose_model_probe(shape).prompt_tokens
    sentences = ceil((tokens - line.fixed) / line.slope)
    for options in list_options(shape.route):
        probe = Probe("cold", Prompt(sentences, is_cacheable=True), options, int(sentences * line.slope))
        answer = await _reach(sender, shape, probe)
        if isinstance(answer, Sample):
            return answer
        failure = answer
        if failure.cause is not Cause.REJECTED:
            break
    raise _Over(Finding("failed", failure.reason))


async def _reach(sender: ProbeSender, shape: Shape, probe: Probe) -> Sample | ProbeFailure:
    """Sends the probe until the shape's own deployment answers."""
    own = get_deployment(shape)
    for _ in range(TRIES_PER_DEPLOYMENT):
        # Deployments may share a cache, so each try of a cold probe has a prefix of its own.
        prompt = probe.prompt.repeat() if probe.is_repeat else Prompt(probe.prompt.sentences, True)
        answer = await sender.send(shape.route, replace(probe, prompt=prompt))
        if isinstance(answer, ProbeFailure):
            return answer
        assert isinstance(answer, Sample | Unusable)  # no probe here goes to Chat
        if answer.deployment == own:
            if isinstance(answer, Unusable):
                raise _Over(Finding("differs", answer.reason))
            if shape.traits and list_differences(shape.traits, answer.reported):
                break
            return answer
        if not are_siblings(answer.deployment, own):
            break
        probe = replace(probe, wait_seconds=0)
    raise _Over(Finding("absent"))


def _choose_model_probe(shape: Shape) -> Evidence:
    """The smallest probe that the cache is known to take."""
    cached = [one for one in shape.evidence if one.probe == "small" and one.usage.get(CREATION)]
    colds = [one for one in shape.evidence if one.probe == "cold"]
    return min(cached + colds, key=lambda one: one.prompt_tokens)


def _find_line(shape: Shape) -> Line:
    sizes = {item.probe: item.prompt_tokens for item in shape.evidence}
    slope = (sizes["medium"] - sizes["short"]) / (MEDIUM_SENTENCES - SHORT_SENTENCES)
    return Line(sizes["short"] - slope * SHORT_SENTENCES, slope)
