"""What `measure` prints, for people and for scripts."""

import shlex
import textwrap
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from ..config.measure import MeasureSettings
from ..ledger.spending import Amount
from ..measuring.changes import ShapeChange
from ..measuring.notices import format_dollars
from ..measuring.probes.answers import Sample, get_deployment
from ..measuring.probes.driver import Job
from ..measuring.probes.fit import Declaration, split
from ..measuring.probes.prompts import Deployment, estimate_cost
from ..measuring.probes.remedies import LITELLM_ADVICE
from ..measuring.probes.results import RouteResult
from ..shapes.model import Route, Shape
from ..usage.buckets import format_inputs
from .terminal import format_table


def describe_plan(settings: MeasureSettings, routes: Sequence[Route], total: Amount) -> str:
    """Say how many requests, tokens and dollars the run is expected to take."""
    requests, tokens = estimate_cost(routes)
    return (
        f"{len(routes)} routes at {settings.upstream}: about {requests} requests and {tokens:,} input tokens,"
        f" for up to about {format_dollars(total.microdollars)}.\n"
        "Models with several deployments or a slow cache take more,"
        f" up to --measure-dollars (${settings.measure_dollars:,.2f})."
    )


@dataclass(frozen=True)
class MeasureOutput:
    """The results of a run of `measure`, which can be printed as text or as JSON."""

    settings: MeasureSettings
    jobs: Sequence[Job]
    results: Sequence[RouteResult]
    changes: Sequence[ShapeChange]
    idle: Sequence[Shape]
    without_traits: Sequence[str]  # this and the next are models
    unfinished: Sequence[str]

    def format_text(self) -> str:
        """Return the run's report as text: each route's probes, the changes, advice and what to run next."""
        parts = [
            "Counts are input tokens/cache writes/cache reads.\n"
            "The last column shows by how much a client that adds up the upstream's counts is too high."
        ]
        parts += [*map(_format_result, self.results), self._format_changes()]
        if self.idle:
            lines = (f"  {_name(shape.route, get_deployment(shape))}" for shape in self.idle)
            parts.append("\n".join(["These did not answer, and stay for a rollback (see --prune):", *lines]))
        if any(result.status == "refused" for result in self.results):
            parts.append(
                "Routes with no shape still work, but their counts are not corrected or verified.\n"
                "docs/measuring.md explains each reason."
            )
        parts += [textwrap.fill(advice, 100) for advice in self._list_advice()]
        if self.unfinished:
            parts.append(f"Stopped early. Not measured: {', '.join(map(repr, self.unfinished))}.")
        elif commands := self._list_repair_commands():
            parts.append("\n  ".join(["Nothing was written. To update the file:", *commands]))
        elif not self.settings.check and any(result.shape for result in self.results):
            serve = self._format_command("serve")
            parts.append(f"Next (a gateway that is running takes up the file by itself):\n  {serve}")
        return "\n\n".join(parts)

    def build_json(self) -> dict[str, Any]:
        """Return the run's results, changes, advice and next commands as the fields that --json prints."""
        return {
            "cases": [build_result(result) for result in self.results],
            "changes": [
                {"kind": kind, **route._asdict(), "headers": dict(deployment), "detail": detail}
                for kind, route, deployment, detail, _ in self.changes
            ],
            "idle": [{**shape.route._asdict(), "headers": shape.headers} for shape in self.idle],
            "advice": self._list_advice(),
            "unfinished_models": self.unfinished,
            "repair_commands": self._list_repair_commands(),
            "serve_command": self._format_command("serve"),
        }

    def _format_changes(self) -> str:
        """Return a heading and a line for each change to the shapes file, or say that there is none."""
        if not self.changes:
            return f"No change to {self.settings.file}."
        preposition = "Against" if self.settings.check else "In"
        heading = f"{preposition} {self.settings.file}:"
        lines = (f"  {one.kind}: {_name(one.route, one.deployment)}: {one.detail}" for one in self.changes)
        return "\n".join([heading, *lines])

    def _list_advice(self) -> list[str]:
        """Return any advice: on LiteLLM if a deployment was named, and on shapes with no traits."""
        advice = [LITELLM_ADVICE] if any(result.deployment for result in self.results) else []
        if self.without_traits:
            advice.append("Some shapes have no traits. They still work, and measuring again gains traits.")
        return advice

    def _list_repair_commands(self) -> list[str]:
        """Return the `measure` commands that would bring the file up to date after --check.

        Models with different declarations get separate commands, so that none gets another's.
        """
        if not self.settings.check:
            return []
        models = {change.route.model for change in self.changes if change.kind != "unconfirmed"}
        by_declaration: dict[Declaration, list[str]] = {}
        for job in self.jobs:
            if job.model in models or job.model in self.without_traits:
                by_declaration.setdefault(job.declared.add_earlier(job.on_file), []).append(
                    f"--model={job.model}"
                )
        commands = []
        for declared, flags in by_declaration.items():
            switches = {**declared._asdict(), "prune": self.settings.prune}
            flags += [f"--{name.replace('_', '-')}" for name, is_on in switches.items() if is_on]
            commands.append(self._format_command("measure", flags))
        return commands

    def _format_command(self, name: str, flags: Collection[str] = ()) -> str:
        """Return a shell command for this subcommand, with this run's upstream and shapes file."""
        place = ["--upstream", self.settings.upstream, "--shapes", str(self.settings.file)]
        return shlex.join(["usage-gateway", name, *place, *flags])


def build_result(result: RouteResult) -> dict[str, Any]:
    """Return one route's result as an item of `cases` in the JSON."""
    return {
        **result.route._asdict(),
        "headers": dict(result.deployment or ()),
        "status": result.status,
        "reason": result.reason,
        "remedy": result.remedy,
        "cache_creation": result.shape and result.shape.cache_creation,
        "cache_read": result.shape and result.shape.cache_read,
        "probes": [
            {"probe": sample.probe.name, "usage": sample.usage, "prompt_tokens": _true_size(result, sample)}
            for sample in result.samples
        ],
    }


def _format_result(result: RouteResult) -> str:
    """Return one route's result as text: a table of its probes, the conclusion and any remedy."""
    rows = [("probe", "upstream said", "really", "prompt", "over-count")]
    for sample in result.samples:
        truth = ("?", "?", "?")
        if result.shape:
            buckets = split(sample, result.shape.treatment)
            excess = sample.summed - buckets.prompt_tokens
            over = f"+{excess} ({excess / buckets.prompt_tokens:.0%})" if excess else "none"
            truth = (format_inputs(buckets._asdict()), str(buckets.prompt_tokens), over)
        rows.append((sample.probe.name, format_inputs(sample.usage), *truth))
    lines = [_name(result.route, result.deployment or ())]
    if result.samples:
        columns = len(rows[0]) if result.shape else 2  # without a shape, only what was said is known
        lines.append(format_table([row[:columns] for row in rows]))
    conclusion = f"measured: {result.shape.treatment}" if result.shape else f"no shape: {result.reason}"
    lines.append(_wrap(conclusion))
    if result.remedy:
        lines.append(_wrap(f"to mend it: {result.remedy}"))
    return "\n".join(lines)


def _wrap(text: str) -> str:
    """Return a conclusion as wrapped lines behind an arrow."""
    return textwrap.fill(text, 100, initial_indent="  => ", subsequent_indent="     ", break_on_hyphens=False)


def _true_size(result: RouteResult, sample: Sample) -> int | None:
    """Return the probe's true prompt tokens, or None if the route got no shape."""
    return split(sample, result.shape.treatment).prompt_tokens if result.shape else None


def _name(route: Route, deployment: Deployment) -> str:
    """Return the route's name, with the start of each header that identifies the deployment."""
    return "".join([str(route), *(f", {name} {value[:12]!r}" for name, value in deployment)])
