"""The answer of `cache`: one loop over the scan, and its table."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import timedelta
from decimal import Decimal
from operator import attrgetter

from ...config.cache import CacheSettings
from ...usage.charges import Certainty
from ..dearest import count_rows_to_hold, keep_dearest
from ..formats.data import Figures
from ..formats.grid import Line
from ..formats.sheet import Headline, Sheet, SheetRow
from ..formats.text import count_things, format_decimal, format_money, format_share
from ..grouping import Grouping, RowKey, make_grouping
from ..inquiry import Inquiry, ShowProgress, open_inquiry
from .advice import OMISSIONS, advise
from .misses import Cause, MissFinder, Omission
from .sums import NO_LOSS, CacheRow

LOOK_BACK = timedelta(days=1)  # for the conversations that began before the period
_get_lost_cost = attrgetter("lost_cost")


def build_sheet(settings: CacheSettings, show_progress: ShowProgress | None = None) -> Sheet:
    grouping = make_grouping(settings)
    with open_inquiry(settings, show_progress) as inquiry:
        rows, total = _add_up(inquiry, grouping, settings)
    inquiry.basis.notices += grouping.list_notices()
    if settings.top:
        inquiry.basis.notices.append("--top keeps the rows that lost most. The total has every row.")
    return Sheet(
        "Prompt cache",
        inquiry.basis,
        Line(settings.groupings, ("requests", "hit rate", "cost", "lost"), "why, and what to change"),
        [_make_row(key, row) for key, row in rows.items()],
        _make_row((), total),
        _make_headlines(total),
        [*_list_notes(total)],
    )


def _add_up(
    inquiry: Inquiry, grouping: Grouping, settings: CacheSettings
) -> tuple[dict[RowKey, CacheRow], CacheRow]:
    """The rows that lost most come first."""
    rows, total, finder = defaultdict[RowKey, CacheRow](CacheRow), CacheRow(), MissFinder()
    start, most_rows = inquiry.basis.period.start, count_rows_to_hold(settings.by, settings.top)
    for record in inquiry.scan(since=start - LOOK_BACK):
        if record.endpoint == "other" or record.certainty is Certainty.FREE:
            continue
        costs = inquiry.book.price(record)
        finding = finder.examine(record, costs)
        if record.started_at < start or not (costs := grouping.select(record, costs)):
            continue
        total.add(finding, costs)
        for key, own in grouping.split(record, costs).items():
            rows[key].add(finding, own)
        if len(rows) > most_rows:
            keep_dearest(rows, settings.top or 0, _get_lost_cost)
    keep_dearest(rows, settings.top or len(rows), _get_lost_cost)
    if (memory := finder.conversations.shortest_memory) < LOOK_BACK:
        inquiry.basis.notices.append(
            "There were too many requests to remember: a miss after a pause of over"
            f" {count_things(memory // timedelta(minutes=1), 'minute')} may be missing."
        )
    return rows, total


def _make_row(key: RowKey, row: CacheRow) -> SheetRow:
    causes, saving = row.list_causes(), row.long_lifetime_saving
    advice = advise(causes[0], saving) if causes else None
    if causes:
        note = (
            ", ".join(f"{cause} {format_money(row.losses[cause].cost)}" for cause in causes) + f". {advice}"
        )
        note += f" {advise(Cause.EXPIRED, saving)}" if saving and causes[0] is not Cause.EXPIRED else ""
    else:
        omitted = sum(row.omissions.values())
        note = f"{count_things(omitted, 'request')} not examined." if omitted else ""
    amounts = (format_money(amount) if row.requests else "-" for amount in (row.cost, row.lost_cost))
    return SheetRow(
        Line(key, (f"{row.requests:,}", _format_hit_rate(row), *amounts), note), _describe(row, advice)
    )


def _describe(row: CacheRow, advice: str | None) -> Figures:
    losses, saving = ((cause, row.losses.get(cause, NO_LOSS)) for cause in Cause), row.long_lifetime_saving
    return {
        "requests": row.requests,
        "prompt_tokens": row.prompt_tokens,
        "cache_read_input_tokens": row.read_tokens,
        "hit_rate": round(row.read_tokens / row.prompt_tokens, 6) if row.prompt_tokens else None,
        "cost": format_decimal(row.cost),
        "lost_cost": format_decimal(row.lost_cost),
        "causes": {
            cause.value: {"requests": loss.requests, "tokens": loss.tokens, "cost": format_decimal(loss.cost)}
            for cause, loss in losses
        },
        "long_lifetime_saving": None if saving is None else format_decimal(saving),
        "advice": advice,
        "unpriced_misses": row.unpriced_misses,
        "estimated_misses": row.estimated_misses,
        "left_out": {omission.value: row.omissions.get(omission, 0) for omission in Omission},
    }


def _format_hit_rate(row: CacheRow) -> str:
    return format_share(Decimal(row.read_tokens), Decimal(row.prompt_tokens))


def _make_headlines(total: CacheRow) -> list[Headline]:
    if not total.requests:
        return []
    share = f" ({format_share(total.lost_cost, total.cost)})" if total.cost else ""
    misses = sum(loss.requests for loss in total.losses.values())
    return [
        Headline("Lost to misses", format_money(total.lost_cost), f"of {format_money(total.cost)}{share}"),
        Headline(
            "Hit rate", _format_hit_rate(total), f"of {count_things(total.prompt_tokens, 'prompt token')}"
        ),
        Headline("Misses", f"{misses:,}", f"in {count_things(total.requests, 'request')}"),
    ]


def _list_notes(total: CacheRow) -> Iterator[str]:
    for cause in total.list_causes():
        loss, advice = total.losses[cause], advise(cause, total.long_lifetime_saving, "over all rows")
        yield f"{cause}: {format_money(loss.cost)} in {count_things(loss.requests, 'request')}. {advice}"
    for text, requests in (
        *((OMISSIONS[omission], total.omissions.get(omission)) for omission in Omission),
        ("Missed at $0, since they have no price or ran under a plan", total.unpriced_misses),
        ("Missed at an estimated price (the report says why)", total.estimated_misses),
    ):
        if requests:
            yield f"{text}: {count_things(requests, 'request')}."
