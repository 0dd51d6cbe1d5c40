"""The report as one HTML page, with no script and nothing to fetch."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from importlib.metadata import version
from itertools import chain, pairwise
from typing import TextIO

from ...prices.suggestions import suggest_model
from ..bill import BillReport, BillRow
from .charts import plan_charts
from .table import FIGURE_HEADINGS, SUGGESTIONS_SHOWN, UNPRICED_SHOWN, format_figures, summarize_reasons
from .text import count_things, format_money, format_share, show_name


def write_page(report: BillReport, out: TextIO) -> None:
    from jinja2 import (
        Environment,
        PackageLoader,
        StrictUndefined,
    )  # the other formats start sooner without it

    templates = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {
        "money": format_money,
        "share": format_share,
        "things": count_things,
        "name": show_name,
        "figures": format_figures,
        "reasons": summarize_reasons,
        "prices_entry": suggest_model,
        "percent": "{:.2f}%".format,
    }
    now = datetime.now(report.period.zone)
    page = templates.get_template("page.html").generate(
        report=report,
        total=report.total,
        lines=_add_subtotals(report.rows),
        charts=plan_charts(report) if report.total.cost else None,
        headings=FIGURE_HEADINGS,
        unpriced_shown=UNPRICED_SHOWN,
        suggestions_shown=SUGGESTIONS_SHOWN,
        made_at=f"{now:%Y-%m-%d %H:%M}",
        is_unfinished=now < report.period.end,
        version=version("usage-gateway"),
    )
    out.writelines(page)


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
