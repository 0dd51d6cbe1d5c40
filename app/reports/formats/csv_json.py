"""The bill as CSV and as JSON."""

from typing import Any, TextIO

from ...prices.suggestions import suggest_model
from ...usage.buckets import COUNTS
from ..bill import BillReport, BillRow
from .data import defuse, describe_for_csv, write_csv_rows, write_json_rows
from .text import format_decimal

_FIGURES = ("requests", *COUNTS, "cost", "exact_cost", "unknown_requests", "unpriced_requests")
_LATER_FIGURES = ("unreported_cost", "subscription_value")  # last in a CSV, where columns have their places


def write_csv(report: BillReport, out: TextIO) -> None:
    common = describe_for_csv(report.basis)

    def list_cells(row: BillRow) -> tuple[object, ...]:
        figures = _list_figures(row)
        if row.is_unpriced:
            figures[_FIGURES.index("cost")] = ""
        reasons = " | ".join(f"{count} {reason}" for reason, count in row.list_reasons())
        return (*figures, defuse(reasons), *common.values(), *_list_later_figures(row))

    columns = (*_FIGURES, "not_exact", *common, *_LATER_FIGURES)
    write_csv_rows(report.by, columns, ((row.key, list_cells(row)) for row in report.rows), out)


def write_json(report: BillReport, out: TextIO) -> None:
    head = {
        "total": _name_figures(report.total)
        | {
            "cache_savings": format_decimal(report.cache_savings),
            "double_counted_tokens": report.double_counted_tokens,
            "double_counted_cost": format_decimal(report.double_counted_cost),
            "settled_requests": report.settled_requests,
        },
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


def _list_later_figures(row: BillRow) -> list[str]:
    return [format_decimal(row.unreported_cost), format_decimal(row.subscription_value)]


def _list_figures(row: BillRow) -> list[int | str]:
    return [
        row.requests,
        *row.counts,
        format_decimal(row.cost),
        format_decimal(row.exact_cost),
        row.unknown_requests,
        row.unpriced_requests,
    ]
