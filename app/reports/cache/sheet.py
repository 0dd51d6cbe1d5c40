"""The answer of `cache`, as a sheet."""

from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from typing import NamedTuple, TextIO

from typing_extensions import override

from ...config.cache import CacheSettings
from ...config.questions import RowKey
from ..formats.data import Fields
from ..formats.grid import Line
from ..formats.sheet import Headline, Repeatable, Sheet
from ..formats.templates import render_page
from ..formats.text import count_things, format_decimal, format_money, format_share
from ..pricing import ShowProgress
from ..question import Question, ask
from .advice import OMISSIONS, advise, list_waste, warn_of_low_hit_rate
from .causes import MissCause
from .misses import Omission
from .sums import MOST_LOST_FIRST, NOTHING, CacheRow, add_up_cache, list_cache_rows


@contextmanager
def open_sheet(settings: CacheSettings, show_progress: ShowProgress | None = None) -> Iterator[Sheet]:
    """Price the period, find its cache misses, and give the sheet, which is valid inside this block."""
    with ask(settings, show_progress, finds_misses=True) as question:
        question.basis.notices += question.describe_scope()
        if settings.top:
            question.basis.notices.append("--top keeps the rows that lost most. The total has every row.")
        yield CacheSheet(question)


class CacheSheet(Sheet):
    def __init__(self, question: Question) -> None:
        """Add up the total. The rows are read later, with the greatest loss first."""
        self.sums = total = add_up_cache(question.items)
        ranking = MOST_LOST_FIRST._replace(top=question.top)
        super().__init__(
            "Prompt cache",
            question.basis,
            Line(question.by, ("requests", "hit rate", "cost", "lost"), "why, and what to change"),
            Repeatable(lambda: map(ShownCacheRow, list_cache_rows(question.items, question.by, ranking))),
            ShownCacheRow(total),
            _make_headlines(total),
            [*_describe_causes(total), *_describe_omissions(total)],
        )

    @override
    def write_page(self, out: TextIO) -> None:
        lines = ((line, None) for line in self.list_lines())
        render_page("cache.html", self.title, self.basis, out, lines=lines, **self.list_template_values())

    def list_template_values(self) -> dict[str, object]:
        """Return the variables that the template `waste.html` needs."""
        return {
            "sheet": self,
            "lead": _summarize(self.sums),
            "waste": list_waste(self.sums),
            "low_hit_rate": warn_of_low_hit_rate(self.sums),
            "omissions": [*_describe_omissions(self.sums)],
        }


class ShownCacheRow(NamedTuple):
    sums: CacheRow

    @property
    def key(self) -> RowKey:
        return self.sums.key

    @property
    def line(self) -> Line:
        """The row for people: its requests, hit rate, cost and lost dollars, with the causes and advice."""
        row = self.sums
        counted = self.sums.counted
        amounts = ("-", "-")
        if counted.requests:
            amounts = (format_money(counted.cost), format_money(row.lost_cost))
        return Line(row.key, (f"{counted.requests:,}", _format_hit_rate(row), *amounts), _explain(row))

    @property
    def figures(self) -> Fields:
        """The row's fields in CSV and JSON."""
        row = self.sums
        counted = self.sums.counted
        saving = row.long_lifetime_saving
        advice = [*(advise(row, cause) for cause in row.list_causes()[:1]), warn_of_low_hit_rate(row)]
        prompt = counted.prompt_tokens
        read = counted.cache_read_input_tokens
        losses = ((cause, row.losses.get(cause, NOTHING)) for cause in MissCause)
        return {
            "requests": counted.requests,
            "prompt_tokens": prompt,
            "cache_read_input_tokens": read,
            "hit_rate": round(read / prompt, 6) if prompt else None,
            "cost": format_decimal(counted.cost),
            "lost_cost": format_decimal(row.lost_cost),
            "causes": {
                cause.value: {
                    "requests": loss.requests,
                    "tokens": loss.lost_tokens,
                    "cost": format_decimal(loss.lost_cost),
                }
                for cause, loss in losses
            },
            "long_lifetime_saving": None if saving is None else format_decimal(saving),
            "advice": " ".join(filter(None, advice)) or None,
            "unpriced_misses": row.unpriced_misses,
            "estimated_misses": row.estimated_misses,
            "left_out": {omission.value: row.omissions.get(omission, 0) for omission in Omission},
            "unexplained_low_hit_rate": row.has_unexplained_low_hit_rate,
        }


def _explain(row: CacheRow) -> str:
    """Return a row's note: what each cause lost and what to change, or else how much was not examined."""
    sentences: list[str] = []
    if causes := row.list_causes():
        losses = ", ".join(f"{cause} {format_money(row.losses[cause].lost_cost)}" for cause in causes)
        sentences += f"{losses}.", advise(row, causes[0])
        if row.long_lifetime_saving and causes[0] is not MissCause.EXPIRED:
            sentences.append(advise(row, MissCause.EXPIRED))
    elif omitted := sum(row.omissions.values()):
        sentences.append(f"No miss found; {count_things(omitted, 'request')} not examined.")
    return " ".join(filter(None, [*sentences, warn_of_low_hit_rate(row)]))


def _format_hit_rate(row: CacheRow) -> str:
    return format_share(Decimal(row.counted.cache_read_input_tokens), Decimal(row.counted.prompt_tokens))


def _make_headlines(total: CacheRow) -> list[Headline]:
    """Return three headlines: the dollars lost to misses, the hit rate and the number of misses.

    Return none if no request has counts that can be trusted.
    """
    if not total.counted.requests:
        return []
    share = f" ({format_share(total.lost_cost, total.counted.cost)})" if total.counted.cost else ""
    misses = sum(loss.requests for loss in total.losses.values())
    return [
        Headline(
            "Lost to misses", format_money(total.lost_cost), f"of {format_money(total.counted.cost)}{share}"
        ),
        Headline(
            "Hit rate",
            _format_hit_rate(total),
            f"of {count_things(total.counted.prompt_tokens, 'prompt token')}",
        ),
        Headline("Misses", f"{misses:,}", f"in {count_things(total.counted.requests, 'request')}"),
    ]


def _summarize(total: CacheRow) -> str:
    """Return one sentence on what misses lost, or that none was found, or that nothing could be checked."""
    if not total.counted.requests:
        return "No request could be checked for cache misses."
    if not total.losses:
        return "No cache miss was found."
    lost = format_money(total.lost_cost)
    return f"Cache misses lost {lost} of the {format_money(total.counted.cost)} that could be checked."


def _describe_causes(total: CacheRow) -> Iterator[str]:
    """Yield each cause's cost and advice, costliest first, and then any warning of a low hit rate."""
    for cause in total.list_causes():
        loss = total.losses[cause]
        advice = advise(total, cause, "over all rows")
        yield f"{cause}: {format_money(loss.lost_cost)} in {count_things(loss.requests, 'request')}. {advice}"
    if warning := warn_of_low_hit_rate(total):
        yield warning


def _describe_omissions(total: CacheRow) -> Iterator[str]:
    """Yield a sentence for each kind of request that was left out, and for unpriced and estimated misses."""
    for text, requests in (
        *((OMISSIONS[omission], total.omissions.get(omission)) for omission in Omission),
        (
            "Misses that count as $0, because the model has no price or a subscription paid",
            total.unpriced_misses,
        ),
        ("Misses whose price is an estimate (`report` says why)", total.estimated_misses),
    ):
        if requests:
            yield f"{text}: {count_things(requests, 'request')}."
