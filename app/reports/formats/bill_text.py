"""The sentences that stand below the bill's table."""

from collections.abc import Iterator
from itertools import chain

from ...config.printable import make_printable
from ...records.record import PROBES_TENANT
from ..bill import BillReport
from .grid import wrap_text
from .text import count_things, format_money, format_share

UNPRICED_SHOWN, SUGGESTIONS_SHOWN = 20, 5


def format_notes(report: BillReport) -> Iterator[str]:
    """Yields the lines for a terminal."""
    yield from chain.from_iterable(map(wrap_text, _describe_total(report)))
    if report.total.not_exact:
        yield from ("", "Not exact:", *_format_reasons(report))
    if report.unpriced:
        yield from ("", *describe_unpriced(report))


def describe_unpriced(report: BillReport) -> Iterator[str]:
    if not report.unpriced:
        return
    yield f"The cost leaves out {count_things(len(report.unpriced), 'model')} with no price."
    yield "Fill in these lines, and add them to the file that you give as --prices:"
    for one in report.unpriced[:UNPRICED_SHOWN]:
        yield f"\n# {count_things(one.requests, 'request')}, {count_things(one.tokens, 'token')}"
        yield one.suggestion
    if len(report.unpriced) > UNPRICED_SHOWN:
        yield "\n# --format json lists the other models."


def describe_measuring(report: BillReport) -> str:
    spend, measuring = (
        format_money(report.total.cost - report.measuring_cost),
        format_money(report.measuring_cost),
    )
    return f"The tenants spent {spend}. Measuring cost {measuring}, under the name {PROBES_TENANT}."


def _describe_total(report: BillReport) -> Iterator[str]:
    total, savings = report.total, report.savings.cache_savings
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
    if report.savings.double_counted_tokens:
        tokens = count_things(report.savings.double_counted_tokens, "token")
        cost = format_money(report.savings.double_counted_cost)
        yield f"Double counting would have added {cost} ({tokens})."
    yield f"Prices: {', then '.join(report.basis.price_sources)}, at the rates of each request's date."


def _format_reasons(report: BillReport) -> Iterator[str]:
    for reason, requests, cost, suggestions in report.not_exact:
        amount = "not in the cost" if cost is None else format_money(cost)
        yield from wrap_text(f"  {reason} ({count_things(requests, 'request')}, {amount})")
        yield from wrap_text(f"      {reason.remedy[0].upper()}{reason.remedy[1:]}.")
        # These are to be copied, and so are not wrapped.
        for line in "\n".join(suggestions[:SUGGESTIONS_SHOWN]).split("\n") if suggestions else ():
            yield f"        {make_printable(line)}"
        if len(suggestions) > SUGGESTIONS_SHOWN:
            yield "        # --format json lists the others."
