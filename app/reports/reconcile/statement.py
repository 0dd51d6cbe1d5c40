"""What a seller billed, by UTC day and model, whichever reports said so."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime
from decimal import Decimal
from typing import TypeAlias

from ...config.errors import SetupError
from ...prices.rates import ZERO
from ..period import DAY
from .pages import Page
from .vendor import NO_MODEL, BilledItem, Report, TokenKind, Vendor

LineKey: TypeAlias = tuple[date, str]  # the day and the model


@dataclass
class BilledLine:
    counted: Counter[TokenKind] = field(default_factory=Counter)  # by the usage report
    charged: Counter[TokenKind] = field(default_factory=Counter)  # by the cost report, if it has quantities
    token_dollars: Decimal = ZERO
    other_dollars: Decimal = ZERO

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
    notices: list[str] = field(default_factory=list)


def make_statement(pages: Sequence[Page], vendor: Vendor, narrowing: Mapping[str, list[str]]) -> Statement:
    _refuse_overlaps(pages)
    statement = Statement(notices=list(_describe_unmatched(pages, narrowing)))
    costs: dict[date, list[BilledItem]] = defaultdict(list)  # of the whole account
    for page in pages:
        days = set(list_days(min(page.spans)[0].date(), max(page.spans)[0].date()) if page.spans else ())
        whole = {day for day in days if day <= find_last_whole_day(vendor, page.made_at)}
        statement.unfinished_days |= days - whole
        if Report.COST in page.reports:
            statement.days |= whole
        if Report.USAGE in page.reports:
            statement.counted_days |= whole
        for start, item in page.items:
            if item.report is Report.COST:
                costs[start.date()].append(item)
            if _is_chosen(item, narrowing):
                _add_item(statement, start.date(), item, vendor, page)
    statement.lumped_days = {day for day, items in costs.items() if _are_lumped(items)}
    # Costs can lag behind usage.
    used_days = {day for (day, _), line in statement.lines.items() if line.tokens} & statement.days
    statement.unfinished_days |= {day for day in used_days if day > max(costs, default=date.min)}
    statement.days -= statement.unfinished_days
    return statement


def find_last_whole_day(vendor: Vendor, moment: datetime) -> date:
    return (moment - vendor.delay).date() - DAY


def list_days(first: date, last: date) -> list[date]:
    return [first + number * DAY for number in range((last - first).days + 1)]


def _add_item(statement: Statement, day: date, item: BilledItem, vendor: Vendor, page: Page) -> None:
    tokens = {
        kind: count
        for kind, count in item.tokens.items()
        if not kind.tier or kind.tier != vendor.unbilled_tier
    }
    if item.model is None and any(tokens.values()):
        raise SetupError(f"{page.source}: its counts name no model; save it again, grouped by model")
    line = statement.lines[day, item.model or NO_MODEL]
    (line.charged if item.report is Report.COST else line.counted).update(tokens)
    line.token_dollars += item.token_dollars
    line.other_dollars += item.other_dollars
    if tokens:
        statement.counted_days.add(day)


def _refuse_overlaps(pages: Sequence[Page]) -> None:
    first_pages: dict[tuple[Report, datetime, str | None], Page] = {}
    for page in pages:
        for start, item in page.items:
            # Usage comes in several reports, each with models of its own.
            model = item.model if item.report is Report.USAGE else None
            first = first_pages.setdefault((item.report, start, model), page)
            if first is not page:
                what = f"the {item.report} of {start:%F}"
                raise SetupError(
                    f"{page.source}: it repeats {what} from {first.source}; each may come only once"
                )


def _is_chosen(item: BilledItem, narrowing: Mapping[str, list[str]]) -> bool:
    return all(item.owners[flag].lower() in map(str.lower, names) for flag, names in narrowing.items())


def _describe_unmatched(pages: Sequence[Page], narrowing: Mapping[str, list[str]]) -> Iterator[str]:
    for flag, names in narrowing.items():
        for page in pages:
            if page.items and not any(item.owners[flag] for _, item in page.items):
                raise SetupError(f"{page.source}: it has no ids for {flag} to choose from")
        for report in Report:
            found = {item.owners[flag] for page in pages for _, item in page.items if item.report is report}
            for name in names:
                if found and name.lower() not in map(str.lower, found):
                    others = ", ".join(sorted(filter(None, found))[:10])
                    yield f"The {report} report has nothing for {flag} {name}. It has {others}."


def _are_lumped(costs: Sequence[BilledItem]) -> bool:
    has_models = any(item.model for item in costs)
    return not has_models and any(item.model is None and item.other_dollars for item in costs)
