"""Shows a reconciliation as text, CSV, JSON or a page."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from decimal import Decimal
from typing import TextIO

from typing_extensions import override

from ...config.printable import make_printable
from ...prices.rates import ZERO
from ..formats.data import Fields
from ..formats.grid import Line, wrap_text
from ..formats.sheet import Headline, Sheet, SheetRow
from ..formats.templates import render_page
from ..formats.text import CENT, format_decimal, format_difference, format_money
from .build import Reconciliation, format_days
from .compare import CAUSES, Difference
from .findings import BillFinding, list_findings
from .ratios import Ratio
from .recorded import GAPS

_MOST_RANGES_OF_DAYS = 3
_MOST_MODELS = 3
_GAP_LABELS = {"cut": "cancelled", "unknown": "with no usage", "batch": "for batches"}


@dataclass
class ReconciliationSheet(Sheet):
    """People get the verdict and the findings. CSV and JSON have every row."""

    explanation: str = ""  # of the verdict
    findings: Sequence[BillFinding] = ()
    differing_lines: Sequence[Line] = ()

    @override
    def write_page(self, out: TextIO) -> None:
        basis = replace(self.basis, notices=[])  # the page shows them after the findings
        values = {"sheet": self, "lines": self.differing_lines, "describe_place": _describe_place}
        render_page("reconcile.html", self.title, basis, out, **values)

    @override
    def format_text(self) -> Iterator[str]:
        """Yield the lines for a terminal: the verdict, and each finding with its advice.

        There is no table.
        """
        yield from wrap_text(f"{self.headlines[0].figure}. {self.explanation}")
        for number, finding in enumerate(self.findings, 1):
            yield ""
            yield from wrap_text(f"{number}. {finding.summary}")
            for text in (_describe_place(finding), finding.advice):
                yield from wrap_text(f"   {make_printable(text)}")
            if finding.add_to_prices:
                yield from ("", *finding.add_to_prices.split("\n"))
        if self.findings:
            yield from ("", *wrap_text("To see each day and model, add --format csv or --format html."))


def make_sheet(result: Reconciliation) -> Sheet:
    """Return the sheet of a reconciliation: its verdict, its findings, and a row for each day and model."""
    rows = [_make_row((str(row.day), row.model), [row], result.gaps[row.day]) for row in result.rows]
    total = _make_row((), result.rows, sum(result.gaps.values(), Counter[str]()))
    findings = list_findings(result)
    return ReconciliationSheet(
        f"{result.vendor.name}'s bill and the ledger",
        result.basis,
        Line(("day", "model"), ("billed", "recorded", *CAUSES, "difference"), "that day"),
        rows,
        total,
        _list_headlines(result),
        extras={
            "seller": result.vendor.id,
            "agrees": result.agrees,
            "absolute_difference": format_decimal(result.absolute_difference),
            "allowed_difference": format_decimal(result.allowed_difference),
            "days_left_out": [str(day) for day in result.days_left_out],
            "multipliers": [_list_discount_fields(ratio) for ratio in result.discounts],
            "unexplained_difference": format_decimal(result.unexplained_difference),
            "unchecked": format_decimal(result.unchecked_cost),
            "unchecked_days_without_price": sorted(map(str, result.unchecked_without_price)),
            "findings": [_list_finding_fields(finding) for finding in findings],
        },
        explanation=_explain_verdict(result) + _describe_unpriced_days(result),
        findings=findings,
        differing_lines=[row.line for row, one in zip(rows, result.rows, strict=True) if _differs(one)],
    )


def _differs(row: Difference) -> bool:
    """True if a row differs by more than rounding."""
    return sum(map(abs, row.causes.values())) > row.rounding


def _make_row(names: Sequence[str], rows: Sequence[Difference], gaps: Counter[str]) -> SheetRow:
    """Return one row of the sheet that adds up these differences, for people and for programs."""
    billed = sum((row.billed for row in rows), ZERO)
    recorded = sum((row.recorded for row in rows), ZERO)
    causes = {cause: sum((row.causes[cause] for row in rows), ZERO) for cause in CAUSES}
    shown = (
        format_money(billed),
        format_money(recorded),
        *map(_format_change, (*causes.values(), billed - recorded)),
    )
    note = ""
    if causes["unrecorded"]:
        note = ", ".join(f"{gaps[gap]:,} {_GAP_LABELS[gap]}" for gap in GAPS if gaps[gap])
    figures = {
        "billed": format_decimal(billed),
        "recorded": format_decimal(recorded),
        "difference": format_decimal(billed - recorded),
        "causes": {cause: format_decimal(dollars) for cause, dollars in causes.items()},
        "unrecorded_tokens": sum(row.unrecorded_tokens for row in rows),
        "excess_tokens": sum(row.excess_tokens for row in rows),
        "requests_that_day": {gap: gaps[gap] for gap in GAPS},
        "cut_estimate": format_decimal(sum((row.cut_estimate for row in rows), ZERO)),
        "free_tokens_cost": format_decimal(sum((row.free_tokens_cost for row in rows), ZERO)),
    }
    return SheetRow(Line(names, shown, note), figures)


def _format_change(dollars: Decimal) -> str:
    """Write dollars with their sign, or a dash for less than half a cent."""
    return "-" if abs(dollars) < CENT / 2 else format_difference(dollars)


def _list_headlines(result: Reconciliation) -> list[Headline]:
    """Return four headlines: the verdict, the billed and the recorded dollars, and their difference."""
    difference = format_money(result.billed - result.recorded)
    tolerance = f"with a tolerance of {format_decimal(result.tolerance)}%"
    return [
        Headline("Result", _give_verdict(result), tolerance),
        Headline("Billed", format_money(result.billed), f"by {result.vendor.name}"),
        Headline("Recorded", format_money(result.recorded), "in the ledger, for the same days"),
        Headline("Difference", difference, "billed less recorded"),
    ]


def _give_verdict(result: Reconciliation) -> str:
    """Return "They agree", "They differ", or "Not fully checked" if only unchecked days prevent agreement."""
    if result.agrees:
        return "They agree"
    if result.unexplained_difference > result.allowed_difference:
        return "They differ"
    return "Not fully checked"


def _explain_verdict(result: Reconciliation) -> str:
    """Give the totals, and the figures that the verdict follows from."""
    if not result.days:
        return f"The files have no costs, and the period has {format_money(result.unchecked_cost)} of usage."
    text = (
        f"{result.vendor.name} billed {format_money(result.billed)} for {format_days(result.days)},"
        f" and the ledger has {format_money(result.recorded)}."
    )
    if result.unexplained_difference:
        dollars = format_money(result.unexplained_difference)
        text += f" The differences by day and model, up or down, add up to {dollars}"
        if any(row.cut_estimate for row in result.rows):
            text += ", apart from cancelled streams"
        text += "."
    if result.unchecked_cost:
        text += f" Another {format_money(result.unchecked_cost)} of usage was not checked."
    if result.unexplained_difference or result.unchecked_cost:
        share = format_decimal(result.tolerance)
        text += f" The tolerance is {format_money(result.allowed_difference)} ({share}% of the bill)."
    return text


def _describe_unpriced_days(result: Reconciliation) -> str:
    """Return sentences to add to the verdict, if usage whose cost is unknown was not checked."""
    if not result.unchecked_without_price:
        return ""
    return (
        f" Models with no price were used on {format_days(result.unchecked_without_price)}, which the cost"
        " report lacks, so an unknown amount was not checked. Export the costs for the whole period again."
    )


def _describe_place(finding: BillFinding) -> str:
    """Say on which days and for which models a finding holds."""
    days = format_days(finding.days)
    if days.count(",") >= _MOST_RANGES_OF_DAYS:
        days = f"{len(finding.days)} days from {min(finding.days)} to {max(finding.days)}"
    if not finding.models:
        return f"On {days}."
    models = ", ".join(finding.models[:_MOST_MODELS])
    if len(finding.models) > _MOST_MODELS:
        models += f" and {len(finding.models) - _MOST_MODELS} more"
    return f"On {days}, for {models}."


def _list_discount_fields(ratio: Ratio) -> Fields:
    """Return a discount's JSON fields: its seller or model, its latest multiplier, and lines for --prices."""
    last = [stretch for stretch in ratio.stretches if stretch.is_cheaper][-1]
    return {
        "name": ratio.heading[1],
        "multiplier": format_decimal(last.multiplier),
        "add_to_prices": ratio.add_to_prices,
    }


def _list_finding_fields(finding: BillFinding) -> Fields:
    """Return a finding's JSON fields."""
    return asdict(finding) | {
        "dollars": format_decimal(finding.dollars),
        "days": sorted(map(str, finding.days)),
    }
