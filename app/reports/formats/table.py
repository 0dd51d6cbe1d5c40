"""The report for a terminal. Its cells are also those of the HTML page's table."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any, TextIO

from ...config.printable import make_printable
from ...prices.suggestions import suggest_model
from ...records.record import PROBES_TENANT
from ..bill import BillReport, BillRow
from .budgets import format_budget_grid
from .grid import Line, format_grid, wrap_text
from .text import count_things, format_money, format_share

FIGURE_HEADINGS = ("requests", "input", "cache write", "cache read", "output", "cost")
UNPRICED_SHOWN, SUGGESTIONS_SHOWN = 20, 5


class _Lines(Sequence[Line]):
    """Makes each line when it is read, since there may be millions."""

    def __init__(self, rows: Sequence[BillRow]) -> None:
        self._rows = rows

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: Any) -> Any:
        row = self._rows[index]
        return Line(row.key, format_figures(row), summarize_reasons(row))


def write_table(report: BillReport, out: TextIO) -> None:
    if report.total.requests:
        out.writelines(line + "\n" for line in _format_report(report))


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


def describe_measuring(report: BillReport) -> str:
    spend, measuring = (
        format_money(report.total.cost - report.measuring_cost),
        format_money(report.measuring_cost),
    )
    return f"The tenants spent {spend}. Measuring cost {measuring}, under the name {PROBES_TENANT}."


def _format_report(report: BillReport) -> Iterator[str]:
    yield from chain.from_iterable(map(wrap_text, [f"Cost from {report.basis.period}", *report.scope, ""]))
    heading = Line(report.by, FIGURE_HEADINGS, "not exact" if report.total.not_exact else "")
    yield from format_grid(heading, _Lines(report.rows), format_figures(report.total))
    if report.budgets:
        yield from ("", *format_budget_grid(report.budgets))
    yield from chain.from_iterable(map(wrap_text, _format_notes(report)))
    if report.total.not_exact:
        yield from ("", "Not exact:", *_format_reasons(report))
    if report.unpriced:
        yield from ("", *describe_unpriced(report))


def _format_notes(report: BillReport) -> Iterator[str]:
    total, savings = report.total, report.cache_savings
    yield ""
    if report.measuring_cost:
        yield describe_measuring(report)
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
    yield f"Prices: {', then '.join(report.basis.price_sources)}, at the rates of each request's date."


def _format_reasons(report: BillReport) -> Iterator[str]:
    for reason, requests, cost in report.list_reasons():
        amount = "not in the cost" if cost is None else format_money(cost)
        yield from wrap_text(f"  {reason} ({count_things(requests, 'request')}, {amount})")
        yield from wrap_text(f"      {reason.remedy[0].upper()}{reason.remedy[1:]}.")
        suggestions = report.list_suggestions(reason)  # they are to be copied, and so are not wrapped
        for line in "\n".join(suggestions[:SUGGESTIONS_SHOWN]).split("\n") if suggestions else ():
            yield f"        {make_printable(line)}"
        if len(suggestions) > SUGGESTIONS_SHOWN:
            yield "        # --format json lists the others."
