"""The report as one HTML page, with no script and nothing to fetch."""

from datetime import datetime
from importlib.metadata import version
from typing import TextIO

from .charts import plan_charts
from .model import Report
from .price_file import suggest_entry
from .table import FIGURE_HEADINGS, UNPRICED_SHOWN, format_figures, summarize_reasons
from .wording import count_things, format_money, format_share, show_name


def write_page(report: Report, out: TextIO) -> None:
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
        "prices_entry": suggest_entry,
        "percent": "{:.2f}%".format,
    }
    now = datetime.now(report.period.zone)
    page = templates.get_template("page.html").generate(
        report=report,
        total=report.total,
        charts=plan_charts(report) if report.total.cost else None,
        headings=FIGURE_HEADINGS,
        unpriced_shown=UNPRICED_SHOWN,
        made_at=f"{now:%Y-%m-%d %H:%M}",
        is_unfinished=now < report.period.end,
        version=version("usage-gateway"),
    )
    out.writelines(page)
