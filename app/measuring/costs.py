"""Estimates what probes and traffic cost, for the probes' budget only. Bills come from reports/. No I/O."""

from collections.abc import Sequence
from datetime import UTC, date, datetime, time
from decimal import Decimal
from functools import lru_cache
from itertools import product
from math import ceil

from msgspec import structs

from ..ledger.spending import Amount
from ..ledger.traffic import StatedCost
from ..prices.book import PriceBook
from ..prices.rates import ZERO, Rates
from ..records.record import Record
from ..shapes.model import Route, Shape
from ..usage.buckets import CREATION, INPUT, INPUTS, READ, Buckets, Counts, has_prompt, keep_counts
from ..usage.charges import Certainty, Charge, make_charge
from .probes.check import estimate_check
from .probes.prompts import ON_CHAT, Probe, estimate_cost

# A model adds hidden instructions for tools and thinking, and the first probes know nothing of its tokenizer.
MARGIN = 1.25
HIDDEN_TOKENS = 1500
LIKELY_MARGIN = 1.1
LIKELY_THINKING_TOKENS = 200  # for a question that asks for one word
LARGE_CACHE_FACTOR = 2  # no one knows beforehand whether the cache takes the small prefix

_INPUT_RATE = Decimal("5e-6")
_OUTPUT_RATE = Decimal("25e-6")
UNLISTED_RATES = Rates(_INPUT_RATE, _INPUT_RATE, _INPUT_RATE, _INPUT_RATE, _INPUT_RATE, _OUTPUT_RATE, ZERO)


def find_model_rates(upstream: str, model: str, stated: StatedCost | None = None) -> Rates:
    """Return the rates at which to budget a model: its list price, or a default if it has none.

    A cost that LiteLLM stated scales the default up or down. It can only raise a list price.
    """
    listed = _find_listed_rates(upstream, model, datetime.now(UTC).date())
    if not stated:
        return listed or UNLISTED_RATES
    # A request that was mostly read from the cache must not make its model look cheap.
    rates = listed or structs.replace(UNLISTED_RATES, read=_INPUT_RATE / 10)
    scale = Decimal(stated.dollars) * 10**6 / max(price_tokens(rates, stated.tokens), 1)
    if listed and scale <= 1:
        return listed
    return rates.scale_tokens(scale)


def bills_no_writes(upstream: str, charge: Charge) -> bool:
    """Return whether LiteLLM named an OpenAI model whose cache writes cost no more than fresh input."""
    if not (charge.alias and charge.model and charge.model.startswith("openai/")):
        return False
    rates = _find_listed_rates(upstream, charge.model, datetime.now(UTC).date())
    return rates is not None and rates.write == rates.input


def price_tokens(rates: Rates, tokens: Buckets) -> int:
    """Return what the tokens cost at these rates, in microdollars, rounded up."""
    return ceil(rates.apply(make_charge(None, tokens)).amount * 10**6)


def estimate_measuring(routes: Sequence[Route], rates: Rates, deployments: int = 1) -> Amount:
    """Return the likely tokens and cost of measuring these routes in full."""
    thinking_probes = estimate_cost([route for route in routes if route.thinking])[0]
    tokens = estimate_cost(routes)[1] * LARGE_CACHE_FACTOR * deployments + 2 * HIDDEN_TOKENS
    return Amount(
        tokens,
        price_tokens(rates, Buckets(tokens, 0, 0, thinking_probes * deployments * LIKELY_THINKING_TOKENS)),
    )


def estimate_checking(shapes: Sequence[Shape], rates: Rates, deployments: int) -> Amount:
    """Return the likely tokens and cost of the daily check of one route's shapes.

    Every deployment answers probes, however few of the shapes are due.
    """
    tokens = max(map(estimate_check, shapes)) * deployments + 2 * HIDDEN_TOKENS
    output = 2 * LIKELY_THINKING_TOKENS * deployments * shapes[0].thinking
    return Amount(tokens, price_tokens(rates, Buckets(tokens, 0, 0, output)))


def bound_probe(probe: Probe, rates: Rates) -> Amount:
    """Return the most that a probe is likely to cost. This much is reserved before it is sent."""
    tokens = int(probe.estimated_tokens * MARGIN) + HIDDEN_TOKENS
    output = probe.options.max_tokens
    readings = (Buckets(tokens, 0, 0, output), Buckets(0, tokens, 0, output))
    return Amount(tokens, max(price_tokens(rates, reading) for reading in readings))


def count_probe(probe: Probe, record: Record, rates: Rates) -> Amount:
    """Return what a probe has cost, by its record. If that lacks counts, return what was reserved."""
    if record.certainty is Certainty.FREE:
        return Amount()
    counts = keep_counts(record.upstream_usage)
    tokens = counts.get("prompt_tokens") if probe.name in ON_CHAT else _count_prompt(probe, counts)
    if not tokens or not record.complete or not record.charges:
        return bound_probe(probe, rates)
    if record.stated_cost:
        return Amount(tokens, ceil(record.stated_cost * 10**6))
    _, written, read, output = record.charges[0].buckets
    return Amount(
        tokens, price_tokens(rates, Buckets(max(tokens - written - read, 0), written, read, output))
    )


def _count_prompt(probe: Probe, counts: Counts) -> int | None:
    """Return the probe's prompt tokens, or None if none were reported.

    It is not known yet whether the counts overlap, so this is the largest plausible size.
    """
    if not has_prompt(counts):
        return None
    readings = [
        counts.get(INPUT, 0) + written + read
        for written, read in product((0, counts.get(CREATION, 0)), (0, counts.get(READ, 0)))
    ]
    likely = [one for one in readings if probe.tokens <= one <= probe.estimated_tokens * LIKELY_MARGIN]
    return max(likely, default=max(sum(counts.get(key, 0) for key in INPUTS), probe.estimated_tokens))


@lru_cache(maxsize=4096)
def _find_listed_rates(upstream: str, model: str, day: date) -> Rates | None:
    """Return the model's list price on that day, or None if it has none."""
    call = make_charge(model, Buckets(0, 0, 0, output_tokens=1))
    return PriceBook().find_rates(upstream, call, datetime.combine(day, time(), UTC))
