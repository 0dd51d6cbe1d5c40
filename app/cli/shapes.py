"""`usage-gateway shapes`: the routes seen, the export of what was learnt, and what the operator declares."""

import json
import sys
from collections.abc import Sequence
from typing import Any

from ..config.errors import SetupError
from ..config.printable import make_printable
from ..config.shapes import ShapesSettings
from ..ledger.database import Database
from ..ledger.opening import Access, open_database
from ..ledger.shapes import list_upstreams
from ..ledger.spending import sum_spending
from ..measuring.budget import read_limit
from ..measuring.ledger_store import MeasuringTables
from ..measuring.notices import describe_amount, reword_for_json
from ..measuring.probes.fit import Declaration
from ..measuring.route_states import read_route_states
from ..measuring.status import RouteState
from ..records.clock import read_clock
from ..shapes.file import load_shapes, save_shapes
from ..shapes.model import Shape
from .terminal import format_table, say

LISTED_ROUTES = 200


def run(settings: ShapesSettings) -> int:
    """Store a declaration, export the shapes, or list the routes, as the flags say. Return 0."""
    on_file = load_shapes(settings.shapes) if settings.shapes else []
    declares = settings.no_cache or settings.no_cache_writes or settings.take_back
    access: Access = "write" if declares else "read"
    with open_database(settings.locate_ledger(), access) as database:
        only = settings.anthropic_upstream or settings.upstream
        urls = [only] if only else list_upstreams(database)
        all_tables = [MeasuringTables(url, lambda: on_file) for url in urls]
        if declares:
            _declare(settings, database, all_tables)
        elif settings.export:
            shapes = _collect_shapes(database, all_tables, on_file)
            save_shapes(settings.export, shapes)
            say(f"Shapes written to {settings.export}: {len(shapes):,}", sys.stderr)
        else:
            _show(settings, database, all_tables)
    return 0


def _declare(settings: ShapesSettings, database: Database, all_tables: Sequence[MeasuringTables]) -> None:
    """Store or take back --no-cache and --no-cache-writes for each --model, at the upstream that has it."""
    for model in settings.model:
        # A model of this name at another upstream may well have a cache.
        knowing = [one for one in all_tables if _has_seen(database, one, model)] or all_tables
        if len(knowing) != 1:
            known = ", ".join(one.upstream for one in knowing) or "none"
            raise SetupError(f"give --upstream, to say where {model!r} is (the ledger has: {known})")
        [tables] = knowing
        if settings.take_back:
            tables.take_declaration_back(database, model)
        else:
            tables.declare(database, model, Declaration(settings.no_cache_writes, settings.no_cache))
        verb = "Taken back" if settings.take_back else "Noted"
        done = f"{verb} for {model!r} at {tables.upstream}"
        if not _has_seen(database, tables, model):
            done += ", though no request has had exactly this name yet"
        say(
            f"{done}. A gateway with UGW_MEASURE_KEY measures the model again by itself;"
            " otherwise run `usage-gateway measure --missing`."
        )


def _collect_shapes(
    database: Database, all_tables: Sequence[MeasuringTables], on_file: list[Shape]
) -> list[Shape]:
    """Return the shapes in force, and the file's shapes for other upstreams.

    Those are kept so that a file can be exported onto itself.
    """
    urls = {tables.upstream for tables in all_tables}
    shapes = [shape for shape in on_file if shape.upstream not in urls]
    for tables in all_tables:
        shapes += tables.read_known(database).list_in_force()
    return shapes


def _is_narrowed(settings: ShapesSettings) -> bool:
    """Return whether the flags ask for certain models or one upstream."""
    return bool(settings.model or settings.anthropic_upstream or settings.upstream)


def _has_seen(database: Database, tables: MeasuringTables, model: str) -> bool:
    """Return whether the ledger has traffic for this model at this upstream."""
    return any(one.route.model == model for one in tables.traffic.read_traffic(database))


def _show(settings: ShapesSettings, database: Database, all_tables: Sequence[MeasuringTables]) -> None:
    """Print each upstream's routes and what probes have cost, as a table or as JSON."""
    routes: list[dict[str, Any]] = []
    for tables in all_tables:
        states = read_route_states(
            database, tables, read_limit(settings), only_recent=not _is_narrowed(settings)
        )
        total = sum(state.requests for state in states)
        states = [state for state in states if not settings.model or state.route.model in settings.model]
        routes += [_build_route(tables.upstream, state, total) for state in states]
        if states and not settings.as_json:
            say(_format_states(tables.upstream, states, total))
    used = sum_spending(database, read_clock()).total
    if settings.as_json:
        spent = {
            "probe_tokens_in_24_hours": used.tokens,
            "probe_dollars_in_24_hours": used.microdollars / 10**6,
        }
        say(json.dumps({"routes": routes} | spent, indent=2))
    elif routes:
        if not all(route["marked"] for route in routes):
            say("A route that is not marked still works, but its token counts are not corrected or verified.")
        say(f"Probes used {describe_amount(used)} in the last 24 hours.")
    elif upstreams := ", ".join(list_upstreams(database)):
        which = "has that model and upstream" if _is_narrowed(settings) else "was used in the last seven days"
        say(f"No route in the ledger {which}. Its upstreams are: {upstreams}")
    else:
        say("The ledger has no routes yet. One appears when the upstream answers a request to /v1/messages.")


def _build_route(upstream: str, state: RouteState, total: int) -> dict[str, Any]:
    """Return one route as an item of `routes` in the JSON. `total` is its upstream's number of requests."""
    return {
        "upstream": upstream,
        **state.route._asdict(),
        "requests": state.requests,
        "share": state.requests / total,
        "marked": state.is_marked,
        "since": state.since,
        "last_seen": state.last_seen,
        "reason": state.why_not,
        "next": state.next_step and reword_for_json(state.next_step),
    }


def _format_states(upstream: str, states: Sequence[RouteState], total: int) -> str:
    """Return the table of an upstream's busiest routes, with a reason under each unmarked one."""
    listed = states[:LISTED_ROUTES]
    rows = [("route", "requests", "share", "marked", "since", "last seen")]
    for state in listed:
        counts = (f"{state.requests:,}", f"{state.requests / total:.1%}")
        marked = "yes" if state.is_marked else "no"
        rows.append((str(state.route)[:80], *counts, marked, state.since, state.last_seen))
    heading, *table = format_table(rows).split("\n")
    lines = [upstream, heading]
    for line, state in zip(table, listed, strict=True):
        lines += [line, *(f"      {make_printable(one)}" for one in (state.why_not, state.next_step) if one)]
    if len(states) > len(listed):
        lines.append(f"  and {len(states) - len(listed):,} quieter routes, which --json lists")
    return "\n".join(lines) + "\n"
