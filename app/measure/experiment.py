"""Chooses and sends one case's probes.

A balancer picks who answers, so a probe is repeated until the deployment that needs it gets it.
Every answer is filed under the deployment that gave it.
"""

from collections import Counter
from collections.abc import Sequence
from math import ceil

from ..shapes.model import Route
from ..usage.buckets import CREATION, INPUT, READ, format_inputs
from . import prompts
from .prompts import Prompt
from .samples import Deployment, Probe, Sample
from .upstream import ProbeFailed, Rejected, UnusableAnswer, Upstream
from .verdict import ADAPTIVE_TOLERANCE, fit_treatments, grows_with_prompt

REQUEST_LIMIT = 150  # for each case, whatever the upstream does
TRIES_PER_DEPLOYMENT = 8
CACHE_FILL_SECONDS = (1, 2, 4)


class Experiment:
    def __init__(self, upstream: Upstream, case: Route) -> None:
        self.samples: dict[Deployment, list[Sample]] = {}  # has a key for each deployment that answered
        self.unusable: dict[Deployment, str] = {}
        self.last_failure: ProbeFailed | None = None
        self._upstream = upstream
        self._case = case
        self._options = prompts.list_options(case)
        self._option = 0
        self._requests = 0
        self._misses: Counter[Deployment] = Counter()
        self._adaptive_refusals: Counter[Deployment] = Counter()
        self._without_adaptive: set[Deployment] = set()

    def run(self, expected: Sequence[Deployment] = ()) -> None:
        """Probe every deployment that answers, and look for the `expected` ones."""
        if not self.samples:
            self._find_accepted_options(tries=2 * len(expected) if len(expected) > 1 else 1)
        while self.samples and self._requests < REQUEST_LIMIT:
            known = dict.fromkeys([*self.samples, *expected])
            # An error doesn't say who sent it, so in a group it is one more miss.
            patience = TRIES_PER_DEPLOYMENT * len(known) if len(known) > 1 else 1
            waiting = (one for one in known if self._misses[one] < patience and not self.is_finished(one))
            if (deployment := next(waiting, None)) is None:
                return
            self._advance(deployment, patience)

    def is_finished(self, deployment: Deployment) -> bool:
        return deployment in self.unusable or self._choose_probe(deployment) is None

    def _find_accepted_options(self, tries: int) -> None:
        for option in range(len(self._options)):
            self._option = option
            for _ in range(tries):
                failure = self._send("short", Prompt(prompts.SHORT_SENTENCES))
                if not failure:
                    return
            if not isinstance(failure, Rejected):
                return

    def _advance(self, deployment: Deployment, patience: int) -> None:
        probe = self._choose_probe(deployment)
        assert probe
        repeats = len(self._find(deployment, probe))
        if repeats and probe != "tiebreak" and not self._misses[deployment]:
            self._upstream.wait(CACHE_FILL_SECONDS[repeats - 1], "no cache read yet")
        self._misses[deployment] += 1
        failure = self._send(probe, self._build_prompt(deployment, probe))
        if probe == "adaptive" and isinstance(failure, Rejected):
            self._adaptive_refusals[deployment] += 1
            if self._adaptive_refusals[deployment] >= min(patience, TRIES_PER_DEPLOYMENT):
                self._without_adaptive.add(deployment)

    def _send(self, probe: Probe, prompt: Prompt) -> ProbeFailed | None:
        self._requests += 1
        options = self._options[-1 if probe == "adaptive" else self._option]
        try:
            sample = self._upstream.send(self._case, probe, prompt, options)
        except ProbeFailed as failure:
            self.last_failure = failure
            self._upstream.tell(f"{self._case}: {probe}: {failure}")
            return failure
        except UnusableAnswer as answer:
            self.samples.setdefault(answer.deployment, [])
            self.unusable[answer.deployment] = str(answer)
            return None
        self.samples.setdefault(sample.deployment, []).append(sample)
        self._misses[sample.deployment] = 0
        self._upstream.tell(f"{self._case}: {probe} {format_inputs(sample.usage)}")
        return None

    def _choose_probe(self, deployment: Deployment) -> Probe | None:
        if not self._find(deployment, "short"):
            return "short"
        if not self._find(deployment, "medium"):
            return "medium"
        if not grows_with_prompt(self.samples[deployment]):
            return None  # the long probes would be money wasted
        if not (cold := self._find(deployment, "cold")):
            return "cold"
        warm = self._find(deployment, "warm")
        # A read, or a prompt that shrank without one, shows that the cache has filled.
        has_filled = any(
            sample.count(READ) > cold[0].count(READ) or sample.summed < cold[0].summed for sample in warm
        )
        if not has_filled and len(warm) <= len(CACHE_FILL_SECONDS):
            return "warm"
        if not self._find(deployment, "extended"):
            return "extended"
        # A cache that works in blocks and writes short prompts too can fit two treatments by chance.
        is_tied = has_filled and len(fit_treatments(self.samples[deployment])) > 1
        if is_tied and len(self._find(deployment, "tiebreak")) < len(prompts.TIEBREAK_SENTENCES):
            return "tiebreak"
        if not self._case.thinking or self._option or deployment in self._without_adaptive:
            return None
        # Adaptive requests may have a cache of their own, which takes a second probe to read.
        adaptive = self._find(deployment, "adaptive")
        has_read = any(sample.count(READ) > ADAPTIVE_TOLERANCE for sample in adaptive)
        repeats = len(CACHE_FILL_SECONDS) if has_filled else 0
        return "adaptive" if not has_read and len(adaptive) <= repeats else None

    def _find(self, deployment: Deployment, probe: Probe) -> list[Sample]:
        """A probe that repeats a prefix counts only for the deployment that was sent it cold."""
        samples = self.samples.get(deployment, [])
        found = [sample for sample in samples if sample.probe == probe]
        if probe in ("short", "medium", "cold", "tiebreak"):
            return found
        nonce = self._find(deployment, "cold")[0].prompt.prefix_nonce
        return [sample for sample in found if sample.prompt.prefix_nonce == nonce]

    def _build_prompt(self, deployment: Deployment, probe: Probe) -> Prompt:
        if probe in ("short", "medium"):
            return Prompt(prompts.SHORT_SENTENCES if probe == "short" else prompts.MEDIUM_SENTENCES)
        if probe == "tiebreak":
            return Prompt(prompts.TIEBREAK_SENTENCES[len(self._find(deployment, probe))])
        sentence_tokens = self._estimate_sentence_tokens(deployment)
        if probe == "cold":
            return Prompt(ceil(prompts.PREFIX_TOKENS / sentence_tokens), is_cacheable=True)
        if earlier := self._find(deployment, "cold" if probe == "warm" else probe):
            return earlier[0].prompt
        cold = self._find(deployment, "cold")[0].prompt
        return cold.extend(ceil(prompts.EXTENSION_TOKENS / sentence_tokens))

    def _estimate_sentence_tokens(self, deployment: Deployment) -> float:
        """Only to size the long probes. Under any treatment, it errs towards a longer prefix."""
        short, medium = (
            max(sample.count(INPUT), sample.count(CREATION) + sample.count(READ))
            for sample in (self._find(deployment, "short")[0], self._find(deployment, "medium")[0])
        )
        estimate = (medium - short) / (prompts.MEDIUM_SENTENCES - prompts.SHORT_SENTENCES)
        return min(max(estimate, prompts.SENTENCE_WORDS / 2), prompts.SENTENCE_WORDS * 8)
