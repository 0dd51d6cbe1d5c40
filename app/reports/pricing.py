"""Prices the requests of whole UTC days. Nothing about a request depends on which days are asked for."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, time
from typing import TypeAlias

from ..ledger.database import Database
from ..prices.book import PriceBook
from ..shapes.model import Shape
from ..usage.charges import Certainty
from .cache.misses import MissFinder
from .cache.turns import LOOK_BACK
from .evidence import Evidence
from .period import DAY
from .priced import PricedRequest
from .scan import scan
from .unreported import add_unreported_costs

_PROGRESS_REQUESTS = 5000

ShowProgress: TypeAlias = Callable[[float], None]  # it is told what share of the work is done


@dataclass(frozen=True)
class Pricer:
    book: PriceBook
    shapes_on_file: Sequence[Shape] = ()

    def price_days(
        self,
        database: Database,
        start: datetime,
        end: datetime,
        evidence: Evidence,
        show_progress: ShowProgress | None = None,
        finder: MissFinder | None = None,
    ) -> Iterator[PricedRequest]:
        """Yield the requests between two midnights in UTC, day by day. `finder` adds their cache misses."""

        def price_in_order() -> Iterator[PricedRequest]:
            """Yield the priced requests. With a finder, the day before is examined too, but not yielded."""
            first = start - LOOK_BACK if finder else start
            for count, record in enumerate(scan(database, first, end, evidence, self.shapes_on_file)):
                if show_progress and not count % _PROGRESS_REQUESTS:
                    show_progress((record.started_at - first) / (end - first))
                request = PricedRequest(record, self.book.price(record, evidence.figures))
                if finder and record.endpoint != "other" and record.certainty is not Certainty.FREE:
                    request.finding = finder.examine(record, request.costs)
                if record.started_at >= start:
                    yield request

        return add_unreported_costs(price_in_order())


def widen_to_utc_days(start: datetime, end: datetime) -> tuple[datetime, datetime]:
    """Return `start` rounded down and `end` rounded up to midnight in UTC."""
    first = datetime.combine(start.astimezone(UTC), time(), UTC)
    last = datetime.combine(end.astimezone(UTC), time(), UTC)
    return first, last if last == end else last + DAY
