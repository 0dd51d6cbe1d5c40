"""`usage-gateway measure --missing`: do once what a gateway with the key does all the time."""

import asyncio
import json
import sys
from collections.abc import Sequence
from contextlib import closing

import httpx

from ..config.errors import SetupError
from ..config.measure import MeasureSettings
from ..config.printable import make_printable
from ..learning.allowance import Books
from ..learning.attempt import Attempt, Prober
from ..learning.budget import estimate_need
from ..learning.choosing import is_measurable_name
from ..learning.needs import Need
from ..learning.notebook import Notebook
from ..learning.probe_records import ProbeRecorder
from ..learning.wording import describe_attempt
from ..ledger.errands import Errands
from ..ledger.learnt import list_upstreams
from ..measure.fit import Word
from ..measure.sender import KeyRefused, Unreachable
from ..proxy.upstream import Upstream
from ..shapes.catalog import Catalog
from ..shapes.file import load_shapes
from ..shapes.model import SETTLING_US
from ..shapes.registry import Registry
from ..telemetry.record import Record
from ..wire.transport import UpstreamTransport
from .measure_output import build_result
from .terminal import say


def run(settings: MeasureSettings) -> int:
    return asyncio.run(_measure_missing(settings))


async def _measure_missing(settings: MeasureSettings) -> int:
    on_file = load_shapes(settings.shapes) if settings.shapes else []
    headers, out = settings.collect_headers(), sys.stderr if settings.as_json else None
    notebook = Notebook(settings.upstream, lambda: on_file, memory_us=SETTLING_US)
    with closing(Errands(settings.locate_ledger())) as errands:
        needs = await _list_needs(settings, errands, notebook)
        tokens = sum(map(estimate_need, needs))
        plan = f"{len(needs):,}, for about {tokens:,} input tokens" if needs else "none"
        say(f"Routes at {settings.upstream} that need probes: {plan}.", out)
        attempts: list[Attempt] = []
        if settings.dry_run:
            for need in needs:
                say(f"  {need.route}", out)
        else:
            for model in settings.model:
                await errands.run(
                    notebook.give_word, model, Word(settings.no_cache_writes, settings.no_cache)
                )
            attempts = await _attempt_all(settings, errands, notebook, headers, needs)
    waiting = [one.need.route for one in attempts if not (one.results or one.findings)]
    if waiting:
        why = "they are past their share of --measure-budget, or a gateway is measuring them"
        say(f"{len(waiting):,} routes were left out, such as {waiting[0]}: {why}.", out)
    if settings.as_json:
        summary = {
            "upstream": settings.upstream,
            "plan": {"routes": [need.route._asdict() for need in needs], "input_tokens": tokens},
            "cases": [build_result(result) for one in attempts for result in one.results],
            "left_out": [route._asdict() for route in waiting],
        }
        say(json.dumps(summary, indent=2))
    return int(bool(waiting) or any(one.has_failed for one in attempts))


async def _list_needs(settings: MeasureSettings, errands: Errands, notebook: Notebook) -> list[Need]:
    if (upstreams := await errands.run(list_upstreams)) and settings.upstream not in upstreams:
        raise SetupError(f"the ledger has no traffic to {settings.upstream} (it has: {', '.join(upstreams)})")
    needs = (await errands.run(notebook.survey)).needs
    wanted = [need for need in needs if not settings.model or need.route.model in settings.model]
    return [need for need in wanted if is_measurable_name(need.route)]


async def _attempt_all(
    settings: MeasureSettings,
    errands: Errands,
    notebook: Notebook,
    headers: dict[str, str],
    needs: Sequence[Need],
) -> list[Attempt]:
    async def store(record: Record) -> bool:
        await errands.run(lambda database: database.store([record]))
        return True

    transport, attempts = UpstreamTransport(settings.upstream), []
    recorder = ProbeRecorder(Upstream(f"{settings.upstream}/v1", transport, Registry(Catalog(None))), headers)
    books = Books(errands, notebook, settings.measure_budget, recorder, store, store)
    async with httpx.AsyncClient(transport=transport, trust_env=False) as client:
        prober = Prober(books, client, headers)
        queue = list(needs)
        while queue:
            # The operator has asked, so a route that a gateway would leave alone is tried too.
            attempt = await prober.attempt(queue.pop(0), lambda *_: True)
            if any(finding.status == "differs" for _, finding in attempt.findings):
                fresh = (await errands.run(notebook.survey)).needs
                queue[:0] = [need for need in fresh if need.route == attempt.need.route and need.gaps]
            stop = attempt.stopped_by
            if isinstance(stop, Unreachable) or (isinstance(stop, KeyRefused) and stop.status == 401):
                raise SetupError(str(stop))
            attempts.append(attempt)
            for notice in describe_attempt(attempt, is_asked=True):
                say(make_printable(notice), sys.stderr if settings.as_json else None)
    return attempts
