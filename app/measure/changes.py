"""What findings do to the shapes on file. No I/O."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

from ..shapes.model import Route, Shape
from ..shapes.rivals import are_rivals
from .findings import Finding, get_deployment
from .samples import Deployment, are_siblings

Kind: TypeAlias = Literal["added", "changed", "removed", "unconfirmed"]


class Change(NamedTuple):
    kind: Kind
    case: Route
    deployment: Deployment
    detail: str


def apply_findings(
    on_file: Sequence[Shape], upstream: str, findings: Sequence[Finding]
) -> tuple[list[Shape], list[Change]]:
    cases = dict.fromkeys(finding.case for finding in findings)
    shapes = [shape for shape in on_file if shape.upstream != upstream or shape.route not in cases]
    changes: list[Change] = []
    for case in cases:
        old = [shape for shape in on_file if shape.upstream == upstream and shape.route == case]
        shapes += _apply_to_case(old, [finding for finding in findings if finding.case == case], changes)
    return shapes, changes


def _apply_to_case(old: list[Shape], findings: list[Finding], changes: list[Change]) -> list[Shape]:
    def note(kind: Kind, shape: Shape, detail: str) -> None:
        changes.append(Change(kind, shape.route, get_deployment(shape), detail))

    by_deployment = {finding.deployment: finding for finding in findings}
    measured = {get_deployment(finding.shape): finding.shape for finding in findings if finding.shape}
    still_answering = [get_deployment(shape) for shape in old if get_deployment(shape) in by_deployment]
    learnt_nothing = all(finding.status == "failed" for finding in findings)
    kept = []
    for shape in old:
        deployment = get_deployment(shape)
        finding = by_deployment.get(deployment) or by_deployment.get(None)
        has_rival = any(are_rivals(shape, new) for other, new in measured.items() if other != deployment)
        may_be_resting = any(are_siblings(deployment, other) for other in still_answering)
        if finding and finding.shape:
            new = _inherit(finding.shape, shape)
            if _summarize(new) == _summarize(shape) and not has_rival:
                new = shape  # its date and evidence stay, so the file doesn't churn
            else:
                note("changed", shape, f"was {_summarize(shape)}; is {_summarize(new)}")
            measured[deployment] = new
        elif finding and finding.status != "failed":
            note("removed", shape, "measuring no longer supports it")
        elif (finding or learnt_nothing or may_be_resting) and not has_rival:
            note("unconfirmed", shape, "it could not be measured this time, and is kept")
            kept.append(shape)
        else:
            note("removed", shape, "the upstream no longer sends these headers")
    for deployment in sorted(measured.keys() - map(get_deployment, old)):
        note("added", measured[deployment], _summarize(measured[deployment]))
    return [*kept, *measured.values()]


def _inherit(new: Shape, old: Shape) -> Shape:
    """What people added by hand stays: a note, and keys that only real traffic shows."""
    added: dict[str, object] = {"note": old.note} if old.note else {}
    if new.treatment == old.treatment:
        added["extra_keys"] = sorted({*old.extra_keys, *new.extra_keys})
    return new.model_copy(update=added)


def _summarize(shape: Shape) -> str:
    return (
        f"{shape.treatment}, extra keys {sorted(shape.extra_keys)}"
        if shape.extra_keys
        else str(shape.treatment)
    )
