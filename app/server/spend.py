"""Counts dollars for the metrics, at the report's prices. Only a gateway with a metrics port loads this."""

from collections import defaultdict
from collections.abc import Iterable

from ..config.printable import NO_NAME, make_printable
from ..config.settings import Settings
from ..config.tenants import read_tenants
from ..prices.book import PriceBook
from ..prices.price_file import read_prices
from ..records.metrics import OTHERS, Metrics
from ..records.record import Record
from ..records.tenants import find_tenant

# Callers choose both labels, so they are limited. The tenants of --tenants don't count toward the limit.
TENANT_LIMIT = 200
MODEL_LIMIT = 100
SERIES_LIMIT = 5000
# The price book is replaced this often, since it caches rates by terms that callers choose, such as the tier.
RECORDS_FOR_A_BOOK = 10_000


class _Labels:
    """A bounded set of values for one metric label. The `reserved` names don't count toward the limit."""

    def __init__(self, limit: int, reserved: Iterable[str] = ()) -> None:
        self._names = set(reserved)
        self._limit = limit + len(self._names)

    def choose(self, name: str) -> str:
        """Return the label for a name: the name itself, or "(other)" once the limit is reached."""
        if len(self._names) < self._limit:
            self._names.add(name)
        return make_printable(name) if name in self._names else OTHERS


class SpendCounter:
    def __init__(self, settings: Settings) -> None:
        """Read the --prices and --tenants files, and start with no dollars counted."""
        own_prices = read_prices(settings.prices) if settings.prices else None
        self._book = PriceBook(own_prices)
        self._priced = 0
        self._owners = read_tenants(settings.tenants)
        listed = (owner.tenant for owners in self._owners.by_key.values() for owner in owners)
        self._tenant_labels = _Labels(TENANT_LIMIT, [NO_NAME, *listed])
        self._model_labels = _Labels(MODEL_LIMIT)
        self._dollars: dict[tuple[str, str], float] = defaultdict(float)

    def add_to(self, metrics: Metrics) -> None:
        """Register the `cost_dollars` counter, and start receiving the records that `metrics` takes."""
        metrics.billing_consumers.append(self._take)
        meaning = "What requests cost, as far as was known when each ended."
        metrics.add_counters("cost_dollars", meaning, ["tenant", "model"], self._dollars)

    def _take(self, record: Record) -> None:
        """Price a record, and add its cost to the counter by tenant and model."""
        if not (record.charges or record.stated_cost):
            return  # such a request can name any model, and finding a new name's price is the slow part
        self._priced += 1
        if not self._priced % RECORDS_FOR_A_BOOK:
            self._book = PriceBook(self._book.own_prices)
        for cost in self._book.price(record):
            if cost.amount:
                owner = self._owners.find(record.key_hash, record.started_at)
                tenant = self._tenant_labels.choose(find_tenant(record, owner) or NO_NAME)
                labels = tenant, self._model_labels.choose(cost.tariff.name or NO_NAME)
                if labels not in self._dollars and len(self._dollars) >= SERIES_LIMIT:
                    labels = (OTHERS, OTHERS)
                self._dollars[labels] += float(cost.amount)
