"""The bill as one HTML page."""

from collections.abc import Iterable, Iterator
from itertools import chain, pairwise, repeat
from typing import TextIO

from ...prices.suggestions import suggest_model
from ..bill import BillReport, BillRow
from .budgets import BUDGET_HEADING, format_budget
from .charts import plan_charts
from .table import (
    FIGURE_HEADINGS,
    SUGGESTIONS_SHOWN,
    UNPRICED_SHOWN,
    describe_measuring,
    format_figures,
    summarize_reasons,
)
from .templates import render_page


def write_page(report: BillReport, out: TextIO) -> None:
    render_page(
        "page.html",
        "LLM costs",
        report.basis,
        out,
        figures=format_figures,
        reasons=summarize_reasons,
        prices_entry=suggest_model,
        report=report,
        total=report.total,
        # The dearest rows are not in order of their names, and a sum of some would pass for that of all.
        lines=zip(report.rows, repeat(None)) if report.top else _add_subtotals(report.rows),
        measuring=describe_measuring(report),
        budget_heading=BUDGET_HEADING,
        budget_line=format_budget,
        charts=plan_charts(report) if report.total.cost else None,
        headings=FIGURE_HEADINGS,
        unpriced_shown=UNPRICED_SHOWN,
        suggestions_shown=SUGGESTIONS_SHOWN,
    )


def _add_subtotals(rows: Iterable[BillRow]) -> Iterator[tuple[BillRow, BillRow | None]]:
    """Each row. The last of several rows with the same first name comes with their sum."""
    subtotal, count = BillRow(), 0
    for row, following in pairwise(chain(rows, [BillRow()])):
        subtotal.add_row(row)
        count += 1
        is_last = following.key[:1] != row.key[:1]
        yield row, subtotal if is_last and count > 1 else None
        if is_last:
            subtotal, count = BillRow(), 0
