"""`usage-gateway measure`: plan, probe, write, report."""

import json
import signal
import sys
from contextlib import closing

from ..config.errors import SetupError
from ..config.measure import MeasureSettings
from ..measure.changes import apply_findings
from ..measure.findings import Finding, list_cases, measure_model
from ..measure.prompts import estimate_cost
from ..measure.upstream import Upstream
from ..shapes.file import check_writable, load_shapes, save_shapes
from ..shapes.model import Route, Shape
from . import measure_output as report
from .terminal import say


def run(settings: MeasureSettings) -> int:
    # So that a timeout or a lost terminal also saves what was paid for.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # nohup
            signal.signal(number, signal.default_int_handler)

    # Whatever can be refused is refused before any money is spent.
    on_file = [shape for shape in _load(settings) if shape.upstream == settings.upstream]
    cases = _choose_cases(settings, on_file)
    headers = settings.collect_headers()
    if not settings.check:
        check_writable(settings.shapes)

    say(report.describe_plan(settings.upstream, cases), sys.stderr if settings.as_json else None)
    requests, tokens = estimate_cost(cases)
    summary = {"upstream": settings.upstream, "plan": {"requests": requests, "input_tokens": tokens}}
    if settings.dry_run:
        if settings.as_json:
            say(json.dumps(summary, indent=2))
        return 0

    findings: list[Finding] = []
    unfinished = list(dict.fromkeys(case.model for case in cases))
    try:
        with closing(Upstream(settings.upstream, headers, _tell)) as upstream:
            while unfinished:
                findings += measure_model(
                    upstream,
                    [case for case in cases if case.model == unfinished[0]],
                    [shape for shape in on_file if shape.model == unfinished[0]],
                    no_cache_writes=settings.no_cache_writes,
                )
                del unfinished[0]
    finally:
        # Models that were finished are paid for, so they are saved even if a later one stops the run.
        # The file is read again, since it may have been edited meanwhile.
        shapes, changes = apply_findings(_load(settings), settings.upstream, findings)
        if not settings.check and any(change.kind != "unconfirmed" for change in changes):
            save_shapes(settings.shapes, shapes)
        if settings.as_json:
            say(json.dumps(summary | report.build_json(settings, findings, changes, unfinished), indent=2))
        elif findings:
            say("\n" + report.format_text(settings, findings, changes, unfinished))

    if settings.check:
        covered = {shape.model for shape in on_file}
        return int(
            bool(changes) or any(one.status == "failed" or one.case.model not in covered for one in findings)
        )
    return int(any(finding.status in ("refused", "failed") for finding in findings))


def _load(settings: MeasureSettings) -> list[Shape]:
    return load_shapes(settings.shapes) if settings.check or settings.shapes.exists() else []


def _choose_cases(settings: MeasureSettings, on_file: list[Shape]) -> list[Route]:
    if settings.model:
        return [case for model in dict.fromkeys(settings.model) for case in list_cases(model)]
    if not on_file:
        others = ", ".join(sorted({shape.upstream for shape in _load(settings)})) or "nothing"
        raise SetupError(
            f"{settings.shapes} holds nothing to check for {settings.upstream} (it has: {others})"
        )
    return sorted({shape.route for shape in on_file}, key=lambda case: (case.model, case.thinking, case.mode))


def _tell(progress: str) -> None:
    say(f"  {progress}", sys.stderr)
