"""Measures models: it sends what the plan chooses until the plan is done.

It never blocks, and it may be cancelled at any point. It keeps no state between calls.
"""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from ..shapes.model import Route, Shape
from .answers import are_siblings, get_deployment
from .fit import Word
from .history import History
from .plan import choose_probe
from .probes import Deployment
from .remedies import Product, find_remedy, may_have_remedy
from .results import RouteResult, conclude
from .sender import Sender, Stopped


@dataclass(frozen=True)
class Job:
    routes: Sequence[Route]  # any of one model's
    on_file: Sequence[Shape] = ()  # that model's shapes so far, for this upstream
    word: Word = Word()  # noqa: RUF009
    in_traffic: Sequence[Deployment] = ()  # deployments that have answered callers, and are looked for

    @property
    def model(self) -> str:
        return self.routes[0].model


@dataclass(frozen=True)
class Measurement:
    model: str
    results: Sequence[RouteResult]
    stopped_by: Stopped | None = None  # if set, the routes that were not finished have failed


def list_routes(model: str) -> list[Route]:
    return [Route(model, mode, thinking) for thinking in (False, True) for mode in ("json", "stream")]


async def measure_models(
    sender: Sender, jobs: Sequence[Job], deliver: Callable[[Measurement], None], *, at_once: int
) -> None:
    """Each model is delivered as soon as it is done, so a cancellation loses only those under way."""
    slots = asyncio.Semaphore(at_once)

    async def measure(job: Job) -> None:
        async with slots:
            deliver(await measure_model(sender, job))

    async with asyncio.TaskGroup() as tasks:
        for job in jobs:
            tasks.create_task(measure(job))


async def measure_model(sender: Sender, job: Job) -> Measurement:
    word = job.word.add_earlier(job.on_file)
    histories = {route: History(route) for route in job.routes}

    async def probe_routes(expected: Sequence[Deployment]) -> None:
        # One route at a time, since a small server keeps only its latest prompt in the cache.
        for route in histories:
            while probe := choose_probe(histories[route], word, expected):
                histories[route] = histories[route].add(await sender.send(route, probe))

    def list_seen() -> list[Deployment]:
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

    now, group = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"), list_seen()
    results = [result for one in histories.values() for result in conclude(sender.url, one, word, now, group)]
    if stopped_by:
        results = [replace(one, reason=str(stopped_by)) if one.status == "failed" else one for one in results]
    return Measurement(job.model, await _add_remedies(sender, results, any(group)), stopped_by)


async def _add_remedies(sender: Sender, results: list[RouteResult], has_pins: bool) -> list[RouteResult]:
    if not any(may_have_remedy(result.reason or "") for result in results):
        return results
    product: Product | None = "LiteLLM" if has_pins else await sender.identify_product()
    return [replace(result, remedy=find_remedy(product, result.reason or "")) for result in results]
