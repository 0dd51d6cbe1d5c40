"""From one deployment's samples to a shape, or to the reason why there is none. No I/O.

Each treatment turns the samples into prompt sizes. It explains them if those sizes lie on the line
that the short probes start: the same prompt has one size, and each sentence adds the same tokens.
"""

from collections.abc import Sequence
from fractions import Fraction

from ..shapes.model import PINNED_HEADERS, Evidence, Route, Shape
from ..usage.buckets import (
    CREATION,
    INPUT,
    KNOWN_KEYS,
    READ,
    Buckets,
    Contradiction,
    Counting,
    Treatment,
    make_exclusive,
    read_counts,
)
from ..usage.verdicts import apply_treatment
from .prompts import MEDIUM_SENTENCES, SENTENCE_WORDS, SHORT_SENTENCES, Prompt
from .samples import Sample, replay

TOLERANCE = 3  # tokens, for a tokenizer that merges across a boundary or rounds
ADAPTIVE_TOLERANCE = 200  # another kind of thinking may come with other hidden instructions

UNRELATED = "counts unrelated to the prompt: they don't grow in step with it, however the cache is counted"
NO_CACHE = (
    "no cache activity reported: either this model has no cache, or a layer drops the cache counts, "
    "which can't be repaired"
)
READS_LOST = (
    "reads lost: the warm prompt came back smaller than the cold one, with no cache read to make it up"
)
NO_READ = "no cache read was seen, though writes were: the cache never hit, or a layer drops the reads"
NO_WRITES = (
    "reads appear but never writes: the upstream may have none (llama.cpp), or hide writes that it bills "
    "(some LiteLLM routes). If you know that it has none, add --no-cache-writes"
)
DOUBLED = "counts look doubled: all are even, and each short word costs two tokens or more"
ADAPTIVE_DIFFERS = "adaptive thinking does not show the same counting as thinking with a budget"


class Unmeasurable(Exception):
    """The samples support no shape. The message says why in plain words."""


def decide(
    upstream: str, case: Route, samples: Sequence[Sample], *, no_cache_writes: bool, now: str
) -> Shape:
    treatment = _find_treatment([sample for sample in samples if sample.probe != "adaptive"])
    if not _explains_adaptive(treatment, samples):
        raise Unmeasurable(ADAPTIVE_DIFFERS)
    extra_keys = {key for sample in samples for key in sample.usage} - KNOWN_KEYS
    for sample in samples:
        found = replay(
            sample.body, case.mode, lambda _, counts: apply_treatment(counts, treatment, "it")
        ).verdict
        if found.buckets != split(sample, treatment):
            raise Unmeasurable(
                f"replayed, the {sample.probe} probe comes out as {found.outcome} ({found.reason})"
            )
    if treatment.cache_creation == "unseen" and not no_cache_writes:
        raise Unmeasurable(NO_WRITES)

    headers = dict(samples[0].deployment)
    return Shape(
        upstream=upstream,
        **case._asdict(),
        **treatment._asdict(),
        extra_keys=sorted(extra_keys),
        headers=headers,
        absent_headers=[name for name in PINNED_HEADERS if name not in headers],
        measured_at=now,
        evidence=[
            Evidence(
                probe=sample.probe, prompt_tokens=split(sample, treatment).prompt_tokens, usage=sample.usage
            )
            for sample in samples
        ],
    )


def split(sample: Sample, treatment: Treatment) -> Buckets:
    return make_exclusive(read_counts(sample.usage), treatment)


def grows_with_prompt(samples: Sequence[Sample]) -> bool:
    by_size = sorted(samples, key=lambda sample: sample.prompt.sentences)
    return any(sample.summed > by_size[0].summed for sample in by_size if sample.probe == "medium")


def fit_treatments(samples: Sequence[Sample]) -> dict[Treatment, Fraction]:
    """Each treatment that explains the samples, with the tokens that it gives a sentence."""
    samples = [sample for sample in samples if sample.probe != "adaptive"]
    has_writes = any(sample.count(CREATION) for sample in samples)
    creations: list[Counting] = ["excluded", "folded"] if has_writes else ["unseen"]
    reads: list[Counting] = ["excluded", "folded"]
    treatments = [Treatment(creation, read) for creation in creations for read in reads]
    return {treatment: slope for treatment in treatments if (slope := _fit_line(treatment, samples))}


def _find_treatment(samples: Sequence[Sample]) -> Treatment:
    if not grows_with_prompt(samples):
        raise Unmeasurable(UNRELATED)
    fitting = fit_treatments(samples)
    if not any(sample.count(READ) for sample in samples):
        if fitting:
            raise Unmeasurable(NO_READ if any(sample.count(CREATION) for sample in samples) else NO_CACHE)
        raise Unmeasurable(READS_LOST if _shrinks_when_warm(samples) else UNRELATED)
    if not fitting:
        raise Unmeasurable(UNRELATED)
    if len(fitting) > 1:
        raise Unmeasurable(f"ambiguous: {' and '.join(f'({one})' for one in fitting)} fit equally well")
    [(treatment, slope)] = fitting.items()
    if _misses_exact_size(treatment, samples):
        raise Unmeasurable(UNRELATED)
    # Counts that are all doubled also lie on a line.
    all_even = not any(sample.count(key) % 2 for sample in samples for key in (INPUT, CREATION, READ))
    if all_even and slope > 1.8 * SENTENCE_WORDS:
        raise Unmeasurable(DOUBLED)
    return treatment


def _fit_line(treatment: Treatment, samples: Sequence[Sample]) -> Fraction | None:
    """The tokens in a sentence, if the treatment puts every sample on one line."""
    sizes: dict[Prompt, int] = {}
    for sample in samples:
        try:
            size = split(sample, treatment).prompt_tokens
        except Contradiction:
            return None
        if sizes.setdefault(sample.prompt, size) != size or not size:
            return None
    points = sorted((prompt.sentences, size) for prompt, size in sizes.items())
    (first_sentences, first_size), *others = points
    last_sentences, last_size = others[-1]
    slope = Fraction(last_size - first_size, last_sentences - first_sentences)
    misses = (abs(first_size + slope * (count - first_sentences) - size) for count, size in points)
    return slope if slope > 0 and max(misses) <= TOLERANCE else None


def _misses_exact_size(treatment: Treatment, samples: Sequence[Sample]) -> bool:
    """A real tokenizer gives a sentence a whole number of tokens, and then a small loss shows too."""
    sizes = {sample.prompt.sentences: split(sample, treatment).prompt_tokens for sample in samples}
    base = sizes[SHORT_SENTENCES]
    slope, remainder = divmod(sizes[MEDIUM_SENTENCES] - base, MEDIUM_SENTENCES - SHORT_SENTENCES)
    misses = (abs(base + slope * (count - SHORT_SENTENCES) - size) for count, size in sizes.items())
    return not remainder and max(misses) > TOLERANCE


def _shrinks_when_warm(samples: Sequence[Sample]) -> bool:
    cold = {sample.prompt: sample.summed for sample in samples if sample.probe == "cold"}
    return any(sample.summed < cold.get(sample.prompt, 0) / 2 for sample in samples if sample.probe == "warm")


def _explains_adaptive(treatment: Treatment, samples: Sequence[Sample]) -> bool:
    """One shape covers every kind of thinking, and a layer may route the kinds apart."""
    try:
        adaptive = [split(sample, treatment) for sample in samples if sample.probe == "adaptive"]
    except Contradiction:
        return False
    if not adaptive:
        return True
    sizes = [split(sample, treatment).prompt_tokens for sample in samples if sample.probe == "extended"]
    fits = all(any(abs(one.prompt_tokens - size) <= ADAPTIVE_TOLERANCE for size in sizes) for one in adaptive)
    # A smaller count could be folded and stay inside the tolerance.
    has_read = any(one.cache_read_input_tokens > ADAPTIVE_TOLERANCE for one in adaptive)
    has_write = any(one.cache_creation_input_tokens > ADAPTIVE_TOLERANCE for one in adaptive)
    return fits and has_read and (has_write or treatment.cache_creation == "unseen")
