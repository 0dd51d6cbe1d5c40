"""What a seller billed, by UTC day and model, whichever reports said so."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date, datetime
from decimal import Decimal

from ...config.errors import SetupError
from ...prices.rates import ZERO
from ..period import DAY
from .owners import Narrowing, describe_unmatched, make_chooser
from .pages import Page
from .vendor import FREE_TIER, NO_MODEL, NO_PREMIUM, BilledItem, LineKey, Report, TokenKind, Vendor


@dataclass
class BilledLine:
    """What the seller billed for one model on one day."""

    counted: Counter[TokenKind] = field(default_factory=Counter)  # by the usage report
    charged: Counter[TokenKind] = field(default_factory=Counter)  # by the cost report, if it has quantities
    token_dollars: Decimal = ZERO
    other_dollars: Decimal = ZERO
    free: Counter[TokenKind] = field(default_factory=Counter)  # a part of `counted`
    tiers: set[str] = field(default_factory=set)  # those that its costs name
    premium: Decimal = NO_PREMIUM  # the highest of its costs
    cost_rows: int = 0  # of the cost report, each of which may be rounded

    @property
    def tokens(self) -> Counter[TokenKind]:
        return +self.counted or +self.charged


@dataclass
class Statement:
    lines: dict[LineKey, BilledLine] = field(default_factory=lambda: defaultdict(BilledLine))
    days: set[date] = field(default_factory=set)  # those whose costs are whole
    unfinished_days: set[date] = field(default_factory=set)
    counted_days: set[date] = field(default_factory=set)  # those that have token counts too
    lumped_days: set[date] = field(default_factory=set)  # those whose costs name no models
    items: list[tuple[date, BilledItem]] = field(default_factory=list)  # those that the flags chose
    notices: list[str] = field(default_factory=list)


def make_statement(pages: Sequence[Page], vendor: Vendor, narrowing: Narrowing) -> Statement:
    """Add up the pages' items that `narrowing` chooses, and work out which days the pages cover."""
    _refuse_overlaps(pages)
    statement = Statement(notices=list(describe_unmatched(pages, narrowing)))
    is_chosen = make_chooser(pages, narrowing)
    costs: dict[date, list[BilledItem]] = defaultdict(list)  # of the whole account
    for page in pages:
        days = _list_covered_days(page)
        whole = {day for day in days if day <= find_last_whole_day(vendor, page.made_at)}
        statement.unfinished_days |= days - whole
        if Report.COST in page.reports:
            statement.days |= whole
        if Report.USAGE in page.reports:
            statement.counted_days |= whole
        for start, item in page.items:
            if item.report is Report.COST:
                costs[start.date()].append(item)
            if is_chosen(item):
                _add_item(statement, start.date(), item, vendor, page)
    statement.lumped_days = {day for day, items in costs.items() if _are_lumped(items)}
    # Costs can lag behind usage, so a day with usage after the last cost is not finished.
    used_days = {day for (day, _), line in statement.lines.items() if line.tokens - line.free}
    last_cost_day = max(costs, default=date.min)
    statement.unfinished_days |= {day for day in used_days & statement.days if day > last_cost_day}
    statement.days -= statement.unfinished_days
    return statement


def find_last_whole_day(vendor: Vendor, moment: datetime) -> date:
    """Return the last day that the seller had finished reporting at `moment`."""
    return (moment - vendor.delay).date() - DAY


def list_days(first: date, last: date) -> list[date]:
    return [first + number * DAY for number in range((last - first).days + 1)]


def _list_covered_days(page: Page) -> set[date]:
    """Return every day from a page's first bucket to its last."""
    starts = [start.date() for start, _ in page.spans]
    return set(list_days(min(starts), max(starts))) if starts else set()


def _add_item(statement: Statement, day: date, item: BilledItem, vendor: Vendor, page: Page) -> None:
    """Add an item's tokens and dollars to its day and model, without the tier that the costs leave out.

    Raise SetupError if it has tokens and names no model.
    """
    tokens = {
        kind: count
        for kind, count in item.tokens.items()
        if not kind.tier or kind.tier != vendor.unbilled_tier
    }
    if item.model is None and any(tokens.values()):
        raise SetupError(f"{page.source}: its counts name no model; export it again, grouped by model")
    line = statement.lines[day, item.model or NO_MODEL]
    statement.items.append((day, item))
    for kind, count in tokens.items():
        if kind.tier == FREE_TIER:  # the ledger has them as standard tokens
            kind = TokenKind(kind.unit, None)
            if item.report is Report.USAGE:
                line.free[kind] += count
        if item.report is Report.COST:
            line.charged[kind] += count
        else:
            line.counted[kind] += count
    if item.token_dollars:
        line.premium = max(line.premium, item.premium)
    if item.tier and item.token_dollars:
        line.tiers.add(item.tier)
    if item.report is Report.COST:
        line.cost_rows += 1
    line.token_dollars += item.token_dollars
    line.other_dollars += item.other_dollars
    if tokens:
        statement.counted_days.add(day)


def _refuse_overlaps(pages: Sequence[Page]) -> None:
    """Raise if the same costs or counts come twice, in one file or in two."""
    first_pages: dict[tuple[Report, datetime, str | None], Page] = {}
    for page in pages:
        if repeated := page.find_repeated_bucket():
            cause = f"it repeats every row of {repeated:%F}, as if an export was pasted twice"
            raise SetupError(f"{page.source}: {cause}; remove the copy")
        for start, item in page.items:
            # Usage comes in several reports, each with models of its own.
            model = item.model if item.report is Report.USAGE else None
            first = first_pages.setdefault((item.report, start, model), page)
            if first is not page:
                what = f"the {item.report} of {start:%F}"
                raise SetupError(
                    f"{page.source}: it repeats {what} from {first.source}; give each day only once"
                )


def _are_lumped(costs: Sequence[BilledItem]) -> bool:
    """True if a day's costs are not grouped by model."""
    has_models = any(item.model for item in costs)
    return not has_models and any(item.model is None and item.other_dollars for item in costs)
