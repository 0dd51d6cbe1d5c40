"""Prices groups and single requests, and adds them to a report."""

from collections.abc import Mapping
from operator import itemgetter

from ..config.report import GROUPINGS
from ..ledger.schema import read_calls, read_terms
from ..ledger.settled import SETTLED
from ..ledger.totals import Group, Single
from ..usage.charges import Certainty, Charge
from .model import Report
from .prices import PriceBook, Tariff
from .rates import ZERO, Rates
from .rows import UNPRICED, Key

_NEEDS_NO_REASON = {Certainty.EXACT.value, Certainty.FREE.value}


class Tally:
    def __init__(self, report: Report, book: PriceBook, tenants: Mapping[str, str], has_charts: bool) -> None:
        self.keys_seen: set[str] = set()  # those of `tenants` only
        self._report, self._book, self._tenants, self._has_charts = report, book, tenants, has_charts
        self._tariffs: dict[tuple[str, str, str], Tariff] = {}
        places = [GROUPINGS.index(name) for name in report.by]
        # With one place, itemgetter would give a value and not a tuple.
        self._pick_key = itemgetter(*places) if places[1:] else itemgetter(slice(places[0], places[0] + 1))

    def find_tariff(self, group: Group) -> Tariff:
        key = (group.upstream, group.model, group.terms)
        if not (tariff := self._tariffs.get(key)):
            terms = read_terms(group.model, group.terms)
            tariff = self._tariffs[key] = self._book.find_tariff(group.upstream, terms)
        return tariff

    def add_group(self, group: Group, day: str) -> None:
        rates = None
        if is_charged := group.has_charges:
            rates = self.find_tariff(group).get_rates(
                group.started_us, group.prompt_tokens, group.output_tokens
            )
        key, reasons = self._add_call(group, day, group.model, group, rates, is_charged, group.requests)
        if reasons:
            self._report.rows.find(key).count_reasons(reasons, group.requests)
            self._report.total.count_reasons(reasons, group.requests)
            if UNPRICED in reasons:
                self._report.unpriced[group.model].requests += group.requests
        if group.caveat == SETTLED:
            self._report.settled_requests += group.requests
        if group.double_counted_tokens:
            self._add_double_counting(group, rates)

    def add_single(self, request: Single) -> None:
        """A request with several calls counts once in the total, and once in each row that it adds to."""
        day = str(self._report.period.find_day(request.started_us))
        if not request.calls:
            return self.add_group(request, day)
        report, reasons_by_key, unpriced_models, main_rates = self._report, dict[Key, set[str]](), set(), None
        for call in read_calls(request.calls):
            model, prompt_tokens = call.model or "", sum(call.buckets[:3])
            tariff = self._book.find_tariff(request.upstream, call)
            rates = tariff.get_rates(request.started_us, prompt_tokens, call.output_tokens)
            key, reasons = self._add_call(request, day, model, call, rates, True, 0)
            reasons_by_key.setdefault(key, set()).update(reasons)
            if not rates:
                unpriced_models.add(model)
            if not main_rates or request.model in (call.model, call.alias):
                main_rates = rates
        for key, own_reasons in reasons_by_key.items():
            row = report.rows.find(key)
            row.requests += 1
            row.count_reasons(own_reasons, 1)
        report.total.requests += 1
        report.settled_requests += request.caveat == SETTLED
        report.total.count_reasons(set[str]().union(*reasons_by_key.values()), 1)
        for model in unpriced_models:
            report.unpriced[model].requests += 1
        self._add_double_counting(request, main_rates)

    def _add_call(
        self,
        names: Group,
        day: str,
        model: str,
        call: Charge | Group,
        rates: Rates | None,
        is_charged: bool,
        requests: int,
    ) -> tuple[Key, tuple[str, ...]]:
        """Adds counts and costs. Returns the row's key, and the reasons why the cost is not exact."""
        report, certainty, tenant = self._report, names.certainty, names.tenant
        if names.key_hash in self._tenants:
            tenant = self._tenants[names.key_hash]
            self.keys_seen.add(names.key_hash)
        key = self._pick_key(  # in the order of GROUPINGS
            (tenant, model, names.key_hash, names.session, day, names.upstream, names.outcome, certainty)
        )
        reasons: tuple[str, ...] = ()
        if certainty not in _NEEDS_NO_REASON:
            reasons = (f"{certainty}: {names.caveat}" if names.caveat else certainty,)

        cost = ZERO
        if rates:
            cost, savings, doubt = rates.apply(call)
            report.cache_savings += savings
            if doubt and not reasons:
                reasons = (f"estimated: {doubt}",)
            if reasons:
                report.cost_by_reason[reasons[0]] += cost
            if self._has_charts:
                report.cost_by_day_and_model[day, model] += cost
                report.cost_by_tenant_and_model[tenant, model] += cost
        elif is_charged:
            reasons += (UNPRICED,)
            report.unpriced[model].tokens += (
                call.input_tokens
                + call.cache_creation_input_tokens
                + call.cache_read_input_tokens
                + call.output_tokens
            )

        for row in (report.rows.find(key), report.total):
            row.requests += requests
            row.input_tokens += call.input_tokens
            row.cache_creation_input_tokens += call.cache_creation_input_tokens
            row.cache_read_input_tokens += call.cache_read_input_tokens
            row.output_tokens += call.output_tokens
            row.cost += cost
            if not reasons:
                row.exact_cost += cost
        return key, reasons

    def _add_double_counting(self, names: Group, rates: Rates | None) -> None:
        """The tokens that the gateway took out of input_tokens would have been billed as fresh input."""
        self._report.double_counted_tokens += names.double_counted_tokens
        if rates:
            self._report.double_counted_cost += names.double_counted_tokens * rates.input
