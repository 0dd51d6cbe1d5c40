"""Runs a model's cases, and gives one finding for each case and deployment."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Literal, TypeAlias

from ..usage.shapes import Case, Shape
from .experiment import Experiment
from .samples import Deployment, Sample, are_siblings
from .upstream import ProbeFailed, Rejected, UnusableAnswer, Upstream
from .verdict import Unmeasurable, decide

# "failed" means that nothing was learnt; "refused" means that what was learnt supports no shape.
Status: TypeAlias = Literal["measured", "refused", "rejects_thinking", "failed"]


@dataclass(frozen=True)
class Finding:
    case: Case
    status: Status
    reason: str | None = None
    deployment: Deployment | None = None  # None if it holds for the whole case
    shape: Shape | None = None
    samples: Sequence[Sample] = field(default=())


def list_cases(model: str) -> list[Case]:
    return [Case(model, mode, thinking) for thinking in (False, True) for mode in ("json", "stream")]


def get_deployment(shape: Shape) -> Deployment:
    return tuple(sorted(shape.headers.items()))


def measure_model(
    upstream: Upstream, cases: Sequence[Case], on_file: Sequence[Shape] = (), *, no_cache_writes: bool = False
) -> Iterator[Finding]:
    """`cases` are one model's, those without thinking first. `on_file` are its shapes so far."""
    experiments: dict[Case, Experiment] = {}
    stopped: dict[Case, Finding] = {}
    for case in cases:
        experiments[case] = Experiment(upstream, case)
        # A 400 is about thinking only if the model has answered without it.
        has_answered = any(experiment.samples for experiment in experiments.values())
        if finding := _run(experiments[case], case, (), has_answered):
            stopped[case] = finding

    # By now more of a balanced group has shown itself than any one case saw.
    seen = dict.fromkeys(
        deployment for experiment in experiments.values() for deployment in experiment.samples
    )
    remembered = [
        one for one in map(get_deployment, on_file) if any(are_siblings(one, other) for other in seen)
    ]
    for case, experiment in experiments.items():
        if finding := stopped.get(case) or _run(experiment, case, [*seen, *remembered], False):
            yield finding
            continue
        for deployment, samples in sorted(experiment.samples.items()):
            if not experiment.is_finished(deployment):
                yield Finding(
                    case, "failed", "this deployment answered too seldom", deployment, None, samples
                )
                continue
            was_vouched_for = any(
                shape.cache_creation == "unseen" and get_deployment(shape) == deployment
                for shape in on_file
                if shape.case == case
            )
            yield _conclude(upstream.url, case, samples, no_cache_writes or was_vouched_for)


def _run(
    experiment: Experiment, case: Case, expected: Sequence[Deployment], has_answered: bool
) -> Finding | None:
    """Returns a finding only if the case can't go on."""
    try:
        experiment.run(expected)
    except UnusableAnswer as error:
        return Finding(case, "refused", str(error))
    except ProbeFailed as error:
        if isinstance(error, Rejected) and case.thinking and has_answered and not experiment.samples:
            return Finding(case, "rejects_thinking", f"the model rejects thinking; {error}")
        return Finding(case, "failed", str(error))
    return None


def _conclude(url: str, case: Case, samples: Sequence[Sample], no_cache_writes: bool) -> Finding:
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    try:
        shape = decide(url, case, samples, no_cache_writes=no_cache_writes, now=now)
    except Unmeasurable as error:
        return Finding(case, "refused", str(error), samples[0].deployment, None, samples)
    return Finding(case, "measured", None, samples[0].deployment, shape, samples)
