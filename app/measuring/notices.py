"""What the operator is told of a measurement, and of a route that waits for one."""

from collections.abc import Iterator

from ..ledger.spending import Amount
from ..ledger.traffic import Backoff
from ..records.clock import format_time
from .ledger_store import LedgerStore
from .probes.driver import Measurement
from .queue import QueueEntry, Wait

_FINDINGS = {"same": "it counts as before", "absent": "one of its shapes no longer answers"}
_UPSTREAM_CHANGES = "the upstream's release, deployment or response format changes"


def describe_measurement(
    measurement: Measurement, store: LedgerStore, *, is_asked: bool = False
) -> Iterator[str]:
    """Yield a line for each thing that a measurement found or changed.

    Passed checks and repeated failures are left out, unless an operator asked for it (`is_asked`).
    """
    route = store.need.route
    for shape, finding in measurement.findings:
        if finding.status == "differs":
            yield f"withdrew the shape of {shape.route}, which failed its daily check: {finding.reason}"
        elif is_asked:
            yield f"checked {route}: {_FINDINGS[finding.status]}"
    for change in store.changes:
        yield f"measured {route}: shape {change.kind}: {change.detail}"
    if measurement.results and not measurement.has_failed and not store.changes:
        yield f"measured {route}: it counts as before"
    if store.backoff and (store.is_news or is_asked) and store.backoff.cause != "no_effect":
        yield f"{route} {describe_backoff(store.backoff)}"


def describe_backoff(backoff: Backoff) -> str:
    """Say why a route could not be measured, and when it is tried again. The route's name goes before."""
    why = _explain(backoff)
    if backoff.cause == "unmeasurable":
        until = f"until {format_time(backoff.until_us)}, or until {_UPSTREAM_CHANGES}"
        advice = "" if backoff.remedy else ". docs/measuring.md explains each reason"
        return f"can't be measured, and is left alone {until}: {why}{advice}"
    return f"could not be measured, and is tried again from {format_time(backoff.until_us)}: {why}"


def describe_next_step(entry: QueueEntry | None, backoff: Backoff | None, now_us: int) -> str:
    """Say what an unmarked route waits for, whether or not it is in the queue."""
    if entry and entry.wait is not Wait.BACKOFF:
        return describe_wait(entry)
    if backoff and now_us < backoff.until_us:
        return describe_backoff(backoff)
    waits = "waits for its next request, or for `measure --missing`"
    return f"{waits}. At the last try, {_explain(backoff)}" if backoff else waits


def reword_for_json(next_step: str) -> str:
    """Return a next step as `shapes --json` has it. Programs may match that text, so it does not change."""
    return next_step.replace(_UPSTREAM_CHANGES, "its pins or traits change")


def describe_wait(entry: QueueEntry) -> str:
    """Say what a queued route waits for, and what measuring it costs. The route's name goes before."""
    amount = entry.claim.amount
    traffic = format_dollars(entry.traffic_microdollars)
    cost = f"about {describe_amount(amount)}"
    match entry.wait:
        case Wait.NAME:
            return "has a name that is too long or not printable, so it is never probed"
        case Wait.LEASE:
            return "waits while its model is being measured"
        case Wait.TRAFFIC:
            return (
                f"waits until its model's traffic ({traffic} so far) has cost as much as measuring it"
                f" ({cost}); `measure --missing` does not wait"
            )
        case Wait.BUDGET if entry.claim.is_early:
            return (
                f"waits for its share of --measure-dollars and --measure-budget: measuring takes {cost}, and"
                f" gets only half of each until its model's traffic ({traffic} so far) has cost as much"
            )
        case Wait.BUDGET if entry.claim.deployments > 1:
            return (
                f"waits for room in --measure-dollars and --measure-budget: measuring its group takes {cost},"
                " and must leave a fifth of each to other models"
            )
        case Wait.BUDGET:
            return f"waits for room in --measure-dollars and --measure-budget: measuring takes {cost}"
    return f"waits for a gateway with UGW_MEASURE_KEY, or for `measure --missing`; measuring takes {cost}"


def _explain(backoff: Backoff) -> str:
    """Return the backoff's reason, and its remedy if it has one."""
    return f"{backoff.why}. To mend it: {backoff.remedy}" if backoff.remedy else backoff.why


def describe_amount(amount: Amount) -> str:
    return f"{format_dollars(amount.microdollars)} and {amount.tokens:,} input tokens"


def format_dollars(microdollars: int) -> str:
    """Return microdollars as text, such as "$1.25" or "under $0.01"."""
    return "under $0.01" if 0 < microdollars < 5000 else f"${microdollars / 10**6:,.2f}"
