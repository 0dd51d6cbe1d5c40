"""A request with all that reports work out about it."""

from decimal import Decimal

from msgspec import Struct

from ..prices.cost import Cost
from ..prices.rates import ZERO
from ..records.record import Record
from .cache.misses import CacheFinding


class PricedRequest(Struct, gc=False):
    record: Record
    costs: list[Cost]  # one for each call
    unreported_cost: Decimal = ZERO  # an estimate of what a cut stream cost beyond `costs`
    finding: CacheFinding | None = None  # about its use of the prompt cache, if that was looked at
