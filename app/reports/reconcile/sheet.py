"""A reconciliation as a sheet, which has the four formats."""

from collections import Counter
from collections.abc import Iterator, Sequence
from decimal import Decimal

from ...prices.rates import ZERO
from ..formats.grid import Line
from ..formats.sheet import Headline, Sheet, SheetRow
from ..formats.text import CENT, count_things, format_decimal, format_money
from .build import Reconciliation
from .compare import CAUSES, Difference
from .recorded import GAPS

_MEANINGS = {
    "rate": "the same tokens at another price",
    "unrecorded": "tokens that the ledger lacks: traffic around the gateway, or requests with no counts",
    "excess": "tokens that the seller lacks: another account, or a wrong count",
    "other": "fees that are not tokens, or costs with no counts",
}


def make_sheet(result: Reconciliation) -> Sheet:
    rows = [_make_row((str(row.day), row.model), [row], result.gaps[row.day]) for row in result.rows]
    total = _make_row((), result.rows, sum(result.gaps.values(), Counter[str]()))
    return Sheet(
        f"{result.vendor.name}'s bill and the ledger",
        result.basis,
        Line(("day", "model"), ("billed", "recorded", *CAUSES, "difference"), "that day"),
        rows,
        total,
        _list_headlines(result),
        list(_list_notes(result)),
        {
            "seller": result.vendor.id,
            "agrees": result.agrees,
            "absolute_difference": format_decimal(result.absolute_difference),
            "allowed_difference": format_decimal(result.allowed_difference),
            "days_left_out": [str(day) for day in result.days_left_out],
            "multipliers": [
                {"name": one.name, "multiplier": format_decimal(one.value), "add_to_prices": str(one)}
                for one in result.multipliers
            ],
        },
    )


def _make_row(names: Sequence[str], rows: Sequence[Difference], gaps: Counter[str]) -> SheetRow:
    billed, recorded = sum((row.billed for row in rows), ZERO), sum((row.recorded for row in rows), ZERO)
    causes = _add_causes(rows)
    shown = (
        format_money(billed),
        format_money(recorded),
        *map(_format_change, (*causes.values(), billed - recorded)),
    )
    note = ", ".join(f"{gaps[gap]:,} {gap}" for gap in GAPS if gaps[gap]) if causes["unrecorded"] else ""
    figures = {
        "billed": format_decimal(billed),
        "recorded": format_decimal(recorded),
        "difference": format_decimal(billed - recorded),
        "causes": {cause: format_decimal(dollars) for cause, dollars in causes.items()},
        "unrecorded_tokens": sum(row.unrecorded_tokens for row in rows),
        "excess_tokens": sum(row.excess_tokens for row in rows),
        "requests_that_day": {gap: gaps[gap] for gap in GAPS},
    }
    return SheetRow(Line(names, shown, note), figures)


def _add_causes(rows: Sequence[Difference]) -> dict[str, Decimal]:
    return {cause: sum((row.causes[cause] for row in rows), ZERO) for cause in CAUSES}


def _format_change(dollars: Decimal) -> str:
    """Less than half a cent is left blank, so that the eye finds the rest."""
    return "-" if abs(dollars) < CENT / 2 else f"{'+' if dollars > 0 else ''}{format_money(dollars)}"


def _list_headlines(result: Reconciliation) -> list[Headline]:
    recorded = sum((row.recorded for row in result.rows), ZERO)
    limit = f"{format_decimal(result.tolerance)}% of the bill"
    differences = f"{format_money(result.absolute_difference)} in all"
    return [
        Headline(
            "Result",
            "They agree" if result.agrees else "They differ",
            f"{'within' if result.agrees else 'by more than'} {limit}; the rows differ by {differences}",
        ),
        Headline("Billed", format_money(result.billed), f"by {result.vendor.name}"),
        Headline("Recorded", format_money(recorded), "in the ledger"),
        Headline("Difference", format_money(result.billed - recorded), "billed less recorded"),
    ]


def _list_notes(result: Reconciliation) -> Iterator[str]:
    for cause, dollars in _add_causes(result.rows).items():
        if count := sum(abs(row.causes[cause]) >= CENT / 2 for row in result.rows):
            rows = count_things(count, "row")
            yield f"{cause.capitalize()}: {format_money(dollars)} in {rows}, for {_MEANINGS[cause]}."
    if result.multipliers:
        yield "The bill keeps a steady ratio to the prices used here. To match it, set this in --prices:"
        yield "\n\n".join(map(str, result.multipliers))
