"""Finds the treatment that explains one deployment's samples, or the reason why none does. No I/O.

A treatment says whether cache writes and reads are also counted in `input_tokens`, so each one turns the
samples into other prompt sizes. The right one puts those sizes on the line that the short probes start, on
which each sentence adds the same number of tokens.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ...shapes.model import Shape
from ...usage.buckets import (
    CREATION,
    INPUTS,
    READ,
    Buckets,
    Contradiction,
    Counting,
    Treatment,
    make_exclusive,
)
from .answers import ChatAnswer, Sample
from .history import select
from .obstacles import Obstacle
from .prompts import MEDIUM_SENTENCES, SENTENCE_WORDS, SHORT_SENTENCES, VARIANTS

TOLERANCE = 3  # tokens, for a tokenizer that merges across a boundary or rounds
VARIANT_SAVING = 200  # another kind of thinking may come with shorter hidden instructions

_VARIANT_DIFFERS = {"tools": Obstacle.TOOLS_DIFFER, "adaptive": Obstacle.ADAPTIVE_DIFFERS}


class Declaration(NamedTuple):
    """What the operator has said of a model, and no probe can show."""

    no_cache_writes: bool = False
    no_cache: bool = False

    def list_given(self) -> list[str]:
        """Return the names of the facts that were declared."""
        return [name for name, is_given in self._asdict().items() if is_given]

    def add_earlier(self, shapes: Iterable[Shape]) -> "Declaration":
        """Return this declaration, plus those that the model's existing shapes were measured under."""
        treatments = {shape.treatment for shape in shapes}
        return Declaration(
            self.no_cache_writes
            or any(one.cache_creation == "unseen" != one.cache_read for one in treatments),
            self.no_cache or any(one.cache_read == "unseen" for one in treatments),
        )


class Unmeasurable(Exception):
    """The samples support no shape. The message says why in plain words."""

    def __init__(self, why: Obstacle | str, detail: str = "") -> None:
        self.obstacle = why if isinstance(why, Obstacle) else None
        sentence = self.obstacle.sentence if self.obstacle else why
        super().__init__(sentence + detail)


class Ambiguous(Unmeasurable):
    """Several treatments fit. More samples may tell them apart."""


class Doubled(Unmeasurable):
    """The counts look doubled. One odd count would show that they are not."""


class SizeLine(NamedTuple):
    """A prompt's size in tokens, as a straight line over its number of sentences."""

    fixed: float
    slope: float  # the tokens in a sentence

    def miss(self, sample: Sample, treatment: Treatment) -> float:
        """Return by how many tokens the sample's size under this treatment lies above the line."""
        expected = self.fixed + self.slope * sample.probe.prompt.sentences
        return split(sample, treatment).prompt_tokens - expected


def fit(samples: Sequence[Sample], witnesses: Sequence[ChatAnswer], declared: Declaration) -> Treatment:
    """Return the treatment that explains all the samples, or raise Unmeasurable.

    It must also hold with tools and adaptive thinking, and agree with the `witnesses` from Chat Completions.
    """
    treatment, line = find_treatment(samples, declared)
    if treatment.cache_creation == "unseen" and any(one.written for one in witnesses):
        raise Unmeasurable(Obstacle.HIDDEN_WRITES)
    if treatment.cache_read == "unseen" and any(one.read for one in witnesses):
        raise Unmeasurable(Obstacle.HIDDEN_READS)
    variants = {one.probe.options: one.probe.name for one in samples if one.probe.name in VARIANTS}
    for options, name in variants.items():
        if not _explains_variant(treatment, line, [one for one in samples if one.probe.options == options]):
            raise Unmeasurable(_VARIANT_DIFFERS[name])
    return treatment


def find_treatment(samples: Sequence[Sample], declared: Declaration) -> tuple[Treatment, SizeLine]:
    """Return the one treatment that puts the samples on a line, and that line. Else raise Unmeasurable.

    The probes with tools or adaptive thinking are left out.
    """
    samples = [sample for sample in samples if sample.probe.name not in VARIANTS]
    if not grows_with_prompt(samples):
        raise Unmeasurable(Obstacle.UNRELATED)
    has_writes, has_reads = (any(sample.count(key) for sample in samples) for key in (CREATION, READ))
    treatments = [
        Treatment(one, other) for one in _list_countings(has_writes) for other in _list_countings(has_reads)
    ]
    fitting = {treatment: line for treatment in treatments if (line := _fit_line(treatment, samples))}
    if not fitting:
        if not has_reads and _shrinks_when_warm(samples):
            raise Unmeasurable(Obstacle.READS_LOST)
        raise Unmeasurable(Obstacle.UNRELATED)
    if has_writes and not has_reads:
        raise Unmeasurable(Obstacle.NO_READ)
    if not has_reads and not declared.no_cache:
        raise Unmeasurable(Obstacle.NO_CACHE)
    if len(fitting) > 1:
        raise Ambiguous(f"ambiguous: {' and '.join(f'({one})' for one in fitting)} fit equally well")
    [(treatment, line)] = fitting.items()
    if _misses_exact_size(treatment, samples):
        raise Unmeasurable(Obstacle.UNRELATED)
    # Counts that are all doubled also lie on a line.
    all_even = not any(sample.count(key) % 2 for sample in samples for key in INPUTS)
    if all_even and line.slope > 1.8 * SENTENCE_WORDS:
        raise Doubled(Obstacle.DOUBLED)
    if has_reads and not has_writes and not declared.no_cache_writes:
        raise Unmeasurable(Obstacle.NO_WRITES)
    return treatment, line


def split(sample: Sample, treatment: Treatment) -> Buckets:
    """Return the sample's counts as buckets that don't overlap, under this treatment."""
    return make_exclusive(sample.counts, treatment)


def grows_with_prompt(samples: Sequence[Sample]) -> bool:
    """Return whether a medium probe was reported as larger than the short one."""
    short = select(samples, "short")[0]
    return any(sample.summed > short.summed for sample in select(samples, "medium"))


def reads_prefix(sample: Sample) -> bool:
    """Return whether a repeated probe read over half of its prompt from the cache.

    Less would prove nothing: even a new prompt may read the tokens of the chat template or of its tools.
    """
    return sample.probe.is_repeat and sample.count(READ) > sample.probe.tokens / 2


def writes_prefix(sample: Sample) -> bool:
    """Return whether the probe wrote over half of its prompt to the cache."""
    return sample.count(CREATION) > sample.probe.tokens / 2


def _list_countings(is_seen: bool) -> list[Counting]:
    """Return the ways in which a cache bucket may be counted, given whether any sample showed it."""
    return ["excluded", "folded"] if is_seen else ["unseen"]


def _fit_line(treatment: Treatment, samples: Sequence[Sample]) -> SizeLine | None:
    """Return the rising line on which the treatment puts all the samples, or None if there is none."""
    try:
        points = sorted((one.probe.prompt.sentences, split(one, treatment).prompt_tokens) for one in samples)
    except Contradiction:
        return None
    (first_sentences, first_size) = points[0]
    (last_sentences, last_size) = points[-1]
    slope = (last_size - first_size) / (last_sentences - first_sentences)
    fixed = first_size - slope * first_sentences
    worst = max(abs(fixed + slope * sentences - size) for sentences, size in points)
    return SizeLine(fixed, slope) if slope > 0 and worst <= TOLERANCE else None


def _misses_exact_size(treatment: Treatment, samples: Sequence[Sample]) -> bool:
    """Return whether a sample is off the exact line that the short and medium probes give.

    That line exists only if a sentence is a whole number of tokens. It shows even a small loss of tokens.
    """
    short, medium = (split(select(samples, name)[0], treatment).prompt_tokens for name in ("short", "medium"))
    slope, remainder = divmod(medium - short, MEDIUM_SENTENCES - SHORT_SENTENCES)
    line = SizeLine(short - slope * SHORT_SENTENCES, slope)
    return not remainder and any(abs(line.miss(sample, treatment)) > TOLERANCE for sample in samples)


def _shrinks_when_warm(samples: Sequence[Sample]) -> bool:
    """Return whether a repeated probe was reported at under half of its first size."""
    cold = {one.probe.tokens: one.summed for one in select(samples, "small", "cold")}
    return any(one.summed < cold.get(one.probe.tokens, 0) / 2 for one in select(samples, "warm"))


def _explains_variant(treatment: Treatment, line: SizeLine, samples: Sequence[Sample]) -> bool:
    """Return whether the treatment also holds for the probes with tools, or with adaptive thinking.

    Such a variant adds hidden instructions of an unknown size, but the same ones to each of its probes.
    """
    try:
        extras = [line.miss(sample, treatment) for sample in samples]
    except Contradiction:
        return False
    has_write = any(map(writes_prefix, samples))
    has_read = any(map(reads_prefix, samples))
    # If both buckets were folded, each probe would be larger by the same amount too: all that is cached.
    prefix = max(samples[0].cached, samples[0].probe.tokens)
    return (
        max(extras) - min(extras) <= 2 * TOLERANCE
        and -VARIANT_SAVING <= extras[0] < 0.75 * prefix
        and (has_write or treatment.cache_creation == "unseen")
        and (has_read or treatment.cache_read == "unseen")
    )
