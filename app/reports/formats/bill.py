"""The bill as a sheet, which writes it in each format."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from decimal import Decimal
from itertools import chain, groupby
from typing import NamedTuple, TextIO

from ...config.questions import RowKey
from ...prices.rates import ZERO
from ...usage.buckets import COUNTS
from ..bill import BillReport, BillRow
from ..changes import Change
from . import bill_text, sentences
from .budgets import BUDGET_COLUMNS, describe_budget_period, format_budget_grid, list_budget_fields
from .data import Fields, defuse, flatten, list_period_fields
from .grid import Line, wrap_text
from .overview import Overview
from .sheet import Repeatable, Row, Sheet
from .templates import MakeHref, render_page
from .text import format_decimal, format_difference, format_money, shorten_value

_HEADINGS = ("requests", "input", "cache write", "cache read", "output", "cost")
_COMPARED_HEADINGS = ("requests", "cost", "before", "change")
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


class ShownBillRow(NamedTuple):
    sums: BillRow
    change: Change | None = None

    @property
    def key(self) -> RowKey:
        return self.sums.key

    @property
    def cost(self) -> str:
        """The cost for people. A row whose cost is not known must not read as costing nothing."""
        if self.sums.is_unpriced:
            return "unpriced"
        if self.sums.unknown_requests and not self.sums.cost:
            return "unknown"
        return format_money(self.sums.cost)

    @property
    def line(self) -> Line:
        """The row for people: its counts and cost, or if compared both costs, the change and its cause."""
        row = self.sums
        if change := self.change:
            amounts = (self.cost, format_money(change.previous_cost), format_difference(change.amount))
            return Line(row.key, [f"{row.requests:,}", *amounts], sentences.describe_main_cause(change))
        counts = (f"{count:,}" for count in (row.requests, *row.counts))
        note = _summarize_reasons(row) if row.not_exact else ""
        return Line(row.key, [*counts, self.cost], note)

    @property
    def figures(self) -> Fields:
        not_exact = {str(reason): requests for reason, requests in self.sums.list_reasons()}
        return _list_row_fields(self.sums) | {"not_exact": not_exact} | _list_change_fields(self.change)


class BillSheet(Sheet):
    """A bill in each format. Making one adds up the report's total and gathers its notices."""

    def __init__(self, report: BillReport) -> None:
        self.report = report
        total_change = report.total_change if report.previous_period else None
        super().__init__(
            "LLM costs",
            replace(report.basis, notices=[*report.basis.notices, *sentences.list_notices(report)]),
            make_heading(report),
            Repeatable(
                lambda: (ShownBillRow(row, report.changes.get(row.key)) for row in report.list_rows())
            ),
            ShownBillRow(report.total, total_change),
        )

    def write_json(self, out: TextIO) -> None:
        self.extras = {**_list_report_fields(self.report), **self.extras}
        super().write_json(out)

    def write_page(self, out: TextIO) -> None:
        self.write_overview(Overview(self.report), out)

    def write_overview(self, overview: Overview, out: TextIO, link: MakeHref | None = None) -> None:
        values = {"sheet": self, "overview": overview, "lines": self._add_subtotals(), "link": link}
        render_page("bill.html", overview.title, self.basis, out, **values)

    def list_cells(self, row: Row, common: Mapping[str, str]) -> dict[str, object]:
        """Return a row's CSV cells by column, with its tenant's budget. An unpriced row's cost is empty."""
        figures = dict(row.figures)
        if figures["unpriced_requests"] and figures["cost"] == "0":
            figures["cost"] = ""
        figures["not_exact"] = defuse(
            " | ".join(f"{n} {reason}" for reason, n in figures["not_exact"].items())
        )
        cells = {name: figures.pop(name) for name in _FIRST_COLUMNS} | dict(common) | dict(flatten(figures))
        if (budgets := self.report.budgets) is not None:
            budget = budgets.find(row.key[self.heading.names.index("tenant")]) if row.key else None
            cells |= list_budget_fields(budget) if budget else dict.fromkeys(BUDGET_COLUMNS, "")
        return cells

    def format_text(self) -> Iterator[str]:
        """Yield the bill's lines for a terminal: heading, table, causes of change, budgets and notes.

        Yield nothing if there were no requests.
        """
        report = self.report
        if not report.has_requests:
            return
        top = [f"Cost from {self.basis.period}", *sentences.describe_scope(report)]
        if report.previous_period:
            top.append(sentences.describe_total(report))
        yield from chain.from_iterable(map(wrap_text, [*top, ""]))
        yield from self.format_table()
        if report.previous_period:
            yield from bill_text.format_causes(report.total_change)
        if report.budgets:
            yield from ("", *wrap_text(f"{describe_budget_period(report.budgets, self.basis.period)}:"))
            yield from format_budget_grid(report.budgets)
        yield from bill_text.format_notes(report)

    def _add_subtotals(self) -> Iterator[tuple[Line, Decimal | None]]:
        """Yield each row. The last of several rows with the same first name comes with their cost."""
        question = self.report.question
        # The costliest rows are not in order of their names, and a sum of some would pass for that of all.
        if question.top or len(question.by) == 1 or "request" in question.by:
            yield from ((line, None) for line in self.list_lines())
            return
        subtotals = {
            shorten_value(question.by[0], name): cost
            for (name,), cost in self.report.sum_costs(question.by[0])
        }
        for name, group in groupby(self.list_lines(), lambda line: line.names[0]):
            *others, last = group
            yield from ((line, None) for line in others)
            yield last, subtotals.get(name) if others else None


def make_heading(report: BillReport) -> Line:
    """Return the table's column headings, which differ if the report compares two periods."""
    if report.previous_period:
        return Line(report.question.by, _COMPARED_HEADINGS, "main cause")
    note_heading = "not exact" if report.items.having("reasons").has_any() else ""
    return Line(report.question.by, _HEADINGS, note_heading)


def _summarize_reasons(row: BillRow) -> str:
    """Count a row's requests by the kind of their reasons, as in "3 partial, 1 unknown"."""
    kinds = Counter[str]()
    for reason, requests in row.not_exact.items():
        kinds[reason.kind] += requests
    return ", ".join(f"{requests:,} {kind}" for kind, requests in sorted(kinds.items()))


def _list_row_fields(row: BillRow) -> dict[str, object]:
    """Return a row's counts and costs as JSON fields."""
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


def _list_change_fields(change: Change | None) -> dict[str, object]:
    """Return the previous cost, the change and its causes as JSON fields, or none without a change."""
    if not change:
        return {}
    return {
        "previous_cost": format_decimal(change.previous_cost),
        "change": format_decimal(change.amount),
        "change_causes": {cause.value: format_decimal(amount) for cause, amount in change.causes.items()},
    }


def _list_report_fields(report: BillReport) -> Fields:
    """Return the JSON's fields beside its rows: the filters, the total, the budgets and what is not exact."""
    question = report.question
    totals = report.totals
    previous = report.previous_period
    total_change = report.total_change if previous else None
    return {
        **({"previous_period": list_period_fields(previous)} if previous else {}),
        "where": {name: [value or None for value in values] for name, values in question.where.items()},
        "top": question.top,
        "rows_left_out": report.rows_left_out,
        "total": _list_row_fields(report.total)
        | {
            "cache_savings": format_decimal(totals.cache_savings),
            "double_counted_tokens": totals.double_counted_tokens,
            "double_counted_cost": format_decimal(totals.double_counted_cost),
            "settled_requests": report.count_requests("is_settled"),
            "measuring_cost": format_decimal(report.measuring_cost),
            "unlisted_cost": format_decimal(sum(report.unlisted_keys.values(), ZERO)),
        }
        | _list_change_fields(total_change),
        "budgets": [
            {"tenant": one.tenant, "cost": format_decimal(one.cost), "incomplete": one.is_incomplete}
            | list_budget_fields(one)
            | {"projected_cost": None if one.projected_cost is None else format_decimal(one.projected_cost)}
            for one in report.budgets or ()
        ],
        "not_exact": [
            {
                "reason": str(one.reason),
                "requests": one.requests,
                "cost": None if one.cost is None else format_decimal(one.cost),
                "remedy": one.reason.explanation.remedy,
                "suggestions": report.suggest(one.reason),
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
