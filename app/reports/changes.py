"""Says how a row's cost changed from one period to the next, and splits the change into its causes.

Each tenant's earlier traffic is turned into its later traffic in steps, and is priced at the earlier rates
after each. What a step adds is its cause's part of the change:

1. `model`: where one model lost requests and another gained some of a like size, they move as they were.
2. `requests`: each model gets its later number of requests.
3. `request_size`: its prompts and answers get their later size.
4. `caching`: its prompts get their later shares of cache reads and writes.
5. `price`: all that is left, which is the same tokens at the later rates.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from enum import StrEnum, auto
from heapq import merge, nlargest
from itertools import groupby, product
from operator import add, itemgetter, mul, sub
from typing import NamedTuple, TypeAlias

from ..config.questions import RowKey
from ..prices.rates import ZERO
from ..usage.buckets import COUNTS
from .line_items.sums import Figures, LineItems

# A quantity or a rate for each kind: fresh input, short writes, long writes, reads, output, and then fees.
ByKind: TypeAlias = Sequence[float]
_PROMPT_KINDS = 4
_OUTPUT = 4
_FEES = 5
_NOTHING = (0.0,) * 6
_LIKE_SIZE = 3  # requests that differ by a greater factor belong to different jobs
_MOST_MOVERS = 20  # models on each side, since every pair is tried
_COSTS_BY_KIND = ("input_cost", "write_cost", "long_write_cost", "read_cost", "output_cost")
_COLUMNS = (
    "cost",
    "billed_calls",
    *COUNTS,
    "cache_write_1h_tokens",
    "cache_write_12h_tokens",
    *_COSTS_BY_KIND,
)


class ChangeCause(StrEnum):
    REQUESTS = auto()
    REQUEST_SIZE = auto()
    MODEL = auto()
    CACHING = auto()
    PRICE = auto()


@dataclass(slots=True)
class Change:
    """How the cost of one row changed."""

    previous_cost: Decimal = ZERO
    cost: Decimal = ZERO
    has_gone: bool = True  # the later period has no request in this row
    parts: Sequence[float] = (0.0,) * len(ChangeCause)  # each cause's dollars, before rounding
    moved_to: dict[str, float] = field(default_factory=dict)  # what the move to each model added, in dollars

    @property
    def amount(self) -> Decimal:
        return self.cost - self.previous_cost

    @property
    def causes(self) -> dict[ChangeCause, Decimal]:
        """Each cause's dollars. They add up to `amount`, since the largest takes what rounding leaves."""
        causes = {cause: Decimal(f"{part:.6f}") for cause, part in zip(ChangeCause, self.parts, strict=True)}
        largest = max(causes, key=lambda cause: abs(causes[cause]))
        causes[largest] += self.amount - sum(causes.values())
        return causes

    def add(self, other: "Change") -> None:
        """Add another row's costs and causes to this one, in place."""
        self.previous_cost += other.previous_cost
        self.cost += other.cost
        self.has_gone &= other.has_gone
        self.parts = [part + more for part, more in zip(self.parts, other.parts, strict=True)]
        for model, dollars in other.moved_to.items():
            self.moved_to[model] = self.moved_to.get(model, 0) + dollars


class Traffic(NamedTuple):
    """What one tenant sent to one model in one period."""

    cost: Decimal = ZERO
    calls: int = 0  # without the free ones, since a flood of errors explains no cost
    quantities: ByKind = _NOTHING  # tokens; fees have no count, so their dollars stand for one
    costs: ByKind = _NOTHING  # of the tokens

    @classmethod
    def from_sums(cls, figures: Figures) -> "Traffic":
        """Return the traffic for the sums of `_COLUMNS`. Whatever cost its tokens don't explain is fees."""
        cost, calls, fresh, written, read, output, written_1h, written_12h, *costs = figures
        long_writes = written_1h + written_12h
        tokens = (fresh, written - long_writes, long_writes, read, output)
        if any(tokens) and not any(costs):  # a stated cost with no rates, so each token gets an equal share
            costs = _scale(tokens, float(cost) / sum(tokens))
        fees = round(float(cost) - sum(costs), 9)
        return cls(cost, calls, (*tokens, fees), costs)


_NO_TRAFFIC = Traffic()


class Move(NamedTuple):
    """Requests that went from one model to another."""

    source: str
    target: str
    calls: int
    quantities: ByKind


def compare(previous: LineItems, current: LineItems, by: Sequence[str]) -> dict[RowKey, Change]:
    """Return the change of each row that either period has."""
    # Requests move between the models of one tenant, and never between tenants.
    names = [*(name for name in dict.fromkeys([*by, "tenant"]) if name != "model"), "model"]
    return regroup(_list_changes(previous, current, names), [names.index(name) for name in by])


def regroup(changes: Iterable[tuple[RowKey, Change]], places: Sequence[int]) -> dict[RowKey, Change]:
    """Add up changes by the parts of their keys that stand at these places."""
    totals: dict[RowKey, Change] = defaultdict(Change)
    for key, change in changes:
        totals[tuple(key[place] for place in places)].add(change)
    return dict(totals)


def _list_changes(
    previous: LineItems, current: LineItems, names: Sequence[str]
) -> Iterator[tuple[RowKey, Change]]:
    """Yield the change for each value of `names`, of which the last is the model."""
    both = merge(
        ((key[:-1], key[-1], False, sums) for key, sums in previous.sum_columns(names, _COLUMNS)),
        ((key[:-1], key[-1], True, sums) for key, sums in current.sum_columns(names, _COLUMNS)),
    )
    for group, rows in groupby(both, itemgetter(0)):
        before: dict[str, Traffic] = {}
        after: dict[str, Traffic] = {}
        for _, model, is_current, sums in rows:
            by_model = after if is_current else before
            by_model[model] = Traffic.from_sums(sums)
        for model, change in _compare_models(before, after):
            yield (*group, model), change


def _compare_models(before: dict[str, Traffic], after: dict[str, Traffic]) -> Iterator[tuple[str, Change]]:
    """Yield each model with its change of cost, split into causes, from one tenant's traffic by model."""
    pairs = {
        model: (before.get(model, _NO_TRAFFIC), after.get(model, _NO_TRAFFIC)) for model in before | after
    }
    quantities = {model: old.quantities for model, (old, _) in pairs.items()}
    calls = {model: old.calls for model, (old, _) in pairs.items()}
    moved_to: dict[str, float] = defaultdict(float)
    for source, target, count, moved in _find_moves(pairs):
        quantities[source] = [*map(sub, quantities[source], moved)]
        quantities[target] = [*map(add, quantities[target], moved)]
        calls[source] -= count
        calls[target] += count
        higher_rates = map(sub, _find_rates(*pairs[target]), _find_rates(*pairs[source]))
        moved_to[target] += sum(map(mul, moved, higher_rates))
    for model, (old, new) in pairs.items():
        parts = _split_change(old, new, quantities[model], calls[model])
        move = {model: moved_to[model]} if model in moved_to else {}
        yield model, Change(old.cost, new.cost, model not in after, parts, move)


def _find_moves(pairs: dict[str, tuple[Traffic, Traffic]]) -> Iterator[Move]:
    """Match the requests that models lost with those that others gained, the most alike in size first."""
    lost = {model: old.calls - new.calls for model, (old, new) in pairs.items() if old.calls > new.calls}
    gained = {model: new.calls - old.calls for model, (old, new) in pairs.items() if new.calls > old.calls}
    if not (lost and gained):
        return
    sources = nlargest(_MOST_MOVERS, lost, key=lambda model: pairs[model][0].cost)
    targets = nlargest(_MOST_MOVERS, gained, key=lambda model: pairs[model][1].cost)
    matches = [
        (factor, source, target, request)
        for source, target in product(sources, targets)
        for factor, request in _match_requests(pairs[source], pairs[target])
    ]
    for _, source, target, request in sorted(matches):
        if count := min(lost[source], gained[target]):
            lost[source] -= count
            gained[target] -= count
            yield Move(source, target, count, _scale(request, count))


def _match_requests(
    source: tuple[Traffic, Traffic], target: tuple[Traffic, Traffic]
) -> Iterator[tuple[float, ByKind]]:
    """Yield each request that may have moved, after the factor between its sizes at the two models."""
    source_before, source_after = source
    target_before, target_after = target
    if bool(source_before.quantities[_OUTPUT]) != bool(target_after.quantities[_OUTPUT]):
        return  # only one is an embedding model
    is_replaced = not source_after.calls and not target_before.calls
    for left, came in product(
        _guess_extra_requests(source_before, source_after), _guess_extra_requests(target_after, target_before)
    ):
        smaller, larger = sorted((sum(left[:_FEES]), sum(came[:_FEES])))
        if smaller and (larger <= _LIKE_SIZE * smaller or is_replaced):
            yield larger / smaller, left


def _guess_extra_requests(more: Traffic, fewer: Traffic) -> tuple[ByKind, ByKind]:
    """Return two guesses at a request that only `more` has: an average one, and one of the extra tokens."""
    extra = [max(difference, 0) for difference in map(sub, more.quantities, fewer.quantities)]
    return _scale(more.quantities, 1 / more.calls), _scale(extra, 1 / (more.calls - fewer.calls))


def _split_change(old: Traffic, new: Traffic, after_move: ByKind, calls_after_move: float) -> list[float]:
    """Return each cause's part of one model's change, in the order of `ChangeCause`."""
    rates = _find_rates(old, new)
    after_count = _change_count(old, new, after_move, calls_after_move)
    prompt_tokens = sum(after_count[:_PROMPT_KINDS])
    after_size = new.quantities
    if prompt_tokens:
        growth = sum(new.quantities[:_PROMPT_KINDS]) / prompt_tokens
        after_size = [*_scale(after_count[:_PROMPT_KINDS], growth), *new.quantities[_PROMPT_KINDS:]]
    moved, counted, sized, cached = (
        sum(map(mul, quantities, rates))
        for quantities in (after_move, after_count, after_size, new.quantities)
    )
    return [
        counted - moved,
        sized - counted,
        moved - float(old.cost),
        cached - sized,
        float(new.cost) - cached,
    ]


def _change_count(old: Traffic, new: Traffic, after_move: ByKind, calls_after_move: float) -> ByKind:
    """Return the quantities once a model has its later number of requests."""
    if not calls_after_move:
        return new.quantities
    if old.calls:
        return _scale(after_move, new.calls / calls_after_move)
    # The few requests that may have moved to a new model say nothing about the size of its others.
    return [*map(add, after_move, _scale(new.quantities, 1 - calls_after_move / new.calls))]


def _find_rates(old: Traffic, new: Traffic) -> ByKind:
    """Return the earlier rates. A kind with none gets its later rate, or else that of other prompt tokens."""
    known: list[float | None] = []
    for kind in range(_FEES):
        source = old if old.quantities[kind] else new
        rate = source.costs[kind] / source.quantities[kind] if source.quantities[kind] else None
        known.append(rate)
    prompt_rate = next((rate for rate in known[:_PROMPT_KINDS] if rate is not None), 0)
    return [*(prompt_rate if rate is None else rate for rate in known), 1]


def _scale(quantities: ByKind, factor: float) -> list[float]:
    return [quantity * factor for quantity in quantities]
