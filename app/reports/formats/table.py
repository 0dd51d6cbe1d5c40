"""The report for a terminal. Its cells are also those of the HTML page's table."""

from collections import Counter
from collections.abc import Iterator
from itertools import chain
from typing import TextIO

from rich.cells import cell_len

from ...config.printable import make_printable
from ...prices.suggestions import suggest_model
from ..bill import BillReport, BillRow
from .text import count_things, format_money, format_share, show_name

FIGURE_HEADINGS = ("requests", "input", "cache write", "cache read", "output", "cost")
UNPRICED_SHOWN, SUGGESTIONS_SHOWN = 20, 5
_WIDEST_NAME = 48  # a longer name pushes its own line to the right, and no other


def write_table(report: BillReport, out: TextIO) -> None:
    if report.total.requests:
        lines = chain([f"Cost from {report.period}", ""], _format_rows(report), _format_notes(report))
        out.writelines(line + "\n" for line in lines)


def format_figures(row: BillRow) -> list[str]:
    if row.is_unpriced:
        cost = "unpriced"
    else:
        cost = "unknown" if row.unknown_requests and not row.cost else format_money(row.cost)
    return [f"{row.requests:,}", *(f"{count:,}" for count in row.counts), cost]


def summarize_reasons(row: BillRow) -> str:
    """Such as "3 partial, 1 unknown"."""
    if not row.not_exact:
        return ""
    kinds = Counter[str]()
    for reason, requests in row.not_exact.items():
        kinds[reason.kind] += requests
    return ", ".join(f"{requests:,} {kind}" for kind, requests in sorted(kinds.items()))


def describe_unpriced(report: BillReport) -> Iterator[str]:
    if not report.unpriced:
        return
    yield f"The cost leaves out {count_things(len(report.unpriced), 'model')} with no price."
    yield "Fill in these lines, and add them to the file that you give as --prices:"
    for model, one in report.list_unpriced()[:UNPRICED_SHOWN]:
        yield f"\n# {count_things(one.requests, 'request')}, {count_things(one.tokens, 'token')}"
        yield suggest_model(model)
    if len(report.unpriced) > UNPRICED_SHOWN:
        yield "\n# --format json lists the other models."


def _format_rows(report: BillReport) -> Iterator[str]:
    name_widths = [max(len(name), len("total")) for name in report.by]
    for row in report.rows:
        for place, name in enumerate(row.key):
            name_widths[place] = max(name_widths[place], min(cell_len(show_name(name)), _WIDEST_NAME))
    # No row's figure is longer than the total's.
    totals = format_figures(report.total)
    widths = [max(map(len, pair)) for pair in zip(FIGURE_HEADINGS, totals, strict=True)]
    widths[-1] = max(widths[-1], len("unpriced"))

    def format_line(names: list[str], figures: list[str], note: str) -> str:
        left = (name + " " * (width - cell_len(name)) for name, width in zip(names, name_widths, strict=True))
        return "  ".join([*left, *map(str.rjust, figures, widths), note]).rstrip()

    heading = format_line([*report.by], [*FIGURE_HEADINGS], "not exact" if report.total.not_exact else "")
    yield from (heading, "-" * len(heading))
    for row in report.rows:
        yield format_line([*map(show_name, row.key)], format_figures(row), summarize_reasons(row))
    yield "-" * len(heading)
    yield format_line(["total", *[""] * len(report.by[1:])], totals, "")


def _format_notes(report: BillReport) -> Iterator[str]:
    total, savings = report.total, report.cache_savings
    yield ""
    if total.cost:
        share = format_share(total.exact_cost, total.cost)
        yield f"Exact: {format_money(total.exact_cost)}, which is {share} of the cost."
        if total.unpriced_requests or total.unknown_requests:
            yield "The cost is incomplete: it leaves out the unpriced and unknown requests below."
    if total.unreported_cost:
        yield f"Answers that were cut before their counts add roughly {format_money(total.unreported_cost)}."
    if total.subscription_value:
        yield f"Subscriptions paid for requests worth {format_money(total.subscription_value)}."
    if report.settled_requests:
        yield f"Later measurements settled {count_things(report.settled_requests, 'unverified request')}."
    if savings:
        yield f"Caching {'saved' if savings > 0 else 'added'} {format_money(abs(savings))}."
    if report.double_counted_tokens:
        tokens = count_things(report.double_counted_tokens, "token")
        yield f"Double counting would have added {format_money(report.double_counted_cost)} ({tokens})."
    yield f"Prices: {', then '.join(report.price_sources)}, at the rates of each request's date."
    if total.not_exact:
        yield "\nNot exact:"
        for reason, requests, cost in report.list_reasons():
            amount = "not in the cost" if cost is None else format_money(cost)
            yield f"  {reason} ({count_things(requests, 'request')}, {amount})"
            yield f"      {reason.remedy[0].upper()}{reason.remedy[1:]}."
            suggestions = report.list_suggestions(reason)
            for line in "\n".join(suggestions[:SUGGESTIONS_SHOWN]).split("\n") if suggestions else ():
                yield f"        {make_printable(line)}"
            if len(suggestions) > SUGGESTIONS_SHOWN:
                yield "        # --format json lists the others."
    if report.unpriced:
        yield ""
        yield from describe_unpriced(report)
