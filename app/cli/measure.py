"""`usage-gateway measure`: plan, probe, write, report."""

import asyncio
import json
import signal
import sys
from collections.abc import Sequence

import httpx

from ..config.errors import SetupError
from ..config.measure import MeasureSettings
from ..measure.changes import GAINS_TRAITS, apply_results
from ..measure.driver import Job, Measurement, list_routes, measure_models
from ..measure.fit import Word
from ..measure.probes import estimate_cost
from ..measure.sender import Sender
from ..shapes.file import check_writable, load_shapes, save_shapes
from ..shapes.model import Route, Shape
from ..wire.transport import UpstreamTransport
from . import measure_missing
from .measure_output import Report, describe_plan
from .measure_progress import show_progress
from .terminal import say


def run(settings: MeasureSettings) -> int:
    if settings.missing:
        return measure_missing.run(settings)
    # Whatever can be refused is refused before any money is spent.
    jobs = _choose_jobs(settings, _load(settings))
    headers = settings.collect_headers()
    if not settings.check:
        check_writable(settings.file)

    routes = [route for job in jobs for route in job.routes]
    say(describe_plan(settings.upstream, routes), sys.stderr if settings.as_json else None)
    requests, tokens = estimate_cost(routes)
    summary = {"upstream": settings.upstream, "plan": {"requests": requests, "input_tokens": tokens}}
    if settings.dry_run:
        if settings.as_json:
            say(json.dumps(summary, indent=2))
        return 0

    done: dict[str, Measurement] = {}
    try:
        asyncio.run(_measure(settings, jobs, headers, done))
    except asyncio.CancelledError:
        raise KeyboardInterrupt from None
    finally:
        # Models that were finished are paid for, so they are saved even if the run was stopped.
        report = _save(settings, jobs, done)
        if settings.as_json:
            say(json.dumps(summary | report.build_json(), indent=2))
        elif report.results:
            say("\n" + report.format_text())

    for measurement in done.values():
        if measurement.stopped_by:
            raise SetupError(str(measurement.stopped_by))
    statuses = {result.status for result in report.results}
    if settings.check:
        return int(bool(report.changes) or "failed" in statuses or not all(job.on_file for job in jobs))
    return int("refused" in statuses or "failed" in statuses)


async def _measure(
    settings: MeasureSettings, jobs: Sequence[Job], headers: dict[str, str], done: dict[str, Measurement]
) -> None:
    # So that a timeout or a lost terminal also saves what was paid for.
    task = asyncio.current_task()
    for number in (signal.SIGTERM, signal.SIGHUP):
        if task and signal.getsignal(number) != signal.SIG_IGN:  # nohup
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)

    async with httpx.AsyncClient(transport=UpstreamTransport(settings.upstream), trust_env=False) as client:
        with show_progress(jobs) as progress:

            def deliver(measurement: Measurement) -> None:
                done[measurement.model] = measurement
                progress.show_end(measurement)

            sender = Sender(client, settings.upstream, headers, progress)
            await measure_models(sender, jobs, deliver, at_once=settings.parallel)


def _save(settings: MeasureSettings, jobs: Sequence[Job], done: dict[str, Measurement]) -> Report:
    finished = {model for model, measurement in done.items() if not measurement.stopped_by}
    results = [result for job in jobs if job.model in finished for result in done[job.model].results]
    # The file is read again, since it may have been edited meanwhile.
    update = apply_results(_load(settings), settings.upstream, results, prune=settings.prune)
    if not settings.check and any(change.kind != "unconfirmed" for change in update.changes):
        save_shapes(settings.file, update.shapes)
    # A shape with no traits is no difference in the upstream.
    outdated = [one for one in update.changes if settings.check and one.detail == GAINS_TRAITS]
    return Report(
        settings,
        jobs,
        results,
        changes=[change for change in update.changes if change not in outdated],
        idle=update.idle,
        without_traits=sorted({change.route.model for change in outdated}),
        unfinished=[job.model for job in jobs if job.model not in finished],
    )


def _load(settings: MeasureSettings) -> list[Shape]:
    return load_shapes(settings.file) if settings.check or settings.file.exists() else []


def _choose_jobs(settings: MeasureSettings, shapes: list[Shape]) -> list[Job]:
    by_model: dict[str, list[Shape]] = {}
    for shape in shapes:
        if shape.upstream == settings.upstream:
            by_model.setdefault(shape.model, []).append(shape)
    routes: dict[str, list[Route]] = {model: list_routes(model) for model in settings.model}
    if not settings.model:
        for model, own in sorted(by_model.items()):
            routes[model] = [route for route in list_routes(model) if any(one.route == route for one in own)]
    if not routes:
        others = ", ".join(sorted({shape.upstream for shape in shapes})) or "nothing"
        raise SetupError(f"{settings.file} holds nothing to check for {settings.upstream} (it has: {others})")
    word = Word(settings.no_cache_writes, settings.no_cache)
    return [Job(own, by_model.get(model, []), word) for model, own in routes.items()]
