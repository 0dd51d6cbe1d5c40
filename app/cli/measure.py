"""`usage-gateway measure`: plan, probe, write, report."""

import asyncio
import json
import signal
import sys
from collections.abc import Sequence
from contextlib import closing

from ..config.errors import SetupError
from ..config.measure import MeasureSettings
from ..ledger.opening import open_in_memory
from ..ledger.spending import Amount
from ..ledger.thread import LedgerThread
from ..measuring.budget import Claim, read_limit
from ..measuring.changes import apply_results
from ..measuring.costs import estimate_measuring, find_model_rates
from ..measuring.file_store import FileStore
from ..measuring.measurer import open_measurer
from ..measuring.probes.driver import Job, list_routes
from ..measuring.probes.fit import Declaration
from ..measuring.probes.prompts import estimate_cost
from ..measuring.probes.sender import NotAllowed
from ..shapes.file import check_writable, load_shapes, save_shapes
from ..shapes.model import Route, Shape
from . import measure_missing
from .measure_output import MeasureOutput, describe_plan
from .measure_progress import show_progress
from .terminal import say


def run(settings: MeasureSettings) -> int:
    """Measure the models, update or check the shapes file, print the results, and return the exit status."""
    if settings.missing:
        return measure_missing.run(settings)
    # Whatever can be refused is refused before any money is spent.
    jobs = _choose_jobs(settings, _load(settings))
    headers = settings.collect_headers()
    if not settings.check:
        check_writable(settings.file)

    routes = [route for job in jobs for route in job.routes]
    claims = [_make_claim(settings.upstream, job) for job in jobs]
    total = sum((claim.amount for claim in claims), Amount())
    out = sys.stderr if settings.as_json else None
    say(describe_plan(settings, routes, total), out)
    requests, tokens = estimate_cost(routes)
    plan = {"requests": requests, "input_tokens": tokens, "dollars": total.microdollars / 10**6}
    summary = {"upstream": settings.upstream, "plan": plan}
    if settings.dry_run:
        if settings.as_json:
            say(json.dumps(summary, indent=2))
        return 0

    stores = [FileStore(job) for job in jobs]
    try:
        asyncio.run(_measure(settings, headers, claims, stores))
    except asyncio.CancelledError:
        raise KeyboardInterrupt from None
    finally:
        # Models that were finished are paid for, so they are saved even if the run was stopped.
        report = _save(settings, stores)
        if settings.as_json:
            say(json.dumps(summary | report.build_json(), indent=2))
        elif report.results:
            say("\n" + report.format_text())

    for store in stores:
        stop = store.measurement and store.measurement.stopped_by
        if stop and not isinstance(stop, NotAllowed):
            raise SetupError(str(stop))
    if report.unfinished:
        over = ", ".join(map(repr, report.unfinished))
        why = f"--measure-dollars or --measure-budget has no room for {over}"
        say(f"usage-gateway: {why}; raise the limit, and run this again", sys.stderr)
        return 1
    statuses = {result.status for result in report.results}
    if settings.check:
        return int(bool(report.changes) or "failed" in statuses or not all(job.on_file for job in jobs))
    return int("refused" in statuses or "failed" in statuses)


def _make_claim(upstream: str, job: Job) -> Claim:
    """Return what measuring this job is expected to cost."""
    rates = find_model_rates(upstream, job.model)
    return Claim(job.model, rates, estimate_measuring(job.routes, rates))


async def _measure(
    settings: MeasureSettings, headers: dict[str, str], claims: Sequence[Claim], stores: Sequence[FileStore]
) -> None:
    """Measure every job, and leave each result in its store. SIGTERM and SIGHUP cancel the run."""
    # So that a timeout or a lost terminal also saves what was paid for.
    task = asyncio.current_task()
    for number in (signal.SIGTERM, signal.SIGHUP):
        if task and signal.getsignal(number) != signal.SIG_IGN:  # nohup
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)

    # This command needs no ledger, so its budget is that of one run.
    with (
        closing(LedgerThread(open_in_memory)) as ledger,
        show_progress([one.job for one in stores]) as progress,
    ):
        async with open_measurer(
            settings.upstream, headers, ledger, read_limit(settings), progress
        ) as measurer:
            await measurer.measure_all([*zip(claims, stores, strict=True)], at_once=settings.parallel)


def _save(settings: MeasureSettings, stores: Sequence[FileStore]) -> MeasureOutput:
    """Apply the results to the shapes file, unless --check is given, and return what to print."""
    jobs = [store.job for store in stores]
    done = [store.measurement for store in stores if store.measurement]
    finished = {one.model for one in done if not one.stopped_by}
    kept = [one for one in done if one.model in finished or isinstance(one.stopped_by, NotAllowed)]
    results = [result for one in kept for result in one.results]
    # The file is read again, since it may have been edited meanwhile.
    update = apply_results(_load(settings), settings.upstream, results, prune=settings.prune)
    if not settings.check and any(change.kind != "unconfirmed" for change in update.changes):
        save_shapes(settings.file, update.shapes)
    # An old shape that only lacks traits does not mean that the upstream has changed.
    outdated = [one for one in update.changes if settings.check and one.only_gains_traits]
    return MeasureOutput(
        settings,
        jobs,
        results,
        changes=[change for change in update.changes if change not in outdated],
        idle=update.idle,
        without_traits=sorted({change.route.model for change in outdated}),
        unfinished=[job.model for job in jobs if job.model not in finished],
    )


def _load(settings: MeasureSettings) -> list[Shape]:
    """Return the file's shapes. A missing file has none, but is an error with --check."""
    return load_shapes(settings.file) if settings.check or settings.file.exists() else []


def _choose_jobs(settings: MeasureSettings, shapes: list[Shape]) -> list[Job]:
    """Return a job for each --model, or else for each model that the file has for this upstream."""
    by_model: dict[str, list[Shape]] = {}
    for shape in shapes:
        if shape.upstream == settings.upstream:
            by_model.setdefault(shape.model, []).append(shape)
    routes: dict[str, list[Route]] = {model: list_routes(model) for model in settings.model}
    if not settings.model:
        for model, on_file in sorted(by_model.items()):
            routes[model] = [
                route for route in list_routes(model) if any(one.route == route for one in on_file)
            ]
    if not routes:
        others = ", ".join(sorted({shape.upstream for shape in shapes})) or "nothing"
        raise SetupError(f"{settings.file} holds nothing to check for {settings.upstream} (it has: {others})")
    declared = Declaration(settings.no_cache_writes, settings.no_cache)
    return [Job(model_routes, by_model.get(model, []), declared) for model, model_routes in routes.items()]
