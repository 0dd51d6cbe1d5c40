"""Turns a route's answers into one result for each deployment. No I/O."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

from ...shapes.model import ProbeEvidence, Route, Shape, Traits
from ...shapes.traits import find_common_traits
from ...usage.buckets import CREATION, KNOWN_KEYS, Treatment
from ...usage.litellm import PINNED_HEADERS
from ...usage.verdicts import Mode, apply_treatment
from .answers import FALLBACK, Cause, Sample, replay
from .fit import Declaration, Unmeasurable, fit, split
from .history import History
from .obstacles import Obstacle
from .plan import DeploymentPlan
from .prompts import SIZES, Deployment

# "failed" means that nothing was learnt; "refused" means that what was learnt supports no shape.
Status: TypeAlias = Literal["measured", "refused", "rejects_thinking", "failed"]


@dataclass(frozen=True)
class RouteResult:
    route: Route
    status: Status
    reason: str | None = None
    deployment: Deployment | None = None  # None if it holds for the whole route
    shape: Shape | None = None
    samples: Sequence[Sample] = ()
    obstacle: Obstacle | None = None
    remedy: str | None = None


def conclude(
    upstream: str, history: History, declared: Declaration, now: str, group: Sequence[Deployment] = ()
) -> list[RouteResult]:
    """Return a result for each deployment: its shape, or why it gets none.

    `group` holds the deployments that answered on any route of the model.
    """
    if not history.deployments:
        return [_explain_no_answer(history)]
    results = []
    for deployment in sorted({*group, *history.deployments}):
        samples = history.list_samples(deployment)
        result = RouteResult(history.route, "failed", None, deployment, None, samples)
        try:
            if gap := _find_gap(history, deployment, declared, group):
                results.append(replace(result, reason=gap[0], obstacle=gap[1]))
                continue
            treatment = _fit_deployment(history, deployment, declared)
            shape = _build_shape(upstream, history.route, samples, treatment, now)
            results.append(replace(result, status="measured", shape=shape))
        except Unmeasurable as error:
            results.append(replace(result, status="refused", reason=str(error), obstacle=error.obstacle))
    return results


def _explain_no_answer(history: History) -> RouteResult:
    """Return the result for a route on which no deployment gave a usable answer."""
    last = history.failures[-1] if history.failures else None
    reason, obstacle = (last.reason, last.obstacle) if last else ("no probe was sent", None)
    if history.answers and isinstance(history.answers[-1], Sample):  # the control, which has no thinking
        return RouteResult(history.route, "rejects_thinking", f"the model rejects thinking; {reason}")
    return RouteResult(history.route, "failed", reason, obstacle=obstacle)


def _find_gap(
    history: History, deployment: Deployment, declared: Declaration, group: Sequence[Deployment]
) -> tuple[str, Obstacle | None] | None:
    """Return why this deployment's answers are too few to judge, or None if they are enough."""
    if history.is_fallback(deployment):
        return FALLBACK, None
    if not history.choose_size(deployment):
        return Obstacle.SHORT_CONTEXT.sentence, Obstacle.SHORT_CONTEXT
    if not DeploymentPlan(history, deployment, declared, group).choose():
        return None
    failures = [one for one in history.failures if one.probe.target in (deployment, None)]
    if not failures:
        return "this deployment answered too seldom", None
    if failures[-1].cause is Cause.TOO_LONG:
        return f"{Obstacle.SHORT_CONTEXT.sentence}; {failures[-1].reason}", Obstacle.SHORT_CONTEXT
    return failures[-1].reason, failures[-1].obstacle


def _fit_deployment(history: History, deployment: Deployment, declared: Declaration) -> Treatment:
    """Return the deployment's treatment, checked with the code that serves. Else raise Unmeasurable."""
    if deployment in history.unusable:
        raise Unmeasurable(history.unusable[deployment])
    samples = history.list_samples(deployment)
    size = history.choose_size(deployment)
    try:
        treatment = fit(samples, history.list_chat_answers(deployment), declared)
    except Unmeasurable as error:
        saw_no_read = error.obstacle in (Obstacle.NO_CACHE, Obstacle.NO_READ)
        if error.obstacle and saw_no_read and size and size != SIZES[0]:
            detail = f" (its context cut the probes to {size.prefix:,} tokens)"
            raise Unmeasurable(error.obstacle, detail) from None
        raise
    for sample in samples:
        _check_served(sample, history.route.mode, treatment)
    return treatment


def _check_served(sample: Sample, mode: Mode, treatment: Treatment) -> None:
    """Raise Unmeasurable unless serving this response under the treatment gives the expected counts."""
    found = replay(sample.body, mode, lambda _, counts: apply_treatment(counts, treatment, "it")).verdict
    if found.buckets != split(sample, treatment):
        name = sample.probe.name
        raise Unmeasurable(f"replayed, the {name} probe comes out as {found.outcome} ({found.reason})")


def _build_shape(
    upstream: str, route: Route, samples: Sequence[Sample], treatment: Treatment, now: str
) -> Shape:
    """Return the shape of one deployment: this treatment, with pins, traits and evidence from the samples."""
    headers = dict(samples[0].deployment)
    return Shape(
        upstream=upstream,
        **route._asdict(),
        **treatment._asdict(),
        extra_keys=sorted({key for sample in samples for key in sample.usage} - KNOWN_KEYS),
        headers=headers,
        absent_headers=[name for name in PINNED_HEADERS if name not in headers],
        traits=_find_traits(samples),
        measured_at=now,
        evidence=[
            ProbeEvidence(
                probe=sample.probe.name,
                prompt_tokens=split(sample, treatment).prompt_tokens,
                usage=sample.usage,
                prompt_bytes=sample.requested.prompt_bytes,
                cacheable_bytes=sample.requested.cacheable_bytes,
            )
            for sample in samples
        ],
    )


def _find_traits(samples: Sequence[Sample]) -> Traits:
    """Return what all the samples' responses have in common, as far as real traffic must have it too."""
    traits = find_common_traits([sample.reported for sample in samples])
    if not all(sample.count(CREATION) for sample in samples):
        return traits
    # Every probe wrote something, so nothing shows that the key is also sent when its count is zero.
    lists = traits.model_dump(include={"usage_keys", "start_keys"}, exclude_unset=True)
    return traits.model_copy(
        update={name: [key for key in keys if key != CREATION] for name, keys in lists.items()}
    )
