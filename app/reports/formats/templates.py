"""Renders an HTML page, which has no script and nothing to fetch."""

import re
from collections.abc import Callable
from datetime import datetime
from functools import cache
from importlib.metadata import version
from typing import TYPE_CHECKING, TextIO, TypeAlias

from ...config.printable import make_printable
from ..inquiry import Basis
from . import bill_text, budgets, sentences, text

if TYPE_CHECKING:
    import jinja2
    from markupsafe import Markup

MakeHref: TypeAlias = Callable[[str, str], str | None]  # from a name and its value to the address of its page


def render_page(template: str, title: str, basis: Basis, out: TextIO, **values: object) -> None:
    """Write a template that extends layout.html."""
    page = load_templates().get_template(template)
    out.writelines(page.generate(title=title, basis=basis, now=datetime.now(basis.period.zone), **values))


@cache
def load_templates(*more_packages: str) -> "jinja2.Environment":
    """Return the templates of this package, and those of any others."""
    import jinja2  # the other formats start sooner without it

    templates = jinja2.Environment(
        loader=jinja2.ChoiceLoader(
            [jinja2.PackageLoader(name, ".") for name in (__package__, *more_packages)]
        ),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    templates.filters |= {
        "money": text.format_money,
        "difference": text.format_difference,
        "decimal": text.format_decimal,
        "share": text.format_share,
        "things": text.count_things,
        "name": text.show_name,
        "heading": text.format_heading,
        "in_words": text.join_words,
        "printable": make_printable,
        "with_code": _mark_code,
        "percent": "{:.2f}%".format,
        "count": "{:,}".format,
    }
    templates.globals |= {
        "link": None,  # a page that has links overrides it
        "version": version("usage-gateway"),
        "sentences": sentences,
        "describe_budget": budgets.describe_budget,
        "describe_budget_period": budgets.describe_budget_period,
        "unpriced_shown": bill_text.UNPRICED_SHOWN,
        "suggestions_shown": bill_text.SUGGESTIONS_SHOWN,
    }
    return templates


def _mark_code(sentence: str) -> "Markup":
    """Return a sentence as HTML, in which what stood between backticks is code."""
    from markupsafe import Markup, escape

    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(sentence))))
