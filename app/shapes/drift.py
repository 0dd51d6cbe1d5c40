"""Notices an upstream that starts folding a bucket and shows no other sign of it.

Fresh input below a bucket proves that the bucket is not folded, and agents give such a proof with nearly
every request. Once the bucket is folded, the same traffic has input just above it.
"""

from collections import deque

REMEMBERED = 20
FEWEST_PROOFS = 3
SUSPICIOUS_RUN = 5
FOLDED_RATIO = 1.25


class DriftWatch:
    """Watches one cache bucket that a shape excludes from `input_tokens`, for signs that it is now folded."""

    def __init__(self) -> None:
        self.is_suspected = False
        self._were_proofs: deque[bool] = deque(maxlen=REMEMBERED)  # the responses before the run
        self._run = 0  # the latest responses in a row that look folded

    def observe(self, fresh: int, bucket: int) -> None:
        """Take one response's fresh input and bucket count, and update `is_suspected`.

        Suspicion starts with a run of responses that look folded, after traffic that mostly proved the
        opposite. One proof ends it.
        """
        is_proof = fresh < bucket
        if not bucket or (self.is_suspected and not is_proof):
            return
        if is_proof or fresh > FOLDED_RATIO * bucket:
            if self._run and not self.is_suspected:
                self._were_proofs.extend([False] * min(self._run, REMEMBERED))
            self._were_proofs.append(is_proof)
            self._run = 0
            self.is_suspected = False
            return
        self._run += 1
        proofs = sum(self._were_proofs)
        were_the_norm = proofs >= FEWEST_PROOFS and proofs > len(self._were_proofs) / 2
        self.is_suspected = were_the_norm and self._run >= SUSPICIOUS_RUN
