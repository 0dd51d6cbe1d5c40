"""What a record cost. That depends only on the record, the prices, and the costs stated near it in time.

A cost is exact only if its counts are, and its price is known. A price is known if the seller stated the
cost, if the seller is evident and has one price, if LiteLLM's stated cost agrees with the list, or if the
operator says so. `Doubt` says why it may still not be exact.
"""

from datetime import datetime
from functools import cached_property, lru_cache

from ..records.record import Record
from ..usage.charges import Caveat, Certainty, Charge, list_calls, make_charge
from .cost import Cost, price_call
from .doubts import Doubt
from .figures import agrees_with_list, read_layers_figure, take_figure
from .own_prices import OwnPrices
from .price_list import BUNDLED, PriceList
from .rates import ZERO, Rates, has_standard_terms
from .sources import Source
from .tariffs import Tariff
from .timeline import Timelines

TARIFFS_KEPT = 20_000  # callers choose the names
_NO_FIGURES = Timelines()
_CHOSE_TERMS = "chose terms"  # marks the timeline of when a deployment chose a tier or a region unasked


class PriceBook:
    """Prices records from the price list and the operator's own prices."""

    def __init__(self, own_prices: OwnPrices | None = None, price_list: PriceList = BUNDLED) -> None:
        self.own_prices = own_prices or OwnPrices()
        self.price_list = price_list
        self.find_tariff = lru_cache(TARIFFS_KEPT)(self._make_tariff)

    def __reduce__(self) -> tuple[object, ...]:
        return PriceBook, (self.own_prices, self.price_list)  # another process finds its own tariffs

    def price(self, record: Record, figures: Timelines = _NO_FIGURES) -> list[Cost]:
        """Return the cost of each call of a record. `figures` are gathered by `add_figure`.

        The first source that has a price gives it: a plan, the seller's stated charge, the operator's entry,
        LiteLLM's stated cost, and the list. Only the operator's entry and the list take a multiplier.
        """
        costs = self._price_at_rates(record)
        tariff = costs[-1].tariff
        if record.subscription == "plan" or tariff.is_plan:
            return _charge_to_plan(costs)
        if tariff.read_stated_cost and _take_sellers_charge(record, costs):
            return costs

        is_operators = tariff.entry and _is_all_tokens(record)
        figure = None if is_operators else read_layers_figure(record)
        # A layer that has left out the writes has left them out of its figure too.
        if figure and not agrees_with_list(figure, costs) and costs[-1].doubt is not Doubt.WRITES_HIDDEN:
            is_listed = all(cost.rates for cost in costs)
            doubt = Doubt.FIGURE_DIFFERS if is_listed else Doubt.FIGURE_ALONE
            take_figure(costs, figure, doubt)
            return costs

        for cost in costs:
            if cost.amount and not figure and not cost.tariff.entry:
                cost.add_doubt(_doubt_list_price(cost, record.started_at, figures))
            if cost.tariff.multiplier != 1:
                cost.multiplier = cost.tariff.multiplier
                cost.rescale(cost.multiplier)
        return costs

    def add_figure(self, record: Record, figures: Timelines) -> None:
        """Note in `figures` whether the cost that a deployment stated for a record agrees with the list."""
        if not record.deployment or not record.charges:
            return
        figure = read_layers_figure(record)
        if not figure:
            return
        costs = self._list_book._price_at_rates(record)
        last = costs[-1]
        agrees = agrees_with_list(figure, costs)
        # Where our own cost is in doubt, a difference says nothing about the rates.
        # Counts that only lack a measurement will do, since `agrees_with_list` allows for double counting.
        has_counts = record.certainty is Certainty.EXACT or record.caveat is Caveat.NOT_MEASURED
        if agrees or (has_counts and not any(cost.doubt for cost in costs)):
            figures.add(last.tariff.deployed_model, record.started_at, agrees)
        if record.asked is None and not has_standard_terms(last.call):
            figures.add((_CHOSE_TERMS, last.tariff.deployed_model), record.started_at, True)

    def find_rates(self, upstream: str, call: Charge, moment: datetime) -> Rates | None:
        """Return the rates for a model, where there is no record to say more about it."""
        source = Source(upstream, call.model or "", prices_since=self.own_prices.find_last_change(moment))
        return self.find_tariff(*source).get_rates(call, moment)

    @cached_property
    def _list_book(self) -> "PriceBook":
        """The prices of requests that have no entry. A figure that equals an entry must not confirm those."""
        return PriceBook(self.own_prices.keep_only_sellers(), self.price_list)

    def _price_at_rates(self, record: Record) -> list[Cost]:
        """Return each call's cost at its tariff's rates, before any plan, stated cost or multiplier.

        A record with no charges gets one cost of zero, which carries its tariff.
        """
        if record.charges:
            calls = list_calls(record.charges)
            return [price_call(record, call, self._find_call_tariff(record, call)) for call in calls]
        alias = record.routed_model and record.model
        call = make_charge(record.routed_model or record.model or record.served_model, alias=alias)
        return [Cost(call, self._find_call_tariff(record, call), None)]

    def _find_call_tariff(self, record: Record, call: Charge) -> Tariff:
        """Return the tariff for a call's model, upstream and deployment, as of the record's start."""
        # A layer hands the paths under a vendor's name to that vendor as they are.
        # Rows of early releases lack LiteLLM's version, and so `api_host`: their seller may be anyone.
        has_real_name = bool(record.litellm_version and call.alias) or record.path.startswith("/anthropic/")
        return self.find_tariff(
            record.upstream or "",
            call.model or "",
            call.alias,
            record.deployment,
            record.api_host,
            has_real_name,
            self.own_prices.find_last_change(record.started_at),
        )

    def _make_tariff(self, *source: object) -> Tariff:
        """Return the tariff for the fields of a `Source`, which would take time to build for each look-up."""
        return Tariff(Source._make(source), self.own_prices, self.price_list)


def _charge_to_plan(costs: list[Cost]) -> list[Cost]:
    """Set these costs to zero in place, keep each amount as its subscription value, and return them."""
    for cost in costs:
        cost.subscription_value = cost.amount
        cost.is_under_plan = True
        if cost.amount or cost.doubt:
            cost.add_doubt(Doubt.SUBSCRIPTION)
        cost.rescale(ZERO)
    return costs


def _take_sellers_charge(record: Record, costs: list[Cost]) -> bool:
    """Make the seller's stated charge the cost, and return whether the record has one."""
    read_charge = costs[-1].tariff.read_stated_cost
    usage = record.upstream_usage
    if not (read_charge and usage and record.charges):
        return False
    charge = read_charge(usage)
    if charge is None:
        return False
    # OpenRouter does not bill what a vendor charges on the caller's own key, and only reckons it.
    is_reckoned = bool(usage.get("is_byok"))
    doubt = Doubt.FIGURE_ALONE if is_reckoned else None
    take_figure(costs, charge, doubt)
    for cost in costs:
        cost.is_sellers_charge = not is_reckoned
    return True


def _is_all_tokens(record: Record) -> bool:
    """True if rates for tokens can price the whole record. They can't price an image, for example."""
    return bool(record.charges) and record.caveat is not Caveat.UNCOUNTED_PART


def _doubt_list_price(cost: Cost, moment: datetime, figures: Timelines) -> Doubt | None:
    """Judge the list price of a call that states no cost, by its deployment's nearest stated figures."""
    call = cost.call
    tariff = cost.tariff
    agreements = figures.find_nearest(tariff.deployed_model, moment)
    if False in agreements:
        return Doubt.DEPLOYMENT_DIFFERS
    if True not in agreements:
        return tariff.unconfirmed
    # If the deployment chooses other terms by itself, an answer that names none may have had them too.
    names_terms = call.service_tier or call.speed or call.inference_geo
    if not names_terms and any(figures.find_nearest((_CHOSE_TERMS, tariff.deployed_model), moment)):
        return Doubt.DEPLOYMENT_DIFFERS
    return None
