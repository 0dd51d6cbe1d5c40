"""Measures models: it sends what the plan chooses until the plan is done.

It never blocks, and it may be cancelled at any point. It keeps no state between calls.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from ...shapes.model import Route, Shape
from .answers import are_siblings, get_deployment
from .check import Finding, advance_check
from .fit import Declaration
from .history import History
from .plan import choose_probe
from .prompts import Deployment, Probe
from .remedies import Product, find_remedy, may_have_remedy
from .results import RouteResult, conclude
from .sender import KeyRefused, ProbeSender, Stopped


@dataclass(frozen=True)
class Job:
    """The routes of one model to measure or check, and what is known of it beforehand."""

    routes: Sequence[Route]  # any of one model's
    on_file: Sequence[Shape] = ()  # that model's shapes so far, for this upstream
    declared: Declaration = Declaration()  # noqa: RUF009
    in_traffic: Sequence[Deployment] = ()  # deployments that have answered callers, and are looked for
    is_for_ledger: bool = False
    checks: Sequence[Shape] = ()  # if there are any, only these shapes get their cheap check

    @property
    def model(self) -> str:
        return self.routes[0].model


@dataclass(frozen=True)
class Measurement:
    """What came of one job."""

    model: str
    results: Sequence[RouteResult]
    stopped_by: Stopped | None = None  # if set, the routes that were not finished have failed
    findings: Sequence[tuple[Shape, Finding]] = ()  # of checks

    @property
    def has_failed(self) -> bool:
        """True if any route or deployment got no shape."""
        return any(not result.shape for result in self.results)

    @property
    def has_bad_key(self) -> bool:
        """True if the upstream answered 401. A 403 does not count, since it may be about one model only."""
        return isinstance(self.stopped_by, KeyRefused) and self.stopped_by.status == 401


def list_routes(model: str) -> list[Route]:
    """Return a model's four routes: JSON and stream, each with and without thinking."""
    return [Route(model, mode, thinking) for thinking in (False, True) for mode in ("json", "stream")]


async def run_job(sender: ProbeSender, job: Job) -> Measurement:
    """Send the job's probes, for its checks if it has any and else for its routes. Return what they show."""
    if job.checks:
        done = await _check_shapes(sender, job)
    else:
        done = await _measure_routes(sender, job)
    measured = sum(result.status == "measured" for result in done.results)
    summary = "stopped" if done.stopped_by else f"{measured} of {len(done.results)} measured"
    sender.progress.show_end(job.model, summary)
    return done


async def _check_shapes(sender: ProbeSender, job: Job) -> Measurement:
    """Run the cheap check of each shape, and stop at the first that fails or differs."""
    findings: list[tuple[Shape, Finding]] = []
    history = History(job.routes[0])
    for shape in job.checks:
        stopped_by = None
        try:
            step = advance_check(history, shape)
            while isinstance(step, Probe):
                history = history.add(await sender.send(shape.route, step))
                step = advance_check(history, shape)
            finding = step
        except Stopped as error:
            finding = Finding("failed", str(error))
            stopped_by = error
        if finding.status == "failed":
            return Measurement(
                job.model, [RouteResult(shape.route, "failed", finding.reason)], stopped_by, findings
            )
        findings.append((shape, finding))
        if finding.status == "differs":  # its withdrawal must not wait for the others
            break
    return Measurement(job.model, (), None, findings)


async def _measure_routes(sender: ProbeSender, job: Job) -> Measurement:
    """Probe each route until its plan is done, and return a result for each route and deployment."""
    histories = {route: History(route) for route in job.routes}
    likely = max(job.in_traffic, default=())

    def declare() -> Declaration:
        """Return what is taken as given about the model's cache, from the operator or the price list."""
        if not job.is_for_ledger:
            return job.declared.add_earlier(job.on_file)
        # What the price list says is not stored, since the model behind a name may change.
        return job.declared._replace(
            no_cache_writes=job.declared.no_cache_writes or sender.hooks.has_free_writes()
        )

    async def probe_routes(expected: Sequence[Deployment]) -> None:
        """Send each route's remaining probes, and look for the `expected` deployments too."""
        # One route at a time, since a small server keeps only its latest prompt in the cache.
        for route in histories:
            while probe := choose_probe(histories[route], declare(), expected, likely):
                histories[route] = histories[route].add(await sender.send(route, probe))

    def list_seen() -> list[Deployment]:
        """Return the deployments that have answered on any route so far."""
        return sorted({deployment for one in histories.values() for deployment in one.deployments})

    stopped_by = None
    try:
        await probe_routes(())
        # By now more of a balanced group has shown itself than any one route saw.
        seen = list_seen()
        heard_of = (*map(get_deployment, job.on_file), *job.in_traffic)
        known = {one for one in heard_of if any(are_siblings(one, it) for it in seen)}
        await probe_routes(sorted(known.union(seen)))
    except Stopped as error:
        stopped_by = error

    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    group = list_seen()
    results = [
        result for one in histories.values() for result in conclude(sender.url, one, declare(), now, group)
    ]
    if stopped_by:
        for place, result in enumerate(results):
            if result.status == "failed":
                results[place] = replace(result, reason=str(stopped_by), obstacle=None)
    return Measurement(job.model, await _add_remedies(sender, job, results, any(group)), stopped_by)


async def _add_remedies(
    sender: ProbeSender, job: Job, results: list[RouteResult], has_pins: bool
) -> list[RouteResult]:
    """Return the results with a remedy for each obstacle. This may ask the upstream what product it is."""
    if not any(may_have_remedy(result.obstacle) for result in results):
        return results
    product: Product | None = "LiteLLM" if has_pins else await sender.identify_product()
    return [
        replace(result, remedy=find_remedy(product, result.obstacle, job.model, job.is_for_ledger))
        for result in results
    ]
