"""A line item, and how a priced request becomes one for each of its calls."""

from collections.abc import Sequence
from datetime import datetime, tzinfo
from decimal import Decimal
from functools import lru_cache
from typing import NewType

from msgspec import Struct, json, to_builtins

from ...config.printable import make_printable
from ...config.tenants import KeyOwners
from ...prices.cost import Cost
from ...prices.doubts import Doubt
from ...prices.rates import ZERO
from ...prices.tariffs import Tariff
from ...records.record import PROBES_TENANT, Record
from ...records.tenants import find_tenant
from ...usage.charges import Caveat, Certainty
from ..cache.labels import list_cache_labels
from ..priced import PricedRequest
from ..reasons import list_reasons

Rough = NewType("Rough", Decimal)  # dollars that are on no bill, and are stored as floating point


class LineItem(Struct, omit_defaults=True, gc=False):
    """One priced call. Each field is a column, and one that was left at its default is null."""

    request: str
    started_at: datetime
    local_time: str  # this and the next two are in the report's time zone
    day: str
    month: str
    tenant: str | None = None
    user: str | None = None
    model: str | None = None
    seller: str | None = None
    deployment: str | None = None
    key: str | None = None
    session: str | None = None
    upstream: str | None = None
    outcome: str | None = None
    certainty: str | None = None
    requested_model: str | None = None
    request_id: str | None = None
    tags: dict[str, str] | None = None

    input_tokens: int = 0
    cache_creation_input_tokens: int = 0
    cache_read_input_tokens: int = 0
    output_tokens: int = 0
    cache_write_1h_tokens: int = 0  # this and the next are parts of cache_creation_input_tokens
    cache_write_12h_tokens: int = 0
    web_search_requests: int = 0

    cost: Decimal = ZERO
    cache_savings: Decimal = ZERO
    source: str | None = None  # the JSON of its `Source`, from which its tariff can be found again
    priced_as: str | None = None
    multiplier: Decimal | None = None
    exact_cost: Decimal = ZERO
    unreported_cost: Decimal = ZERO  # this and the next are beside the cost, and not in it
    subscription_value: Decimal = ZERO
    double_counted_tokens: int = 0
    double_counted_cost: Decimal = ZERO

    reasons: str | None = None  # as labels: the codes of why it is not exact
    costed_reason: str | None = None  # the one that its cost stands under, if it has a cost
    unpriced_model: str | None = None  # as the record names it
    settling_request: str | None = None  # what would fetch a batch's results
    is_incomplete: bool = False  # its usage or its price is missing, so the cost may be too low
    is_settled: bool = False  # it was stored as unverified, and a later measurement made it exact
    shared_request: str | None = None  # `request` again, if that has other line items too
    has_unlisted_key: bool = False  # --tenants was given, and does not say whose its key is

    # These are filled only if periods are compared. The rest of the cost is fees.
    billed_calls: int = 0  # 1 if it has tokens or a cost
    input_cost: Rough | None = None
    write_cost: Rough | None = None
    long_write_cost: Rough | None = None
    read_cost: Rough | None = None
    output_cost: Rough | None = None

    # These are filled only if cache misses are looked for.
    cache_labels: str | None = None
    lost_tokens: int = 0
    lost_cost: Decimal = ZERO
    long_lifetime_saving: Decimal = ZERO


def make_line_items(
    request: PricedRequest, zone: tzinfo, owners: KeyOwners, *, splits_costs: bool = False
) -> list[LineItem]:
    """Return a line item for each call of a request."""
    record = request.record
    costs = request.costs
    # This is several times quicker than `isoformat`.
    local_time = to_builtins(record.started_at.astimezone(zone))[:19].replace("T", " ")
    items = [_make_line_item(record, cost, local_time) for cost in costs]
    if owners.by_key:
        _add_owner(record, owners, items)
    if splits_costs:
        for item, cost in zip(items, costs, strict=True):
            _split_cost(item, cost)
    if len(items) > 1:
        for item in items:
            item.shared_request = record.id
    if request.unreported_cost:
        items[-1].unreported_cost = request.unreported_cost
    if record.double_counted_tokens:
        _add_double_counting(record, costs, items)
    if finding := request.finding:
        for item, cost in zip(items, costs, strict=True):
            item.cache_labels = _join_labels(list_cache_labels(finding, cost))
        if finding.miss:
            items[-1].lost_tokens = finding.miss.tokens
            items[-1].lost_cost = finding.miss.cost
        items[-1].long_lifetime_saving = finding.long_lifetime_saving or ZERO
    return items


def _make_line_item(record: Record, cost: Cost, local_time: str) -> LineItem:
    """Return one call's line item, with its names, counts and cost, and why that is not exact if it isn't."""
    call = cost.call
    tariff = cost.tariff
    item = LineItem(record.id, record.started_at, local_time, local_time[:10], local_time[:7])
    # Setting fields one by one takes a third of the time that so many keyword arguments would.
    item.tenant = record.tenant
    item.user = record.key_hash
    item.model = tariff.name or None
    item.seller = tariff.seller or None
    item.deployment = record.deployment
    item.key = record.key_hash
    item.session = record.session
    item.upstream = record.upstream
    item.outcome = record.outcome
    item.certainty = record.certainty
    item.requested_model = record.model
    item.request_id = record.request_id
    item.tags = record.tags
    item.input_tokens = call.input_tokens
    item.cache_creation_input_tokens = call.cache_creation_input_tokens
    item.cache_read_input_tokens = call.cache_read_input_tokens
    item.output_tokens = call.output_tokens
    item.cache_write_1h_tokens = call.cache_write_1h_tokens
    item.cache_write_12h_tokens = call.cache_write_12h_tokens
    item.web_search_requests = call.web_search_requests
    item.cost = cost.amount
    item.cache_savings = cost.cache_savings
    item.multiplier = cost.multiplier
    item.source, priced_as = _list_tariff_columns(tariff)
    if cost.rates:
        item.priced_as = priced_as
    if reasons := list_reasons(record, cost):
        codes = [reason.code for reason in reasons]
        item.reasons = _join_labels(codes)
        _explain(item, record, cost, codes[0])
    else:
        item.exact_cost = cost.amount
    if record.settling_facts and record.certainty is Certainty.EXACT:
        item.is_settled = True
    return item


def _join_labels(labels: Sequence[str]) -> str:
    """Return labels as one text, with a space on both sides of each. DuckDB reads that faster than a list."""
    return f" {' '.join(labels)} "


def _add_owner(record: Record, owners: KeyOwners, items: list[LineItem]) -> None:
    """Set the items' tenant and user from --tenants, or flag a key that those files don't list."""
    owner = owners.find(record.key_hash, record.started_at)
    for item in items:
        item.tenant = find_tenant(record, owner)
        if item.tenant == PROBES_TENANT:
            continue
        if not owner:
            item.has_unlisted_key = bool(record.key_hash)
        elif owner.user:
            item.user = owner.user


def _split_cost(item: LineItem, cost: Cost) -> None:
    """Set the item's cost for each kind of token, and count it as billed if it has tokens or a cost."""
    call = cost.call
    rates = cost.rates
    scale = cost.scale
    if cost.amount or call.input_tokens or call.output_tokens or call.prompt_tokens:
        item.billed_calls = 1
    if not rates:
        return
    item.input_cost = Rough(call.input_tokens * rates.input * scale)
    item.output_cost = Rough(cost.for_output)
    if call.cache_read_input_tokens:
        item.read_cost = Rough(call.cache_read_input_tokens * rates.read * scale)
    short_writes = call.cache_creation_input_tokens
    if call.cache_write_1h_tokens or call.cache_write_12h_tokens:
        short_writes -= call.cache_write_1h_tokens + call.cache_write_12h_tokens
        listed = call.cache_write_1h_tokens * rates.write_1h + call.cache_write_12h_tokens * rates.write_12h
        item.long_write_cost = Rough(listed * scale)
    if short_writes:
        item.write_cost = Rough(short_writes * rates.write * scale)


@lru_cache(maxsize=1024)
def _list_tariff_columns(tariff: Tariff) -> tuple[str, str | None]:
    """Return the values of the columns `source` and `priced_as` for a tariff."""
    return json.encode(tariff.source).decode(), tariff.priced_as


def _explain(item: LineItem, record: Record, cost: Cost, main_reason: str) -> None:
    """Set the item's columns that say what is missing from a cost that is not exact, and why."""
    item.is_incomplete = record.certainty is Certainty.UNKNOWN or cost.doubt is Doubt.NO_PRICE
    if cost.doubt is Doubt.SUBSCRIPTION:
        item.subscription_value = cost.subscription_value
    elif cost.doubt is Doubt.NO_PRICE:
        item.unpriced_model = cost.tariff.source.model
    elif cost.rates or cost.amount:
        item.costed_reason = main_reason
    if record.caveat is Caveat.BATCH_NOT_FETCHED:
        item.settling_request = _format_settling_request(record)


def _format_settling_request(batch: Record) -> str:
    """Say what to fetch for a batch. Anthropic's SDK would follow `results_url`, past the gateway."""
    get_batch = make_printable(f"GET {batch.path}/{batch.response_id or 'ID'}")
    if "/messages/" in batch.path:
        return f"{get_batch}/results"
    return f"{get_batch}, and then GET {batch.path.removesuffix('/batches')}/files/OUTPUT_FILE_ID/content"


def _add_double_counting(record: Record, costs: list[Cost], items: list[LineItem]) -> None:
    """Price the tokens that were taken out of input_tokens, as fresh input of the requested model."""
    index = 0
    if len(costs) > 1:
        requested_calls = (
            at for at, one in enumerate(costs) if record.model in (one.call.model, one.call.alias)
        )
        index = next(requested_calls, 0)
    item = items[index]
    cost = costs[index]
    item.double_counted_tokens = record.double_counted_tokens
    if cost.rates and cost.amount:
        item.double_counted_cost = record.double_counted_tokens * cost.rates.input * cost.scale
