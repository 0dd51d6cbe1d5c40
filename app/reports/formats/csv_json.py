"""CSV and JSON. Money has every digit, so that sums of rows equal the total."""

import csv
import json
import re
from typing import Any, TextIO

from ...config.printable import make_printable
from ...prices.suggestions import suggest_model
from ...usage.buckets import COUNTS
from ..bill import BillReport, BillRow
from .text import format_decimal

_FIGURES = ("requests", *COUNTS, "cost", "exact_cost", "unknown_requests", "unpriced_requests")
_LATER_FIGURES = ("unreported_cost", "subscription_value")  # last in a CSV, where columns have their places
# Where a spreadsheet could take text for a formula. In many countries it splits cells at a semicolon.
_FORMULA = re.compile(r"(^|;)(?=[\s\"]*[-=+@\uff0d\uff1d\uff0b\uff20])")


def write_csv(report: BillReport, out: TextIO) -> None:
    """One plain table with no total, so each row repeats what holds for all of them."""
    period = report.period
    context = (period.first_day, period.last_day, period.zone, _defuse(", ".join(report.price_sources)))
    constants = tuple(map(str, context))
    writer = csv.writer(out)
    writer.writerow(
        (*report.by, *_FIGURES, "not_exact", "since", "until", "timezone", "prices", *_LATER_FIGURES)
    )
    for row in report.rows:
        figures = _list_figures(row)
        if row.is_unpriced:
            figures[_FIGURES.index("cost")] = ""
        reasons = " | ".join(f"{count} {reason}" for reason, count in row.list_reasons())
        writer.writerow(
            (*map(_defuse, row.key), *figures, _defuse(reasons), *constants, *_list_later_figures(row))
        )


def write_json(report: BillReport, out: TextIO) -> None:
    period = report.period
    head = {
        "period": {
            "since": str(period.first_day),
            "until": str(period.last_day),
            "timezone": str(period.zone),
            "start": period.start.isoformat(),
            "end": period.end.isoformat(),
        },
        "by": report.by,
        "currency": "USD",
        "prices": report.price_sources,
        "notices": report.notices,
        "prices_as_of": str(report.prices_as_of),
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
    # The rows are written one by one, since there may be millions.
    out.write(json.dumps(head, indent=2).removesuffix("\n}") + ',\n  "rows": [')
    separator = "\n    "
    for row in report.rows:
        names = {name: value or None for name, value in zip(report.by, row.key, strict=True)}
        reasons = {str(reason): count for reason, count in row.list_reasons()}
        out.write(separator + json.dumps(names | _name_figures(row) | {"not_exact": reasons}))
        separator = ",\n    "
    out.write("\n  ]\n}\n")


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


def _defuse(text: str) -> str:
    text = make_printable(text)
    return _FORMULA.sub(r"\1'", text) if ";" in text or not text[:1].isalnum() else text
