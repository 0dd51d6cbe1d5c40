"""The answers to one route's probes so far, sorted by the deployment that gave them. No I/O."""

import math
from collections.abc import Iterator, Sequence
from itertools import takewhile

from ...shapes.model import Route
from .answers import Cause, ChatAnswer, ProbeAnswer, ProbeFailure, Sample, Unusable, get_deployment_id
from .prompts import MEDIUM_SENTENCES, SHORT_SENTENCES, SIZES, Deployment, Name, Options, Size

TRIES_PER_DEPLOYMENT = 8
PRICE_TRIES = 2  # if none is answered, the key or the model may be for Messages alone
TRUNCATED_BELOW = 0.99  # of the size that the two short probes predict


class History:
    def __init__(self, route: Route, answers: Sequence[ProbeAnswer] = ()) -> None:
        """Sort the answers into failures, each deployment's samples, and the unusable deployments."""
        self.route = route
        self.answers = tuple(answers)
        # A route can be measured without its price.
        self.failures = [
            one for one in answers if isinstance(one, ProbeFailure) and one.probe.name != "price"
        ]
        self.options: Options | None = None  # the first that the upstream took
        self.unusable: dict[Deployment, str] = {}
        self._samples: dict[Deployment, list[Sample]] = {}
        for one in answers:
            if isinstance(one, Sample | Unusable) and one.probe.name != "control":
                self.options = self.options or one.probe.options
                samples = self._samples.setdefault(one.deployment, [])
                if isinstance(one, Sample):
                    samples.append(one)
                else:
                    self.unusable[one.deployment] = one.reason

    @property
    def deployments(self) -> list[Deployment]:
        return list(self._samples)

    def add(self, answer: ProbeAnswer) -> "History":
        """Return a new history that has this answer too."""
        return History(self.route, (*self.answers, answer))

    def list_samples(self, deployment: Deployment) -> list[Sample]:
        """Return the deployment's samples, without those whose prompt the upstream may have cut short."""
        samples = self._samples.get(deployment, [])
        limit = _find_truncated_size(samples)
        return [sample for sample in samples if sample.probe.tokens < limit]

    def choose_size(self, deployment: Deployment) -> Size | None:
        """Return the largest probe size that may still fit the model's context, or None if none does."""
        refused = [one.probe.tokens for one in self.failures if is_overflow(one)]
        limit = min([*refused, _find_truncated_size(self._samples.get(deployment, []))])
        return next((size for size in SIZES if sum(size) < limit), None)

    def list_chat_answers(self, deployment: Deployment) -> list[ChatAnswer]:
        """Return the Chat Completions answers that came from this deployment, or that name none."""
        deployment_id = get_deployment_id(deployment)
        return [
            one
            for one in self.answers
            if isinstance(one, ChatAnswer) and one.deployment_id in (deployment_id, None)
        ]

    def is_fallback(self, deployment: Deployment) -> bool:
        """Return whether Chat Completions showed that this deployment answers as a fallback for the model."""
        return any(one.is_fallback for one in self.list_chat_answers(deployment))

    def lacks_price(self, deployment: Deployment) -> bool:
        """Return whether to send a `price` probe: the deployment has answered none, and tries are left.

        Only LiteLLM states a cost, and its older releases do so only on Chat Completions.
        """
        asked = [one for one in self.answers if one.probe.name == "price"]
        priced = {one.deployment_id for one in asked if isinstance(one, ChatAnswer)}
        deployment_id = get_deployment_id(deployment)
        is_wanted = deployment_id is not None and deployment_id not in priced
        return is_wanted and len(asked) < max(TRIES_PER_DEPLOYMENT * len(priced), PRICE_TRIES)

    def sum_waits_since(self, earlier: ProbeAnswer) -> float:
        """Return the seconds that were waited before the probes that came after this answer."""
        return sum(one.probe.wait_seconds for one in self._list_since(earlier))

    def has_answered_since(self, deployment: Deployment, earlier: ProbeAnswer) -> bool:
        """Return whether the deployment has given a sample after this answer."""
        return any(
            isinstance(one, Sample) and one.deployment == deployment for one in self._list_since(earlier)
        )

    def _list_since(self, earlier: ProbeAnswer) -> Iterator[ProbeAnswer]:
        """Yield the answers that came after this one, newest first."""
        return takewhile(lambda one: one is not earlier, reversed(self.answers))


def select(samples: Sequence[Sample], *names: Name) -> list[Sample]:
    """Return the samples of the probes with these names."""
    return [sample for sample in samples if sample.probe.name in names]


def is_overflow(failure: ProbeFailure) -> bool:
    """Return whether the probe was too long for the context, and is of a kind that can be made shorter."""
    return failure.cause is Cause.TOO_LONG and failure.probe.tokens >= SIZES[-1].prefix


def _find_truncated_size(samples: Sequence[Sample]) -> float:
    """Return the tokens of the smallest probe that the upstream cut short, or infinity.

    Ollama silently cuts a prompt to its context, and reports the size of what is left.
    """
    shorts = select(samples, "short")
    mediums = select(samples, "medium")
    if not shorts or not mediums or any(sample.cached for sample in samples):
        return math.inf
    base = shorts[0].summed
    medium = mediums[0].summed
    slope = (medium - base) / (MEDIUM_SENTENCES - SHORT_SENTENCES)
    # A count below that of the prompt's own start shows cached tokens that are lost, and no cut.
    # A count equal to the medium probe's shows that the context has cut that probe too.
    floors = {one.probe.prompt.prefix_nonce: one.summed for one in select(samples, "small", "cold")}
    cut = [math.inf]
    for sample in select(samples, "small", "cold", "extended"):
        prompt = sample.probe.prompt
        floor = max(medium, floors.get(prompt.prefix_nonce, 0))
        if floor <= sample.summed < TRUNCATED_BELOW * (base + slope * (prompt.sentences - SHORT_SENTENCES)):
            cut.append(sample.probe.tokens)
    return min(cut)
