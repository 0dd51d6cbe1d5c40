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
from .vendor import NO_MODEL, Item, TokenKind, Vendor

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
    statement, costed_days, itemized_days = Statement(), set[date](), set[date]()
    _refuse_overlaps(pages)
    for page in pages:
        days = set(list_days(min(page.spans)[0].date(), max(page.spans)[0].date())) if page.spans else set()
        whole = {day for day in days if day <= find_last_whole_day(vendor, page.made_at)}
        statement.unfinished_days |= days - whole
        statement.days |= whole if True in page.kinds else set()
        statement.counted_days |= whole if False in page.kinds else set()
        for start, item in page.items:
            if (day := start.date()) in whole and item.is_cost:
                costed_days.add(day)
                if item.model is not None:
                    itemized_days.add(day)
                elif item.other_dollars:
                    statement.lumped_days.add(day)
            if day in whole and _is_chosen(item, narrowing):
                _add_item(statement, day, item, vendor, page)
    statement.lumped_days -= itemized_days
    # Costs can lag behind usage.
    used_days = {day for (day, _), line in statement.lines.items() if line.tokens}
    statement.unfinished_days |= {
        day for day in used_days & statement.days if day > max(costed_days, default=date.min)
    }
    statement.days -= statement.unfinished_days
    statement.notices += _describe_unmatched(pages, narrowing)
    return statement


def find_last_whole_day(vendor: Vendor, moment: datetime) -> date:
    return (moment - vendor.delay).date() - DAY


def list_days(first: date, last: date) -> list[date]:
    return [first + number * DAY for number in range((last - first).days + 1)]


def _add_item(statement: Statement, day: date, item: Item, vendor: Vendor, page: Page) -> None:
    tokens = {
        kind: count
        for kind, count in item.tokens.items()
        if not kind.tier or kind.tier != vendor.unbilled_tier
    }
    if item.model is None and any(tokens.values()):
        raise SetupError(f"{page.source}: its counts name no model; save it again, grouped by model")
    line = statement.lines[day, item.model or NO_MODEL]
    (line.charged if item.is_cost else line.counted).update(tokens)
    line.token_dollars += item.token_dollars
    line.other_dollars += item.other_dollars
    if tokens:
        statement.counted_days.add(day)


def _refuse_overlaps(pages: Sequence[Page]) -> None:
    first_pages: dict[tuple[bool, datetime, str | None], Page] = {}
    for page in pages:
        for start, item in page.items:
            # Usage comes in several reports, each with models of its own.
            first = first_pages.setdefault((item.is_cost, start, None if item.is_cost else item.model), page)
            if first is not page:
                what = f"the {'costs' if item.is_cost else 'usage'} of {start:%F}"
                raise SetupError(
                    f"{page.source}: it repeats {what} from {first.source}; each may come only once"
                )


def _is_chosen(item: Item, narrowing: Mapping[str, list[str]]) -> bool:
    return all(item.owners[flag].lower() in map(str.lower, names) for flag, names in narrowing.items())


def _describe_unmatched(pages: Sequence[Page], narrowing: Mapping[str, list[str]]) -> Iterator[str]:
    for flag, names in narrowing.items():
        for page in pages:
            if page.items and not any(item.owners[flag] for _, item in page.items):
                raise SetupError(f"{page.source}: it has no ids for {flag} to choose from")
        for is_cost, report in ((True, "cost"), (False, "usage")):
            found = {item.owners[flag] for page in pages for _, item in page.items if item.is_cost == is_cost}
            for name in names:
                if found and name.lower() not in map(str.lower, found):
                    others = ", ".join(sorted(filter(None, found))[:10])
                    yield f"The {report} report has nothing for {flag} {name}. It has {others}."
