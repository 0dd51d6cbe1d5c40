"""What a record cost. A cost is exact only if its counts are, and its price is known.

A price is known if the seller stated the cost, if the seller is evident and has one price, if a layer's
figure agrees with the list, or if the operator says so. `Doubt` says why it may still not be exact.
"""

from collections.abc import Iterator
from datetime import datetime
from decimal import Decimal

from msgspec import Struct, structs

from ..records.record import Record
from ..usage.batches import BAND_TOKENS
from ..usage.charges import Caveat, Certainty, Charge, list_calls
from .asked import adjust_rates, fill_in_terms, may_hide_writes, price_hidden_writes
from .doubts import Doubt
from .price_file import OwnPrices
from .price_list import BUNDLED, PriceList
from .rates import WAIVED, ZERO, Rates, has_standard_terms
from .sellers import read_dollars
from .sources import Source
from .tariffs import Tariff

TARIFFS_KEPT = 20_000  # callers choose the names
_ROUNDING_SHARE, _ROUNDING_DOLLARS = Decimal("1e-4"), Decimal("1e-9")
_FINEST_SCALE = Decimal("1e-8")


class Cost(Struct, gc=False):
    """Of one call. A request with no charges has one of these too, with no tokens."""

    call: Charge  # on the terms by which it was priced
    tariff: Tariff
    rates: Rates | None
    amount: Decimal = ZERO
    for_output: Decimal = ZERO  # a part of the amount
    cache_savings: Decimal = ZERO
    doubt: Doubt | None = None
    subscription_value: Decimal = ZERO  # what it would have cost without its plan
    # What was paid for each dollar of `rates`, after a multiplier, a stated figure or a plan.
    scale: Decimal = Decimal(1)
    is_under_plan: bool = False

    def rescale(self, factor: Decimal) -> None:
        self.amount *= factor
        self.for_output *= factor
        self.cache_savings *= factor
        self.scale *= factor


class PriceBook:
    def __init__(self, own: OwnPrices | None = None, price_list: PriceList = BUNDLED) -> None:
        self.own, self.price_list = own or OwnPrices(), price_list
        self._tariffs: dict[tuple[object, ...], Tariff] = {}
        self._makers: dict[str, set[str]] = {}  # by upstream
        # By upstream, deployment and model: whether any figure that it stated agrees with the list.
        self._agreements: dict[tuple[str, str | None, str], bool] = {}
        # A period's records that state a cost. They are read only as far as some price depends on them.
        self.stated_costs: Iterator[Record] = iter(())

    def price(self, record: Record) -> list[Cost]:
        costs = self._price_by_list(record)
        tariff, usage = costs[-1].tariff, record.upstream_usage if record.charges else None
        if record.subscription == "plan" or tariff.is_plan:
            for cost in costs:
                cost.subscription_value, cost.is_under_plan = cost.amount, True
                cost.doubt = Doubt.SUBSCRIPTION if cost.amount or cost.doubt else None
                cost.rescale(ZERO)
        elif usage and tariff.read_stated_cost and (charged := tariff.read_stated_cost(usage)) is not None:
            # OpenRouter does not bill what a vendor charges on the caller's own key, and only reckons it.
            _take_figure(costs, charged, Doubt.FIGURE_ALONE if usage.get("is_byok") else None)
        elif not (tariff.entry and _is_all_tokens(record)) and (figure := _read_figure(record)):
            # A layer that has left out the writes has left them out of its figure too.
            if not _agrees(figure, costs) and costs[-1].doubt is not Doubt.WRITES_HIDDEN:
                is_listed = all(cost.rates for cost in costs)
                _take_figure(costs, figure, Doubt.FIGURE_DIFFERS if is_listed else Doubt.FIGURE_ALONE)
        else:
            for cost in costs:
                if cost.amount and not cost.doubt:
                    cost.doubt = self._doubt_source(cost.tariff)
        for cost in costs:
            if cost.tariff.multiplier != 1:
                cost.rescale(cost.tariff.multiplier)
        return costs

    def read_stated_costs(self, until_confirmed: tuple[str, str | None, str] | None = None) -> None:
        for record in self.stated_costs:
            self._note_figure(record)
            if until_confirmed and self._agreements.get(until_confirmed):
                return

    def find_rates(self, upstream: str, call: Charge, moment: datetime) -> Rates | None:
        """The list's rates for a model, with no record to say more of it."""
        return Tariff(Source(upstream, call.model or ""), self.own, self.price_list).get_rates(call, moment)

    def list_priced_as(self) -> set[tuple[str, str]]:
        """Each model that was priced, as its records name it, with the listing that priced it."""
        return {(one.source.model, one.priced_as) for one in self._tariffs.values() if one.priced_as}

    def _price_by_list(self, record: Record) -> list[Cost]:
        if record.charges:
            return [self._price_call(record, call) for call in list_calls(record.charges)]
        alias = record.routed_model and record.model
        call = Charge(record.routed_model or record.model or record.served_model, 0, 0, 0, 0, alias=alias)
        return [Cost(call, self._find_tariff(record, call), None)]

    def _price_call(self, record: Record, call: Charge) -> Cost:
        tariff, asked, is_as_asked = self._find_tariff(record, call), record.asked, False
        if asked:
            call, is_as_asked = fill_in_terms(call, asked, record)
        if not (rates := tariff.get_rates(call, record.started_at)):
            is_charged = any(call.buckets) or call.web_search_requests
            return Cost(call, tariff, None, doubt=Doubt.NO_PRICE if is_charged else None)
        if asked and rates is not WAIVED:
            rates = adjust_rates(rates, asked, record, tariff.listing)
        listed = rates.apply(call)
        amount, doubt = listed.amount, listed.doubt
        if tariff.source.deployment and may_hide_writes(call, rates, record, tariff.listing):
            doubt = Doubt.WRITES_HIDDEN
            amount += price_hidden_writes(call, rates, asked)
        elif is_as_asked:
            doubt = doubt or Doubt.AS_ASKED
        elif record.unpriced_parts:
            doubt = doubt or Doubt.UNPRICED_PART
        elif record.subscription:
            doubt = doubt or Doubt.OVERAGE
        elif _may_straddle_threshold(call, tariff):
            doubt = doubt or Doubt.SUMMED
        return Cost(call, tariff, rates, amount, listed.for_output, listed.cache_savings, doubt)

    def _find_tariff(self, record: Record, call: Charge) -> Tariff:
        # A layer hands the paths under a vendor's name to that vendor as they are.
        has_real_name = bool(record.litellm_version and call.alias) or record.path.startswith("/anthropic/")
        key = (
            record.upstream or "",
            call.model or "",
            call.alias,
            record.deployment,
            record.api_host,
            has_real_name,
        )
        if not (tariff := self._tariffs.get(key)):
            if len(self._tariffs) >= TARIFFS_KEPT:
                self._tariffs.clear()
            tariff = self._tariffs[key] = Tariff(Source(*key), self.own, self.price_list)
            tariff.upstreams_makers = self._makers.setdefault(tariff.source.upstream, set())
            if tariff.listing:
                tariff.upstreams_makers.add(tariff.listing.provider)
        return tariff

    def _note_figure(self, record: Record) -> None:
        if not record.deployment or len(record.charges) != 1:
            return
        key = (record.upstream or "", record.deployment, record.charges[0].model or "")
        if self._agreements.get(key) or not (figure := _read_figure(record)):
            return
        costs = self._price_by_list(record)
        # If the deployment chose other terms by itself, an answer that names none may have had them too.
        is_usual = record.asked is not None or has_standard_terms(costs[-1].call)
        if is_usual and _agrees(figure, costs):
            self._agreements[key] = True
        elif record.certainty is Certainty.EXACT and not any(cost.doubt for cost in costs):
            self._agreements[key] = False

    def _doubt_source(self, tariff: Tariff) -> Doubt | None:
        """For a request that states no cost."""
        if tariff.entry:
            return None
        source = tariff.source
        key = (source.upstream, source.deployment, source.model)
        if source.deployment and not self._agreements.get(key):
            self.read_stated_costs(until_confirmed=key)
        agrees = self._agreements.get(key)
        return tariff.unconfirmed if agrees is None else None if agrees else Doubt.DEPLOYMENT_DIFFERS


def _is_all_tokens(record: Record) -> bool:
    """Otherwise the operator's rates can't price it, as with an image."""
    return bool(record.charges) and record.caveat is not Caveat.UNCOUNTED_PART


def _may_straddle_threshold(call: Charge, tariff: Tariff) -> bool:
    """The counts of a batch add up its requests, and those of a search the prompts of its loop."""
    if call.web_search_requests:
        return tariff.changes_between(1, call.prompts_up_to or call.buckets.prompt_tokens)
    top = call.prompts_up_to
    return top is not None and tariff.changes_between(top - BAND_TOKENS + 1, top)


def _read_figure(record: Record) -> Decimal | None:
    """What a layer says that the request cost."""
    # LiteLLM prices an advisor's and a fallback's calls as the requested model's.
    if record.certainty is Certainty.FREE or len(record.charges) > 1:
        return None
    if record.stated_cost:
        return read_dollars(record.stated_cost)
    usage = record.upstream_usage
    return read_dollars(usage["cost"]) if usage and "cost" in usage else None


def _agrees(figure: Decimal, costs: list[Cost]) -> bool:
    """Also if it leaves out the searches or the cache writes, as some releases of LiteLLM do."""
    amount = searches = writes = ZERO
    for cost in costs:
        if not cost.rates:
            return False
        amount += cost.amount
    if abs(figure - amount) <= (tolerance := figure * _ROUNDING_SHARE + _ROUNDING_DOLLARS):
        return True
    for cost in costs:
        assert cost.rates
        searches += cost.call.web_search_requests * cost.rates.search
        only_writes = structs.replace(
            cost.call, input_tokens=0, cache_read_input_tokens=0, output_tokens=0, web_search_requests=0
        )
        writes += cost.rates.apply(only_writes).amount
    return any(abs(figure + part - amount) <= tolerance for part in (searches, writes, searches + writes))


def _take_figure(costs: list[Cost], figure: Decimal, doubt: Doubt | None) -> None:
    """Shares it among the calls as the list would."""
    listed = sum(cost.amount for cost in costs)
    for cost in costs:
        cost.rescale((figure / listed).quantize(_FINEST_SCALE) if listed else ZERO)
        cost.doubt = doubt
    costs[-1].amount = figure - sum(cost.amount for cost in costs[:-1])
