"""Decides whether a request that got an error from the upstream may still have been billed."""

import re

from .charges import FREE, Caveat, Certainty, MeteredUsage
from .filters import Ending, LastStep, Reading, Step
from .verdicts import Verdict

# A proxy timed out or lost the response, so the model may have run. 529 is the vendor's own refusal.
LOST_ANSWER_STATUSES = frozenset({408, 499, 502, 504, *range(520, 529)})
MAY_HAVE_WORKED = MeteredUsage(Certainty.UNKNOWN, Caveat.MAY_HAVE_WORKED)
READ_BYTES = 16 * 1024

# A guardrail may have judged the model's answer, and Azure and xAI bill what their filters block.
_names_a_guardrail = re.compile(
    rb"(?i)guardrail|content.?(?:filter|policy|management)|ResponsibleAI|usage guidelines"
).search


class BadRequestFilter:
    """Reads the start of a 400 or 403 response. It is free unless its text blames a guardrail."""

    def __init__(self, verdict: Verdict) -> None:
        self._verdict = verdict
        self._start = b""

    def can_skip(self, chunk: bytes) -> bool:
        return len(self._start) >= READ_BYTES

    def feed(self, chunk: bytes) -> Step:
        self._start += chunk[: READ_BYTES - len(self._start)]
        return Step(chunk)

    def close(self, ending: Ending) -> LastStep:
        metered = MAY_HAVE_WORKED if _names_a_guardrail(self._start) else FREE
        return LastStep(b"", Reading(self._verdict, metered, ending is Ending.CLEAN))
