"""Runs a model's cases, and gives one finding for each case and deployment."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal, TypeAlias

from ..shapes.model import Route, Shape
from .experiment import Experiment
from .prompts import SHORT_SENTENCES, Prompt, list_options
from .samples import Deployment, Sample, are_siblings
from .upstream import ProbeFailed, Rejected, UnusableAnswer, Upstream
from .verdict import Unmeasurable, decide

# "failed" means that nothing was learnt; "refused" means that what was learnt supports no shape.
Status: TypeAlias = Literal["measured", "refused", "rejects_thinking", "failed"]


@dataclass(frozen=True)
class Finding:
    case: Route
    status: Status
    reason: str | None = None
    deployment: Deployment | None = None  # None if it holds for the whole case
    shape: Shape | None = None
    samples: Sequence[Sample] = ()


def list_cases(model: str) -> list[Route]:
    return [Route(model, mode, thinking) for thinking in (False, True) for mode in ("json", "stream")]


def get_deployment(shape: Shape) -> Deployment:
    return tuple(sorted(shape.headers.items()))


def measure_model(
    upstream: Upstream,
    cases: Sequence[Route],
    on_file: Sequence[Shape] = (),
    *,
    no_cache_writes: bool = False,
) -> list[Finding]:
    """`cases` are one model's, and `on_file` its shapes so far."""
    experiments = {case: Experiment(upstream, case) for case in cases}
    for experiment in experiments.values():
        experiment.run()

    # By now more of a balanced group has shown itself than any one case saw.
    seen = sorted({deployment for experiment in experiments.values() for deployment in experiment.samples})
    remembered = {
        one for one in map(get_deployment, on_file) if any(are_siblings(one, other) for other in seen)
    }
    group = sorted(remembered.union(seen))
    findings = []
    for case, experiment in experiments.items():
        if len(group) > 1:
            experiment.run(group)
        if not experiment.samples:
            findings.append(_explain_no_answer(upstream, case, experiment.last_failure))
            continue
        vouched_for = [
            get_deployment(one) for one in on_file if one.route == case and one.cache_creation == "unseen"
        ]
        for deployment in sorted({*seen, *experiment.samples}):
            accepts_no_writes = no_cache_writes or deployment in vouched_for
            findings.append(_conclude(upstream.url, case, experiment, deployment, accepts_no_writes))
    return findings


def _explain_no_answer(upstream: Upstream, case: Route, failure: ProbeFailed | None) -> Finding:
    if case.thinking and isinstance(failure, Rejected):
        # A spent budget is a 400 too. It is about thinking only if a request without it still works.
        plain = case._replace(thinking=False)
        with suppress(ProbeFailed, UnusableAnswer):
            upstream.send(plain, "short", Prompt(SHORT_SENTENCES), list_options(plain)[-1])
            return Finding(case, "rejects_thinking", f"the model rejects thinking; {failure}")
    return Finding(case, "failed", str(failure))


def _conclude(
    url: str, case: Route, experiment: Experiment, deployment: Deployment, no_cache_writes: bool
) -> Finding:
    samples = experiment.samples.get(deployment, [])
    if deployment in experiment.unusable:
        return Finding(case, "refused", experiment.unusable[deployment], deployment, None, samples)
    if not experiment.is_finished(deployment):
        reason = str(experiment.last_failure or "this deployment answered too seldom")
        return Finding(case, "failed", reason, deployment, None, samples)
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    try:
        shape = decide(url, case, samples, no_cache_writes=no_cache_writes, now=now)
    except Unmeasurable as error:
        return Finding(case, "refused", str(error), deployment, None, samples)
    return Finding(case, "measured", None, deployment, shape, samples)
