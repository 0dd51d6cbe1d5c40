"""`usage-gateway shapes`: the routes seen, the export of what was learnt, and the operator's word."""

import json
import sys
from collections.abc import Sequence
from typing import Any

from ..config.errors import SetupError
from ..config.printable import make_printable
from ..config.shapes import ShapesSettings
from ..learning.notebook import Notebook
from ..learning.overview import RouteState, list_states
from ..ledger.database import Database
from ..ledger.learnt import list_upstreams
from ..ledger.opening import open_database
from ..ledger.spending import list_leased_models, sum_spending
from ..measure.fit import Word
from ..shapes.file import load_shapes, save_shapes
from ..shapes.model import Shape
from .terminal import format_table, say

LISTED_ROUTES = 200


def run(settings: ShapesSettings) -> int:
    on_file = load_shapes(settings.shapes) if settings.shapes else []
    with open_database(settings.locate_ledger()) as database:
        only = settings.anthropic_upstream or settings.upstream
        notebooks = [Notebook(url, lambda: on_file) for url in ([only] if only else list_upstreams(database))]
        if settings.no_cache or settings.no_cache_writes or settings.take_back:
            _pass_on_word(settings, database, notebooks)
        elif settings.export:
            shapes = _collect_shapes(database, notebooks, on_file)
            save_shapes(settings.export, shapes)
            say(f"Shapes written to {settings.export}: {len(shapes):,}", sys.stderr)
        else:
            _show(settings, database, notebooks)
    return 0


def _pass_on_word(settings: ShapesSettings, database: Database, notebooks: Sequence[Notebook]) -> None:
    for model in settings.model:
        # A model of this name at another upstream may well have a cache.
        knowing = [one for one in notebooks if _read_states(database, one, [model])] or notebooks
        if len(knowing) != 1:
            known = ", ".join(one.upstream for one in knowing) or "none"
            raise SetupError(f"give --upstream, to say where {model!r} is (the ledger has: {known})")
        [notebook] = knowing
        if settings.take_back:
            notebook.take_word_back(database, model)
        else:
            notebook.give_word(database, model, Word(settings.no_cache_writes, settings.no_cache))
        is_seen = _read_states(database, notebook, [model])
        say(
            f"{'Taken back' if settings.take_back else 'Noted'} for {model!r} at {notebook.upstream}"
            f"{'' if is_seen else ', though no request has had exactly this name yet'}."
            " A gateway with UGW_MEASURE_KEY takes it up by itself; otherwise run `measure --missing`."
        )


def _collect_shapes(database: Database, notebooks: Sequence[Notebook], on_file: list[Shape]) -> list[Shape]:
    """Those in force. A file's shapes for other upstreams stay, so it can be exported onto itself."""
    urls = {notebook.upstream for notebook in notebooks}
    shapes = [shape for shape in on_file if shape.upstream not in urls]
    for notebook in notebooks:
        knowledge = notebook.read_knowledge(database)
        in_force = (key for key in knowledge.catalog.measured if not knowledge.get_standing(key).withdrawn_us)
        shapes += [knowledge.shapes[key] for key in in_force]
    return shapes


def _read_states(database: Database, notebook: Notebook, models: Sequence[str] = ()) -> list[RouteState]:
    states = list_states(
        notebook.routes.read_traffic(database, notebook.clock()),
        notebook.read_knowledge(database),
        notebook.routes.read_holds(database),
        list_leased_models(database, notebook.upstream),
    )
    return [state for state in states if not models or state.route.model in models]


def _show(settings: ShapesSettings, database: Database, notebooks: Sequence[Notebook]) -> None:
    routes: list[dict[str, Any]] = []
    for notebook in notebooks:
        states = _read_states(database, notebook)
        total = sum(state.requests for state in states)
        states = [state for state in states if not settings.model or state.route.model in settings.model]
        routes += [_build_route(notebook.upstream, state, total) for state in states]
        if states and not settings.as_json:
            say(_format_states(notebook.upstream, states, total))
    used = sum_spending(database, notebooks[0].clock(), with_claims=False).total() if notebooks else 0
    if settings.as_json:
        say(json.dumps({"routes": routes, "probe_tokens_in_24_hours": used}, indent=2))
    elif routes:
        say(f"Probes used {used:,} input tokens in the last 24 hours.")
    elif upstreams := ", ".join(list_upstreams(database)):
        say(f"No route in the ledger has that model and upstream. Its upstreams are: {upstreams}")
    else:
        say("The ledger has no routes yet. One appears when the upstream answers a request to /v1/messages.")


def _build_route(upstream: str, state: RouteState, total: int) -> dict[str, Any]:
    return {
        "upstream": upstream,
        **state.route._asdict(),
        "requests": state.requests,
        "share": state.requests / total,
        "marked": state.is_marked,
        "since": state.since,
        "last_seen": state.last_seen,
        "reason": state.why_not,
        "next": state.next_step,
    }


def _format_states(upstream: str, states: Sequence[RouteState], total: int) -> str:
    listed = states[:LISTED_ROUTES]
    rows = [("route", "requests", "share", "marked", "since")]
    for state in listed:
        counts = (f"{state.requests:,}", f"{state.requests / total:.1%}")
        rows.append((str(state.route)[:80], *counts, "yes" if state.is_marked else "no", state.since))
    heading, *table = format_table(rows).split("\n")
    lines = [upstream, heading]
    for line, state in zip(table, listed, strict=True):
        lines += [line, *(f"      {make_printable(one)}" for one in (state.why_not, state.next_step) if one)]
    if len(states) > len(listed):
        lines.append(f"  and {len(states) - len(listed):,} quieter routes, which --json lists")
    return "\n".join(lines) + "\n"
