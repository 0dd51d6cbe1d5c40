"""Gets one deployment to fill its cache with a prefix, and to read one. No I/O.

A balancer picks who answers. So a whole group is sent one prefix, which serves whoever gets it:
a deployment that is new to it shows a write, and one that has seen it shows a read.
"""

from dataclasses import replace

from .answers import Sample
from .fit import reads_prefix, writes_prefix
from .history import History
from .prompts import Deployment, Name, Probe

CACHE_WAIT_SECONDS = 7  # waited as 1, 2 and 4, for a cache that fills late


class PrefixTest:
    """Chooses the probes that make one deployment write a prefix to its cache, and then read it."""

    def __init__(self, history: History, deployment: Deployment, new: Probe, repeat_name: Name) -> None:
        """Find the test's answers so far. `new` is a probe of the wanted size that was never sent."""
        self._history = history
        self._new = new
        self._repeat_name = repeat_name
        samples = history.list_samples(deployment)
        self._first = next(
            (one for one in history.answers if isinstance(one, Sample) and self._is_new(one)), None
        )
        # A repeat that shows no write may hide a read, so it does not pass for a first request.
        fills = (one for one in samples if self._is_new(one) or (self._is_alike(one) and writes_prefix(one)))
        self.fill = next(fills, None)
        nonce = self._first and self._first.probe.prompt.prefix_nonce
        self.sent = [one for one in samples if one.probe.prompt.prefix_nonce == nonce]

    def choose_fill(self) -> Probe | None:
        """Return a probe that makes the deployment write the prefix, or None if it has had one."""
        if self.fill:
            return None
        # If the group shares a cache, its prefix is only ever written once.
        return self.repeat() if self._first and writes_prefix(self._first) and not self.sent else self._new

    def choose_read(self, *, is_expected: bool = True) -> Probe | None:
        """Return a repeat that should read the prefix, or None once it was read or the wait is over.

        Call this after the fill. A read that is not expected is not waited for.
        """
        assert self.fill
        sent = list(filter(self._is_alike, self.sent))
        # A prompt that shrank without a read also shows that the cache has filled.
        if any(reads_prefix(one) or one.summed < self.fill.summed / 2 for one in sent):
            return None
        if len(sent) < 2:
            return self.repeat()
        since_first, since_last = map(self._history.sum_waits_since, (sent[0], sent[-1]))
        waited = since_first - since_last
        if waited >= CACHE_WAIT_SECONDS or not is_expected:
            return None
        return replace(self.repeat(), wait_seconds=max(waited + 1 - since_last, 0))

    def repeat(self) -> Probe:
        """Return a probe with the first one's prefix and a new question."""
        assert self._first
        prompt = self._first.probe.prompt.repeat()
        return replace(self._new, name=self._repeat_name, prompt=prompt, is_repeat=True)

    def _is_alike(self, sample: Sample) -> bool:
        """Return whether the sample's probe was cacheable, with this test's size and options."""
        probe = sample.probe
        new = self._new
        return probe.prompt.is_cacheable and (probe.options, probe.tokens) == (new.options, new.tokens)

    def _is_new(self, sample: Sample) -> bool:
        """Return whether the sample's probe is of this test's kind, and was the first with its prefix."""
        return self._is_alike(sample) and not sample.probe.is_repeat
