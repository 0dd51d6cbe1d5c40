"""What `measure` prints, for people and for scripts."""

import shlex
import textwrap
from collections.abc import Sequence
from typing import Any

from ..config.measure import MeasureSettings
from ..measure.changes import Change
from ..measure.experiment import REQUEST_LIMIT
from ..measure.findings import Finding
from ..measure.prompts import estimate_cost
from ..measure.samples import Deployment, Sample
from ..measure.verdict import split
from ..shapes.model import Route
from ..usage.buckets import format_inputs
from .terminal import format_table


def describe_plan(upstream: str, cases: list[Route]) -> str:
    requests, tokens = estimate_cost(cases)
    return (
        f"{len(cases)} cases at {upstream}: about {requests} requests and {tokens:,} input tokens.\n"
        f"A slow cache or a balanced group takes more, up to {REQUEST_LIMIT} requests for each case."
    )


def format_text(
    settings: MeasureSettings, findings: Sequence[Finding], changes: Sequence[Change], unfinished: list[str]
) -> str:
    parts = ["Counts are input/creation/read. A client that sums them over-counts by the last column."]
    parts += [_format_finding(finding) for finding in findings]
    if changes:
        heading = f"Against {settings.shapes}:" if settings.check else f"In {settings.shapes}:"
        lines = (
            f"  {kind}: {_name(case, deployment)}: {detail}" for kind, case, deployment, detail in changes
        )
        parts.append("\n".join([heading, *lines]))
    else:
        parts.append(f"No change to {settings.shapes}.")
    if any(finding.status == "refused" for finding in findings):
        parts.append("Cases with no shape pass unmarked. docs/measuring.md says what to do for each reason.")
    if unfinished:
        parts.append(f"Stopped early. Not measured: {', '.join(map(repr, unfinished))}.")
    elif settings.check and (
        models := {change.case.model for change in changes if change.kind != "unconfirmed"}
    ):
        command = _format_command(settings, "measure", *(f"--model={model}" for model in sorted(models)))
        parts.append(f"Nothing was written. To update the file, and then reload the gateway:\n  {command}")
    elif not settings.check and any(finding.shape for finding in findings):
        parts.append(
            f"Next (or send SIGHUP to a gateway that is running):\n  {_format_command(settings, 'serve')}"
        )
    return "\n\n".join(parts)


def build_json(
    settings: MeasureSettings, findings: Sequence[Finding], changes: Sequence[Change], unfinished: list[str]
) -> dict[str, Any]:
    return {
        "cases": [
            {
                **finding.case._asdict(),
                "headers": dict(finding.deployment or ()),
                "status": finding.status,
                "reason": finding.reason,
                "cache_creation": finding.shape and finding.shape.cache_creation,
                "cache_read": finding.shape and finding.shape.cache_read,
                "probes": [
                    {
                        "probe": sample.probe,
                        "usage": sample.usage,
                        "prompt_tokens": _true_size(finding, sample),
                    }
                    for sample in finding.samples
                ],
            }
            for finding in findings
        ],
        "changes": [
            {"kind": kind, **case._asdict(), "headers": dict(deployment), "detail": detail}
            for kind, case, deployment, detail in changes
        ],
        "unfinished_models": unfinished,
        "serve_command": _format_command(settings, "serve"),
    }


def _format_finding(finding: Finding) -> str:
    rows = [("probe", "upstream said", "really", "prompt", "over-count")]
    for sample in finding.samples:
        truth = ("?", "?", "?")
        if finding.shape:
            buckets = split(sample, finding.shape.treatment)
            excess = sample.summed - buckets.prompt_tokens
            over = f"+{excess} ({excess / buckets.prompt_tokens:.0%})" if excess else "none"
            truth = (format_inputs(buckets._asdict()), str(buckets.prompt_tokens), over)
        rows.append((sample.probe, format_inputs(sample.usage), *truth))
    verdict = f"measured: {finding.shape.treatment}" if finding.shape else f"no shape: {finding.reason}"
    lines = [_name(finding.case, finding.deployment or ())]
    if finding.samples:
        lines.append(format_table(rows if finding.shape else [row[:2] for row in rows]))
    lines.append(
        textwrap.fill(verdict, 100, initial_indent="  => ", subsequent_indent="     ", break_on_hyphens=False)
    )
    return "\n".join(lines)


def _true_size(finding: Finding, sample: Sample) -> int | None:
    return split(sample, finding.shape.treatment).prompt_tokens if finding.shape else None


def _name(case: Route, deployment: Deployment) -> str:
    return "".join([str(case), *(f", {name} {value[:12]!r}" for name, value in deployment)])


def _format_command(settings: MeasureSettings, name: str, *flags: str) -> str:
    return shlex.join(
        ["usage-gateway", name, "--upstream", settings.upstream, "--shapes", str(settings.shapes), *flags]
    )
