"""The bill as CSV and as JSON."""

from collections.abc import Iterable
from operator import attrgetter
from typing import Any, TextIO

from ...prices.suggestions import suggest_model
from ...usage.buckets import COUNTS
from ..bill import BillReport, BillRow
from .budgets import BUDGET_COLUMNS, name_budget_figures
from .data import defuse, describe_for_csv, write_csv_rows, write_json_rows
from .text import format_decimal

_FIGURES = ("requests", *COUNTS, "cost", "exact_cost", "unknown_requests", "unpriced_requests")
# These come last in a CSV, where columns have their places.
_LATER_COUNTS = (
    "cache_write_5m_tokens",
    "cache_write_1h_tokens",
    "cache_write_12h_tokens",
    "web_search_requests",
)
_LATER_FIGURES = ("unreported_cost", "subscription_value", *_LATER_COUNTS)
_get_later_counts = attrgetter(*_LATER_COUNTS)


def write_csv(report: BillReport, out: TextIO) -> None:
    common = describe_for_csv(report.basis)

    def list_cells(row: BillRow) -> tuple[object, ...]:
        figures = _list_figures(row)
        if row.is_unpriced:
            figures[_FIGURES.index("cost")] = ""
        reasons = " | ".join(f"{count} {reason}" for reason, count in row.list_reasons())
        return (*figures, defuse(reasons), *common.values(), *_list_later_figures(row), *list_budget(row))

    def list_budget(row: BillRow) -> Iterable[object]:
        if report.budgets is None:
            return ()
        budget = report.budgets.find(row.key[report.by.index("tenant")])
        return name_budget_figures(budget).values() if budget else [""] * len(BUDGET_COLUMNS)

    columns = (
        *_FIGURES,
        "not_exact",
        *common,
        *_LATER_FIGURES,
        *(() if report.budgets is None else BUDGET_COLUMNS),
    )
    write_csv_rows(report.by, columns, ((row.key, list_cells(row)) for row in report.rows), out)


def write_json(report: BillReport, out: TextIO) -> None:
    head = {
        "where": {name: [value or None for value in values] for name, values in report.where.items()},
        "top": report.top,
        "rows_left_out": report.rows_left_out,
        "total": _name_figures(report.total)
        | {
            "cache_savings": format_decimal(report.cache_savings),
            "double_counted_tokens": report.double_counted_tokens,
            "double_counted_cost": format_decimal(report.double_counted_cost),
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
                "reason": str(reason),
                "requests": requests,
                "cost": None if cost is None else format_decimal(cost),
                "remedy": reason.remedy,
                "suggestions": report.list_suggestions(reason),
            }
            for reason, requests, cost in report.list_reasons()
        ],
        "unpriced": [
            {
                "model": model or None,
                "requests": one.requests,
                "tokens": one.tokens,
                "add_to_prices": suggest_model(model),
            }
            for model, one in report.list_unpriced()
        ],
        "priced_as": [{"model": model, "listing": listing} for model, listing in report.priced_as],
    }
    rows = (
        (row.key, _name_figures(row) | {"not_exact": {str(one): count for one, count in row.list_reasons()}})
        for row in report.rows
    )
    write_json_rows(report.basis, report.by, head, rows, out)


def _name_figures(row: BillRow) -> dict[str, Any]:
    return dict(
        zip((*_FIGURES, *_LATER_FIGURES), (*_list_figures(row), *_list_later_figures(row)), strict=True)
    )


def _list_later_figures(row: BillRow) -> list[int | str]:
    return [
        format_decimal(row.unreported_cost),
        format_decimal(row.subscription_value),
        *_get_later_counts(row),
    ]


def _list_figures(row: BillRow) -> list[int | str]:
    return [
        row.requests,
        *row.counts,
        format_decimal(row.cost),
        format_decimal(row.exact_cost),
        row.unknown_requests,
        row.unpriced_requests,
    ]
