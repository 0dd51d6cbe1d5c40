"""What a bill says in words, in a terminal and on a page alike."""

from collections.abc import Iterator
from decimal import Decimal

from ...config.printable import make_printable
from ...prices.rates import ZERO
from ...records.record import PROBES_TENANT
from ..bill import BillReport
from ..changes import Change, ChangeCause
from ..period import DAY
from .text import CENT, count_things, format_decimal, format_money, join_words, show_name

KEYS_NAMED = 3
# Each cause, where it added to the cost and where it took from it.
_CAUSES = {
    ChangeCause.REQUESTS: ("more requests", "fewer requests"),
    ChangeCause.REQUEST_SIZE: ("larger requests", "smaller requests"),
    ChangeCause.MODEL: ("a move to other models", "a move to other models"),
    ChangeCause.CACHING: ("worse caching", "better caching"),
    ChangeCause.PRICE: ("higher prices", "lower prices"),
}
_ADVICE = {
    ChangeCause.REQUESTS: "If the extra requests were not planned, look for a new job or a retry loop.",
    ChangeCause.REQUEST_SIZE: "Look for longer prompts or sessions, and trim or compact them earlier.",
    ChangeCause.MODEL: "Move back the work that does not need the more expensive model.",
    ChangeCause.CACHING: "Look at the cache misses, which say what stopped the cache from being read.",
    ChangeCause.PRICE: "Check whether a discount ended, or a faster tier or very long prompts came into use.",
}


def describe_total(report: BillReport) -> str:
    """Return one sentence with the total, its change and the main cause."""
    period = report.basis.period
    subject = f"{show_name(report.tenant)} spent" if report.tenant else "The total is"
    so_far = " so far" if period.first_day <= period.today <= period.last_day else ""
    total = f"{subject} {format_money(report.totals.cost)}{so_far}"
    if not report.previous_period:
        return f"{total}."
    change = report.total_change
    before = report.previous_period.title
    if not change.previous_cost:
        return f"{total}. Nothing was spent in the period before, {before}."
    if abs(change.amount) < CENT:
        return f"{total}, the same as in the period before, {before}."
    direction = "up" if change.amount > 0 else "down"
    preposition = "from" if report.previous_period.is_month else "compared with"
    start = f"{total}, {direction} {format_money(abs(change.amount))} {preposition} {before}"
    cause, amount = _rank_causes(change)[0]
    excess = abs(amount) - abs(change.amount)
    if abs(excess) < CENT:
        return f"{start}, all of it from {cause}."
    if excess < 0:
        return f"{start}, of which {format_money(abs(amount))} comes from {cause}."
    return f"{start}: {format_money(abs(amount))} comes from {cause}, and other changes offset part of that."


def list_causes(change: Change) -> list[tuple[str, Decimal]]:
    """Return the causes of half a cent or more, in words and with their dollars, the main one first."""
    return [(cause, amount) for cause, amount in _rank_causes(change) if abs(amount) >= CENT / 2]


def _rank_causes(change: Change) -> list[tuple[str, Decimal]]:
    """Return every cause in words with its dollars. The first did most to move the cost the way it went."""
    causes = sorted(change.causes.items(), key=lambda one: one[1], reverse=change.amount > 0)
    return [(_describe_cause(change, cause, amount), amount) for cause, amount in causes]


def advise_on_rise(change: Change) -> str:
    """Return what to do about the main cause of a rise, or nothing if the cost did not rise."""
    if not change.previous_cost or change.amount < CENT:
        return ""
    causes = change.causes
    return _ADVICE[max(causes, key=causes.__getitem__)]


def describe_main_cause(change: Change) -> str:
    """Return the main cause of a change in words, or "" if the change is under half a cent."""
    if abs(change.amount) < CENT / 2:
        return ""
    if not change.previous_cost and change.causes[ChangeCause.REQUESTS] == change.amount:
        return "new in this period"
    return _rank_causes(change)[0][0]


def describe_scope(report: BillReport) -> Iterator[str]:
    """Yield the sentences on what --where and --top leave out."""
    question = report.question
    yield from question.describe_scope()
    if report.budgets and question.where.keys() - {"tenant"}:
        yield "A budget counts all of its tenant's requests, also those that are not shown here."
    if question.top and report.rows_left_out:
        count = question.top + report.rows_left_out
        yield f"These are the {question.top:,} most expensive of {count:,} rows. The total covers them all."


def list_notices(report: BillReport) -> Iterator[str]:
    """Yield what whoever made the report should know."""
    yield from describe_scope(report)
    yield from describe_late_start(report)
    if report.previous_period and {*report.question.by} & {"hour", "day", "week", "month"}:
        yield (
            "Each day or hour is in only one period, so these rows show as new or gone. To see when the cost"
            " changed, leave out --compare, and let --since cover both periods."
        )
    yield from describe_unlisted_keys(report)
    if report.budgets is not None:
        yield from report.budgets.list_notices()


def describe_late_start(report: BillReport) -> Iterator[str]:
    """Yield a warning if the ledger has only a part of the period that is compared with."""
    previous = report.previous_period
    start = report.basis.ledger_start
    if previous and start and previous.start + 3 * DAY < start < previous.end:  # a weekend may be idle
        day = start.astimezone(previous.zone)
        yield f"The ledger begins on {day.day} {day:%B %Y}, so it has only a part of {previous.title}."


def describe_unlisted_keys(report: BillReport) -> Iterator[str]:
    """Yield a notice of what the keys that --tenants lacks have spent, naming the costliest."""
    if keys := report.unlisted_keys:
        named = [f"{key} ({format_money(cost)})" for key, cost in [*keys.items()][:KEYS_NAMED]]
        if len(keys) > KEYS_NAMED:
            named.append(count_things(len(keys) - KEYS_NAMED, "other"))
        yield make_printable(
            f"{format_money(sum(keys.values(), ZERO))} was spent by {count_things(len(keys), 'key')} that"
            f" --tenants does not list: {join_words(named)}. To bill the right team, add each to a --tenants"
            " file, or also give an earlier list of keys."
        )


def describe_missing_costs(report: BillReport) -> Iterator[str]:
    """Yield a sentence for each kind of cost that is not in the total."""
    total = report.total
    missing = []
    if total.unknown_requests:
        missing.append(f"{count_things(total.unknown_requests, 'request')} with no reported usage")
    if total.unpriced_requests:
        missing.append(f"{count_things(total.unpriced_requests, 'request')} to models with no price")
    if missing:
        yield f"The true cost may be higher. The total leaves out {join_words(missing)}."
    if total.unreported_cost:
        count = count_things(report.count_requests("unreported_cost"), "answer")
        cost = format_money(total.unreported_cost)
        yield f"{count} broke off with usage unreported. That is about {cost}, which is not in the total."
    if total.subscription_value:
        value = format_money(total.subscription_value)
        yield f"Subscriptions paid for requests worth {value}, which are not in the total."


def describe_extras(report: BillReport) -> Iterator[str]:
    """Yield a sentence each on measuring, settling, caching and double counting, if there was any."""
    totals = report.totals
    if report.measuring_cost:
        spent = format_money(totals.cost - report.measuring_cost)
        measuring = format_money(report.measuring_cost)
        yield f"The tenants spent {spent}. Measuring cost {measuring}, under the name {PROBES_TENANT}."
    if settled := report.count_requests("is_settled"):
        yield f"The token counts of {count_things(settled, 'request')} were confirmed by a later measurement."
    if totals.cache_savings >= CENT / 2:
        yield f"Caching saved {format_money(totals.cache_savings)}."
    elif totals.cache_savings <= -CENT / 2:
        loss = format_money(-totals.cache_savings)
        yield f"Caching cost {loss} more than it saved, because too little of what was cached was read again."
    if totals.double_counted_tokens:
        tokens = count_things(totals.double_counted_tokens, "token")
        yield f"Double counting would have added {format_money(totals.double_counted_cost)} ({tokens})."


def describe_prices(report: BillReport) -> Iterator[str]:
    """Yield a sentence for each discount that was applied, and one on where the prices are from."""
    for seller, multiplier, cost in report.discounts:
        percent = format_decimal(abs(1 - multiplier) * 100)
        kind = "discount" if multiplier < 1 else "surcharge"
        whose = f"{show_name(seller)}'s" if seller else "the"
        yield f"A {kind} of {percent}% on {whose} list prices is already in {format_money(cost)} of the cost."
    yield f"Prices are from {', then '.join(report.basis.price_sources)}, as of each request's date."


def _describe_cause(change: Change, cause: ChangeCause, amount: Decimal) -> str:
    """Return a cause in words for the way it moved the cost, such as "fewer requests"."""
    if cause is ChangeCause.MODEL and change.moved_to:
        pick = max if amount > 0 else min
        return f"a move to {show_name(pick(change.moved_to, key=change.moved_to.__getitem__))}"
    added, removed = _CAUSES[cause]
    return added if amount > 0 else removed
