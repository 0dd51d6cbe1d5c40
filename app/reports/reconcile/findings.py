"""Sums a reconciliation's rows into the few findings that explain the difference, in a team lead's words."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from decimal import Decimal

from ...prices.rates import ZERO
from ..formats.text import CENT, count_things, format_decimal, format_money
from .build import Reconciliation
from .compare import Difference
from .owners import find_bypassers
from .ratios import Ratio
from .vendor import NO_MODEL, LineKey, Report

MOST_FINDINGS = 5
_MOST_RATIOS = 3
_SMALLEST_SHARE = Decimal("0.001")  # of a finding, for a day or a model to be named in it

_ADD_COUNTS = (
    "The files have no token counts by model for those days. To tell prices from missing traffic,"
    " give both {seller}'s cost export and its usage export, each grouped by model."
)
# What each kind of finding says, and what to do about it.
_SUMMARY_AND_ADVICE = {
    "unchecked": (
        "{dollars} of usage was not checked, because the cost report lacks those days.",
        "Export the costs for the whole period again, or choose the days with --since and --until.",
    ),
    "unrecorded": (
        "Billed {dollars} for tokens that the gateway did not record.",
        "Send all traffic through the gateway. To check only the gateway's share of the account,"
        " add --api-key-id or {account_flag} with the one that it uses.",
    ),
    "cut": (
        "Cancelled streams, which reported no usage, explain about {dollars} of the bill.",
        "There is nothing to do. This does not count against the tolerance.",
    ),
    "free": (
        "The ledger charges {dollars} for free tokens, which {seller} gives for sharing data.",
        "Keep your prices as they are. The gateway can't tell which requests were free.",
    ),
    "above": (
        "Billed {dollars} above your prices, for the same tokens.",
        "Check your contract, and ask {seller} about it. If list prices have risen, add --update-prices.",
    ),
    "below": (
        "Billed {dollars} below your prices, for the same tokens.",
        "If your contract has lower prices, put them in a file for --prices.",
    ),
    "unpriced": (
        "Billed {dollars} for models whose price the gateway does not know.",
        "Run `usage-gateway report`, which prints the lines to add to --prices.",
    ),
    "excess": (
        "The ledger has {dollars} of tokens that {seller} did not bill.",
        "Check whether some traffic is billed to another account. If none is, run `usage-gateway report`"
        " to see which counts are not exact.",
    ),
    "billed_more": ("Billed {dollars} more than the ledger has.", _ADD_COUNTS),
    "billed_less": ("Billed {dollars} less than the ledger has.", _ADD_COUNTS),
    "fees": (
        "The two differ by {dollars} in charges with no token counts, such as searches or images.",
        "Look them up in {seller}'s cost report. The gateway prices only some of them.",
    ),
    "rounding": (
        "The two differ by {dollars} in amounts so small that they may be rounding.",
        "If the export is rounded to the cent, allow for that with a higher --tolerance.",
    ),
}
_PASTE = (
    "If that is your contract, put these lines in your --prices file, in place of any with the same heading:"
)
_GAP_NOTES = {
    "unknown": "On those days, {} ended with no usage.",
    "batch": "{} made or fetched a batch, whose tokens are recorded only when its results are fetched.",
}


@dataclass
class BillFinding:
    """One reason why the bill and the ledger differ. Its fields are those of the JSON."""

    kind: str
    dollars: Decimal  # never negative
    days: set[date]
    models: list[str]  # costliest first
    summary: str
    advice: str
    add_to_prices: str = ""


def list_findings(result: Reconciliation) -> list[BillFinding]:
    """Return the costliest findings first, and none that is small beside the tolerance."""
    amounts: dict[str, dict[LineKey, Decimal]] = {kind: {} for kind in _SUMMARY_AND_ADVICE}
    amounts["unchecked"] = {(day, NO_MODEL): cost for day, cost in result.unchecked.items()}
    for row in result.rows:
        for kind, dollars in _split_difference(row):
            amounts[kind][row.day, row.model] = abs(dollars)
    findings = [_make_finding(result, kind, by_row) for kind, by_row in amounts.items()]
    if result.agrees:
        findings = [one for one in findings if one.kind != "rounding" and one.dollars >= CENT]
    # If the two differ, at least one finding is above this share of the tolerance.
    findings = [one for one in findings if one.dollars > result.allowed_difference / len(_SUMMARY_AND_ADVICE)]
    findings.sort(key=lambda one: -one.dollars)
    for finding in findings:
        _add_evidence(finding, result)
    return findings[:MOST_FINDINGS]


def _split_difference(row: Difference) -> Iterator[tuple[str, Decimal]]:
    """Yield each kind of finding with its part of the row's difference."""
    yield "cut", row.cut_estimate
    if not row.is_counted:
        rest = row.amount - row.cut_estimate
        if abs(rest) <= row.rounding:
            yield "rounding", rest
        else:
            yield "billed_more" if rest > 0 else "billed_less", rest
        return
    yield "unrecorded", row.causes["unrecorded"] - row.cut_estimate
    yield "excess", row.causes["excess"]
    yield "fees", row.causes["other"]
    yield "free", row.free_tokens_cost
    if not row.is_priced:
        yield "unpriced", row.price_gap
    elif row.is_dearer:
        yield "above", row.price_gap
    elif row.is_cheaper:
        yield "below", row.price_gap
    else:
        yield "rounding", row.price_gap


def _make_finding(result: Reconciliation, kind: str, by_row: Mapping[LineKey, Decimal]) -> BillFinding:
    """Return one kind of finding, with its total, its advice, and the days and models that matter in it."""
    dollars = sum(by_row.values(), ZERO)
    days: set[date] = set()
    by_model: dict[str, Decimal] = {}
    for (day, model), amount in by_row.items():
        # A tiny amount, such as one request that was billed after midnight, would blur the days.
        if amount > dollars * _SMALLEST_SHARE:
            days.add(day)
            by_model[model] = by_model.get(model, ZERO) + amount
    models = sorted(filter(None, by_model), key=lambda model: -by_model[model])
    vendor = result.vendor
    summary, advice = (
        text.format(dollars=format_money(dollars), seller=vendor.name, account_flag=vendor.account_flag)
        for text in _SUMMARY_AND_ADVICE[kind]
    )
    return BillFinding(kind, dollars, days, models, summary, advice)


def _add_evidence(finding: BillFinding, result: Reconciliation) -> None:
    """Start a finding's advice with what else the reports show: a key's name, or a steady ratio."""
    facts: list[str] = []
    if finding.kind in ("unrecorded", "billed_more"):
        facts = _describe_bypassers(result) or _describe_gaps(result, finding.days)
    elif finding.kind == "above":
        facts = _describe_ratios([ratio for ratio in result.ratios if ratio.is_dearer])
    elif finding.kind == "below" and result.discounts:
        facts = _describe_ratios(result.discounts)
        finding.advice = _PASTE
        finding.add_to_prices = "\n\n".join(ratio.add_to_prices for ratio in result.discounts)
    finding.advice = " ".join([*facts, finding.advice])


def _describe_bypassers(result: Reconciliation) -> list[str]:
    """Return a sentence on whose use equals what the ledger lacks, in tokens or else in dollars, if any."""
    tokens = {}
    dollars = {}
    for row in result.rows:
        tokens[row.day, row.model] = float(row.unrecorded_tokens)
        # A key's dollars include its fees.
        dollars[row.day, row.model] = float(max(row.amount - row.causes["rate"] - row.cut_estimate, ZERO))
    for report, missing in ((Report.USAGE, tokens), (Report.COST, dollars)):
        if owners := find_bypassers(result.billed_items, report, missing):
            return [f"That matches the use of {owners}, which seems to go around the gateway."]
    return []


def _describe_gaps(result: Reconciliation, days: set[date]) -> list[str]:
    """Return sentences that count the gateway's requests on those days whose tokens the ledger may lack."""
    gaps = sum((result.gaps[day] for day in days), Counter[str]())
    return [note.format(count_things(gaps[gap], "request")) for gap, note in _GAP_NOTES.items() if gaps[gap]]


def _describe_ratios(ratios: Sequence[Ratio]) -> list[str]:
    """Return a sentence for each of the first three ratios, on what share of the list price was billed."""
    sentences = []
    for ratio in ratios[:_MOST_RATIOS]:
        section, name = ratio.heading
        first, *later = ratio.stretches
        subject = "The bill" if section == "sellers" else name
        text = f"{subject} is at {format_decimal(100 * first.multiplier)}% of the list price"
        for stretch in later:
            text += f", then {format_decimal(100 * stretch.multiplier)}% from {stretch.first_day}"
        sentences.append(f"{text}.")
    return sentences
