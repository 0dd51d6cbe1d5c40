"""Chooses and sends one case's probes.

A balancer picks who answers, so a probe is repeated until the deployment that needs it gets it.
Every answer is filed under the deployment that gave it.
"""

from collections import Counter
from collections.abc import Iterable
from math import ceil

from ..usage.buckets import CREATION, INPUT, READ, format_inputs
from ..usage.shapes import Case
from . import prompts
from .prompts import Prompt
from .samples import Deployment, Probe, Sample
from .upstream import Rejected, Upstream
from .verdict import grows_with_prompt

REQUEST_LIMIT = 150  # for each case, whatever the upstream does
TRIES_PER_DEPLOYMENT = 8
CACHE_FILL_SECONDS = (1, 2, 4)


class Experiment:
    def __init__(self, upstream: Upstream, case: Case) -> None:
        self.samples: dict[Deployment, list[Sample]] = {}
        self._upstream = upstream
        self._case = case
        self._options = prompts.list_options(case)
        self._tries_adaptive = case.thinking
        self._requests = 0
        self._misses: Counter[Deployment] = Counter()

    def run(self, expected: Iterable[Deployment] = ()) -> None:
        """Probe every deployment that answers, and look for the `expected` ones."""
        if not self.samples:
            self._send_first()
        expected = list(expected)
        while self._requests < REQUEST_LIMIT:
            known = dict.fromkeys([*self.samples, *expected])
            patience = TRIES_PER_DEPLOYMENT * len(known)
            waiting = (one for one in known if self._misses[one] < patience and not self.is_finished(one))
            if (deployment := next(waiting, None)) is None:
                return
            self._advance(deployment)

    def is_finished(self, deployment: Deployment) -> bool:
        return self._choose_probe(deployment) is None

    def _send_first(self) -> None:
        while True:
            try:
                self._send("short", Prompt(prompts.SHORT_SENTENCES))
                return
            except Rejected:
                if len(self._options) == 1:
                    raise
                del self._options[0]
                self._tries_adaptive = False

    def _advance(self, deployment: Deployment) -> None:
        probe = self._choose_probe(deployment)
        assert probe
        if (
            probe == "warm"
            and (tries := len(self._find(deployment, "warm")))
            and not self._misses[deployment]
        ):
            self._upstream.wait(CACHE_FILL_SECONDS[tries - 1], "no cache read yet")
        try:
            sample = self._send(probe, self._build_prompt(deployment, probe))
        except Rejected:
            if probe != "adaptive":
                raise
            self._tries_adaptive = False
            return
        self._misses[deployment] += 1
        self._misses[sample.deployment] = 0

    def _send(self, probe: Probe, prompt: Prompt) -> Sample:
        self._requests += 1
        sample = self._upstream.send(
            self._case, probe, prompt, self._options[-1 if probe == "adaptive" else 0]
        )
        self.samples.setdefault(sample.deployment, []).append(sample)
        self._upstream.tell(f"{self._case}: {probe} {format_inputs(sample.usage)}")
        return sample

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
        if self._tries_adaptive and not self._find(deployment, "adaptive"):
            return "adaptive"
        return None

    def _find(self, deployment: Deployment, probe: Probe) -> list[Sample]:
        """A probe that repeats a prefix counts only for the deployment that was sent it cold."""
        samples = self.samples.get(deployment, [])
        found = [sample for sample in samples if sample.probe == probe]
        if probe in ("short", "medium", "cold"):
            return found
        nonce = self._find(deployment, "cold")[0].prompt.prefix_nonce
        return [sample for sample in found if sample.prompt.prefix_nonce == nonce]

    def _build_prompt(self, deployment: Deployment, probe: Probe) -> Prompt:
        if probe in ("short", "medium"):
            return Prompt(prompts.SHORT_SENTENCES if probe == "short" else prompts.MEDIUM_SENTENCES)
        sentence_tokens = self._estimate_sentence_tokens(deployment)
        if probe == "cold":
            return Prompt(ceil(prompts.PREFIX_TOKENS / sentence_tokens), is_cacheable=True)
        cold = self._find(deployment, "cold")[0].prompt
        return cold if probe == "warm" else cold.extend(ceil(prompts.EXTENSION_TOKENS / sentence_tokens))

    def _estimate_sentence_tokens(self, deployment: Deployment) -> float:
        """Only to size the long probes. Under any treatment, it errs towards a longer prefix."""
        short, medium = (
            max(sample.count(INPUT), sample.count(CREATION) + sample.count(READ))
            for sample in (self._find(deployment, "short")[0], self._find(deployment, "medium")[0])
        )
        estimate = (medium - short) / (prompts.MEDIUM_SENTENCES - prompts.SHORT_SENTENCES)
        return min(max(estimate, prompts.SENTENCE_WORDS / 2), prompts.SENTENCE_WORDS * 8)
