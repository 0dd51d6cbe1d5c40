"""`usage-gateway measure --missing`: go once through the queue that a gateway with the key works on."""

import asyncio
import json
import sys
from contextlib import closing
from functools import partial

from ..config.errors import SetupError
from ..config.measure import MeasureSettings
from ..config.printable import make_printable
from ..ledger.database import Database
from ..ledger.opening import Access, open_database
from ..ledger.shapes import list_upstreams
from ..ledger.spending import Amount
from ..ledger.thread import LedgerThread
from ..measuring.budget import read_limit
from ..measuring.ledger_store import LedgerStore, MeasuringTables
from ..measuring.measurer import Measurer, open_measurer
from ..measuring.notices import describe_amount, describe_measurement
from ..measuring.probes.driver import Measurement
from ..measuring.probes.fit import Declaration
from ..measuring.probes.sender import UpstreamUnreachable
from ..measuring.queue import QueueEntry, Wait, build_queue
from ..shapes.file import load_shapes
from ..shapes.model import SETTLING_US, Route
from .measure_output import build_result
from .terminal import say


def run(settings: MeasureSettings) -> int:
    return asyncio.run(_measure_missing(settings))


async def _measure_missing(settings: MeasureSettings) -> int:
    """Measure each route that the ledger shows to need it, print the results, and return the exit status."""
    on_file = load_shapes(settings.shapes) if settings.shapes else []
    headers = settings.collect_headers()
    out = sys.stderr if settings.as_json else None
    tables = MeasuringTables(settings.upstream, lambda: on_file, memory_us=SETTLING_US)
    access: Access = "read" if settings.dry_run else "write"
    connect = partial(open_database, settings.locate_ledger(), access)
    with closing(LedgerThread(connect)) as ledger:
        queue = await ledger.run(_read_queue, settings, tables)
        total = sum((entry.claim.amount for entry in queue), Amount())
        plan = f"{len(queue):,}, for about {describe_amount(total)}" if queue else "none"
        say(f"Routes at {settings.upstream} that need probes: {plan}.", out)
        done = list[Measurement]()
        left_out = list[Route]()
        if settings.dry_run:
            for entry in queue:
                say(f"  {entry.need.route}", out)
        else:
            for model in settings.model:
                await ledger.run(
                    tables.declare, model, Declaration(settings.no_cache_writes, settings.no_cache)
                )
            async with open_measurer(settings.upstream, headers, ledger, read_limit(settings)) as measurer:
                done, left_out = await _measure_queue(settings, measurer, tables, list(queue))

    if left_out:
        why = "--measure-dollars or --measure-budget has no room for them, or a gateway is measuring them"
        say(f"{len(left_out):,} routes were left out, such as {left_out[0]}: {why}.", out)
    if settings.as_json:
        summary = {
            "upstream": settings.upstream,
            "plan": {
                "routes": [entry.need.route._asdict() for entry in queue],
                "input_tokens": total.tokens,
                "dollars": total.microdollars / 10**6,
            },
            "cases": [build_result(result) for one in done for result in one.results],
            "left_out": [route._asdict() for route in left_out],
        }
        say(json.dumps(summary, indent=2))
    return int(bool(left_out) or any(one.has_failed for one in done))


def _read_queue(database: Database, settings: MeasureSettings, tables: MeasuringTables) -> list[QueueEntry]:
    """Return the routes that need probes, narrowed to --model. None waits for traffic or a backoff."""
    upstreams = list_upstreams(database)
    if upstreams and settings.upstream not in upstreams:
        raise SetupError(f"the ledger has no traffic to {settings.upstream} (it has: {', '.join(upstreams)})")
    queue = build_queue(tables.read_demand(database), read_limit(settings), is_asked=True)
    wanted = (entry for entry in queue if not settings.model or entry.claim.model in settings.model)
    return [entry for entry in wanted if entry.wait is not Wait.NAME]


async def _measure_queue(
    settings: MeasureSettings, measurer: Measurer, tables: MeasuringTables, queue: list[QueueEntry]
) -> tuple[list[Measurement], list[Route]]:
    """Measure the entries one by one. Return the measurements, and the routes that were left out.

    A route that fails its daily check is measured in full straight away.
    """
    done = []
    left_out = []
    out = sys.stderr if settings.as_json else None
    while queue:
        entry = queue.pop(0)
        store = LedgerStore(measurer.ledger, tables, entry)
        if not (measurement := await measurer.measure(entry.claim, store)):
            left_out.append(entry.need.route)
            continue
        if measurement.has_bad_key or isinstance(measurement.stopped_by, UpstreamUnreachable):
            raise SetupError(str(measurement.stopped_by))
        done.append(measurement)
        for notice in describe_measurement(measurement, store, is_asked=True):
            say(make_printable(notice), out)
        if any(finding.status == "differs" for _, finding in measurement.findings):
            fresh = await measurer.ledger.run(_read_queue, settings, tables)
            queue[:0] = [one for one in fresh if one.need.route == entry.need.route and one.need.gaps]
    return done, left_out
