"""The bill as a sheet, which writes it in each format."""

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import chain, groupby
from typing import NamedTuple, TextIO

from ...config.report import RowKey
from ...usage.buckets import COUNTS
from ..bill import BillReport, BillRow
from . import bill_text
from .budgets import BUDGET_COLUMNS, BUDGET_HEADING, format_budget, format_budget_grid, name_budget_figures
from .charts import plan_charts
from .data import Figures, defuse
from .grid import Line, wrap_text
from .sheet import Repeatable, Row, Sheet
from .templates import render_page
from .text import format_decimal, format_money

_HEADINGS = ("requests", "input", "cache write", "cache read", "output", "cost")
# A CSV's columns have their places, and the other figures come after those that every row repeats.
_FIRST_COLUMNS = (
    "requests",
    *COUNTS,
    "cost",
    "exact_cost",
    "unknown_requests",
    "unpriced_requests",
    "not_exact",
)


class ShownRow(NamedTuple):
    sums: BillRow

    @property
    def key(self) -> RowKey:
        return self.sums.key

    @property
    def line(self) -> Line:
        row = self.sums
        if row.is_unpriced:
            cost = "unpriced"
        elif row.unknown_requests and not row.cost:
            cost = "unknown"
        else:
            cost = format_money(row.cost)
        counts = (f"{count:,}" for count in (row.requests, *row.counts))
        return Line(row.key, [*counts, cost], _summarize_reasons(row) if row.not_exact else "")

    @property
    def figures(self) -> Figures:
        return _name_figures(self.sums) | {
            "not_exact": {str(reason): requests for reason, requests in self.sums.list_reasons()}
        }


class BillSheet(Sheet):
    def __init__(self, report: BillReport) -> None:
        self.report = report
        heading = Line(report.question.by, _HEADINGS, "not exact" if report.total.not_exact else "")
        rows = Repeatable(lambda: map(ShownRow, report.list_rows()))
        super().__init__("LLM costs", report.basis, heading, rows, ShownRow(report.total))

    def write_json(self, out: TextIO) -> None:
        self.extras = _describe_report(self.report)
        super().write_json(out)

    def write_page(self, out: TextIO) -> None:
        report = self.report
        render_page(
            "bill.html",
            self.title,
            self.basis,
            out,
            sheet=self,
            report=report,
            total=report.total,
            lines=self._add_subtotals(),
            measuring=bill_text.describe_measuring(report),
            budget_heading=BUDGET_HEADING,
            budget_line=format_budget,
            charts=plan_charts(report) if report.total.cost else None,
            unpriced_shown=bill_text.UNPRICED_SHOWN,
            suggestions_shown=bill_text.SUGGESTIONS_SHOWN,
        )

    def list_cells(self, row: Row, common: Mapping[str, str]) -> dict[str, object]:
        figures = dict(row.figures)
        if figures["unpriced_requests"] and figures["cost"] == "0":
            figures["cost"] = ""
        figures["not_exact"] = defuse(
            " | ".join(f"{n} {reason}" for reason, n in figures["not_exact"].items())
        )
        cells = {name: figures.pop(name) for name in _FIRST_COLUMNS} | dict(common) | figures
        if (budgets := self.report.budgets) is not None:
            budget = budgets.find(row.key[self.heading.names.index("tenant")]) if row.key else None
            cells |= name_budget_figures(budget) if budget else dict.fromkeys(BUDGET_COLUMNS, "")
        return cells

    def format_text(self) -> Iterator[str]:
        report = self.report
        if not report.total.requests:
            return
        yield from chain.from_iterable(map(wrap_text, [f"Cost from {self.basis.period}", *report.scope, ""]))
        yield from self.format_table()
        if report.budgets:
            yield from ("", *format_budget_grid(report.budgets))
        yield from bill_text.format_notes(report)

    def _add_subtotals(self) -> Iterator[tuple[Line, str | None]]:
        """Yields each row. The last of several rows with the same first name comes with their cost."""
        question = self.report.question
        # The dearest rows are not in order of their names, and a sum of some would pass for that of all.
        if question.top or len(question.by) == 1:
            yield from ((row.line, None) for row in self.rows)
            return
        subtotals = map(ShownRow, self.report.list_rows(question.by[:1]))
        for (_, rows), subtotal in zip(groupby(self.rows, lambda row: row.key[0]), subtotals, strict=True):
            previous = next(rows)
            is_alone = True
            for row in rows:
                yield previous.line, None
                previous = row
                is_alone = False
            yield previous.line, None if is_alone else subtotal.line.figures[-1]


def _summarize_reasons(row: BillRow) -> str:
    """Counts a row's requests by the kind of their reasons, as in "3 partial, 1 unknown"."""
    kinds = Counter[str]()
    for reason, requests in row.not_exact.items():
        kinds[reason.kind] += requests
    return ", ".join(f"{requests:,} {kind}" for kind, requests in sorted(kinds.items()))


def _name_figures(row: BillRow) -> dict[str, object]:
    return {
        "requests": row.requests,
        **dict(zip(COUNTS, row.counts, strict=True)),
        "cost": format_decimal(row.cost),
        "exact_cost": format_decimal(row.exact_cost),
        "unknown_requests": row.unknown_requests,
        "unpriced_requests": row.unpriced_requests,
        "unreported_cost": format_decimal(row.unreported_cost),
        "subscription_value": format_decimal(row.subscription_value),
        "cache_write_5m_tokens": row.cache_write_5m_tokens,
        "cache_write_1h_tokens": row.cache_write_1h_tokens,
        "cache_write_12h_tokens": row.cache_write_12h_tokens,
        "web_search_requests": row.web_search_requests,
    }


def _describe_report(report: BillReport) -> Figures:
    """Returns the members of the JSON beside its rows."""
    question, savings = report.question, report.savings
    return {
        "where": {name: [value or None for value in values] for name, values in question.where.items()},
        "top": question.top,
        "rows_left_out": report.rows_left_out,
        "total": _name_figures(report.total)
        | {
            "cache_savings": format_decimal(savings.cache_savings),
            "double_counted_tokens": savings.double_counted_tokens,
            "double_counted_cost": format_decimal(savings.double_counted_cost),
            "settled_requests": report.settled_requests,
            "measuring_cost": format_decimal(report.measuring_cost),
        },
        "budgets": [
            {"tenant": one.tenant, "cost": format_decimal(one.cost), "incomplete": one.is_incomplete}
            | name_budget_figures(one)
            for one in report.budgets or ()
        ],
        "not_exact": [
            {
                "reason": str(one.reason),
                "requests": one.requests,
                "cost": None if one.cost is None else format_decimal(one.cost),
                "remedy": one.reason.remedy,
                "suggestions": one.suggestions,
            }
            for one in report.not_exact
        ],
        "unpriced": [
            {
                "model": one.model or None,
                "requests": one.requests,
                "tokens": one.tokens,
                "add_to_prices": one.suggestion,
            }
            for one in report.unpriced
        ],
        "priced_as": [{"model": model, "listing": listing} for model, listing in report.priced_as],
    }
