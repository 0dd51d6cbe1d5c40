"""The lines that stand below the bill's table in a terminal."""

from collections.abc import Iterator
from itertools import chain

from ...config.printable import make_printable
from ..bill import BillReport
from ..changes import Change
from . import sentences
from .budgets import describe_overruns
from .grid import wrap_text
from .text import count_things, format_difference, format_money, format_share

UNPRICED_SHOWN = 20
SUGGESTIONS_SHOWN = 5


def format_causes(change: Change) -> Iterator[str]:
    """Yield the lines of "Why the total changed", with each cause of at least half a cent."""
    causes = sentences.list_causes(change)
    if causes and change.previous_cost:
        yield from ("", "Why the total changed:")
        width = max(len(format_difference(amount)) for _, amount in causes)
        yield from (f"  {format_difference(amount):>{width}}  {cause}" for cause, amount in causes)


def format_notes(report: BillReport) -> Iterator[str]:
    """Yield the lines below the table: the exact share, other remarks, and what is not exact or unpriced."""
    total = report.total
    notes = [""]
    if total.cost:
        share = format_share(total.exact_cost, total.cost)
        notes.append(f"Exact: {format_money(total.exact_cost)}, which is {share} of the cost.")
    notes += sentences.describe_missing_costs(report)
    notes += sentences.describe_extras(report)
    notes += sentences.describe_prices(report)
    yield from chain.from_iterable(map(wrap_text, notes))
    if total.not_exact:
        yield from ("", "Not exact:", *_format_reasons(report))
    if report.unpriced:
        yield from ("", *describe_unpriced(report))


def list_terminal_notices(report: BillReport, notices: list[str], format: str) -> list[str]:
    """Return what a command prints on standard error, after the bill in this format."""
    # The table has its scope and the unpriced models. The other formats go to a file, perhaps unread.
    if format != "table":
        notices = [*notices, *describe_unpriced(report)]
    elif report.total.requests:
        scope = [*sentences.describe_scope(report)]
        notices = [notice for notice in notices if notice not in scope]
    return [*notices, *describe_overruns(report.budgets)]


def describe_unpriced(report: BillReport) -> Iterator[str]:
    """Yield the lines for --prices that the models with no price need."""
    if not report.unpriced:
        return
    yield f"The cost leaves out {count_things(len(report.unpriced), 'model')} with no price."
    yield "Fill in these lines, and add them to the file that you give as --prices:"
    for one in report.unpriced[:UNPRICED_SHOWN]:
        yield f"\n# {count_things(one.requests, 'request')}, {count_things(one.tokens, 'token')}"
        yield one.suggestion
    if len(report.unpriced) > UNPRICED_SHOWN:
        yield "\n# --format json lists the other models."


def _format_reasons(report: BillReport) -> Iterator[str]:
    """Yield the lines for each reason that a cost is not exact: its requests, remedy and what to paste."""
    for reason, requests, cost in report.not_exact:
        amount = "not in the cost" if cost is None else format_money(cost)
        yield from wrap_text(
            f"  {count_things(requests, f'{reason.kind} request')}, {amount}. {reason.explanation.text}"
        )
        yield from wrap_text(f"      {reason.explanation.remedy}")
        suggestions = report.suggest(reason)
        # These are to be copied, and so are not wrapped.
        for line in chain.from_iterable(lines.split("\n") for lines in suggestions[:SUGGESTIONS_SHOWN]):
            yield f"        {make_printable(line)}"
        if len(suggestions) > SUGGESTIONS_SHOWN:
            yield "        # --format json lists the others."
