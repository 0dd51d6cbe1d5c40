"""Renders an HTML page, which has no script and nothing to fetch."""

from datetime import datetime
from importlib.metadata import version
from typing import TextIO

from ...config.printable import make_printable
from ..inquiry import Basis
from .text import count_things, format_money, format_share, show_name


def render_page(template: str, title: str, basis: Basis, out: TextIO, **values: object) -> None:
    """The template extends layout.html."""
    import jinja2  # the other formats start sooner without it

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {
        "money": format_money,
        "share": format_share,
        "things": count_things,
        "name": show_name,
        "printable": make_printable,
        "percent": "{:.2f}%".format,
    }
    now, release = datetime.now(basis.period.zone), version("usage-gateway")
    page = templates.get_template(template)
    out.writelines(page.generate(title=title, basis=basis, now=now, version=release, **values))
