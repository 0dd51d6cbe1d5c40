"""A miss is a prefix that the conversation's previous request had, and that was paid for again."""

from datetime import timedelta
from decimal import Decimal
from enum import StrEnum, auto

from msgspec import Struct

from ...prices.cost import Cost
from ...prices.doubts import Doubt
from ...prices.rates import USUAL_CACHE_MINIMUM, WAIVED, ZERO
from ...records.record import Record
from ...usage.buckets import keep_counts
from ...usage.charges import Certainty, Charge
from ...usage.dialects import list_numbers
from ...usage.fingerprints import Fingerprints
from .conversations import Conversations, Link, Turn
from .rules import OPENAI, CacheRules, find_rules

ROUNDING_TOKENS = 256  # an automatic cache stores whole blocks of up to 128 tokens, and not a prompt's end
_ROUTES_KEPT = 20_000


class Cause(StrEnum):
    """The first that fits is the cause."""

    MODEL_CHANGED = auto()
    DEPLOYMENT_CHANGED = auto()
    TOOLS_CHANGED = auto()
    SYSTEM_CHANGED = auto()
    EXPIRED = auto()
    NOT_REQUESTED = auto()
    UNEXPLAINED = auto()


class Omission(StrEnum):
    """Why a request was not searched for a miss."""

    NOT_EXACT = auto()
    NO_CACHE_COUNTS = auto()
    NO_FINGERPRINTS = auto()
    SEVERAL_CALLS = auto()

    @property
    def has_true_counts(self) -> bool:
        return self in (Omission.NO_FINGERPRINTS, Omission.SEVERAL_CALLS)


class Miss(Struct, frozen=True, gc=False):
    cause: Cause
    tokens: int
    cost: Decimal  # beyond the read rate


class Finding(Struct, frozen=True, gc=False):
    omission: Omission | None = None
    miss: Miss | None = None
    # What the longer lifetime would have saved, less what its writes cost. None if there is none to choose.
    long_lifetime_saving: Decimal | None = None


class MissFinder:
    def __init__(self) -> None:
        self.conversations = Conversations()
        self._routes_with_counts: set[tuple[object, ...]] = set()

    def examine(self, record: Record, costs: list[Cost]) -> Finding:
        """Takes every request that may have reached a model, in order of time."""
        cost, prints = costs[-1], Fingerprints.parse(record.fingerprints)
        call, (rules, minimum) = cost.call, find_rules(record, cost)
        is_explicit = rules.needs_breakpoint or bool(prints and prints.is_explicit)
        omission, has_counts = _find_omission(record, costs), self._has_route_counted(record, cost)
        if (
            is_explicit
            and prints
            and prints.has_breakpoint
            and call.input_tokens >= minimum
            and not has_counts
        ):
            omission = omission or Omission.NO_CACHE_COUNTS
        if not prints:
            return Finding(omission or Omission.NO_FINGERPRINTS)
        # One that is left out still renewed the cache, so the next must not be held against an older one.
        reusable, cached = (0, 0) if omission else _measure_prefix(call, is_explicit, minimum)
        turn = Turn(
            record.started_at,
            record.ttfb_ms or 0,
            cost.tariff.name,
            (record.upstream, record.deployment),
            prints.tools,
            prints.system,
            prints.length,
            reusable,
            cached,
            _find_lifetime(record, call, rules),
        )
        link = self.conversations.follow(record, prints, turn)
        if omission:
            return Finding(omission)
        miss = _find_miss(link, turn, cost, is_explicit) if link else None
        if miss and miss.cause is Cause.UNEXPLAINED and not has_counts:
            return Finding(Omission.NO_CACHE_COUNTS)
        expired = link.previous if link and miss and miss.cause is Cause.EXPIRED else None
        return Finding(None, miss, _weigh_long_lifetime(turn, expired, cost, rules))

    def _has_route_counted(self, record: Record, cost: Cost) -> bool:
        """Until a route has reported a read or a write, a layer may be putting zeros in their place."""
        route = (record.upstream, record.deployment, cost.tariff.name, record.endpoint, record.mode)
        if _count_cached(cost.call):
            if len(self._routes_with_counts) >= _ROUTES_KEPT:
                self._routes_with_counts.clear()
            self._routes_with_counts.add(route)
        return route in self._routes_with_counts


def _find_omission(record: Record, costs: list[Cost]) -> Omission | None:
    call, usage = costs[-1].call, record.upstream_usage or {}
    if record.certainty is not Certainty.EXACT:
        return Omission.NOT_EXACT
    tool_uses = usage.get("server_tool_use")
    if len(costs) > 1 or call.web_search_requests or (tool_uses and any(keep_counts(tool_uses).values())):
        return Omission.SEVERAL_CALLS  # the counts add up several prompts
    if costs[-1].doubt is Doubt.WRITES_HIDDEN:
        return Omission.NO_CACHE_COUNTS
    if _count_cached(call):
        return None
    # On Messages, measuring has shown that an absent count is zero.
    reports_cache = record.endpoint == "/v1/messages" or any(
        "cache" in path for path, _ in list_numbers(usage)
    )
    return None if reports_cache else Omission.NO_CACHE_COUNTS


def _count_cached(call: Charge) -> int:
    return call.cache_read_input_tokens + call.cache_creation_input_tokens


def _measure_prefix(call: Charge, is_explicit: bool, minimum: int) -> tuple[int, int]:
    """A turn's `reusable` and `cached`."""
    cached, prompt = _count_cached(call), call.buckets.prompt_tokens
    if not cached and prompt < minimum:
        return 0, 0
    if not is_explicit:
        return prompt, prompt
    # A few words after the last breakpoint are usual. A long history there needs a breakpoint of its own.
    return cached if cached and call.input_tokens < USUAL_CACHE_MINIMUM else prompt, cached


def _find_lifetime(record: Record, call: Charge, rules: CacheRules) -> timedelta:
    """Of the prefix's end. Where a request mixes the two, the shorter one comes last."""
    if call.cache_creation_input_tokens:
        is_long = call.long_write_tokens == call.cache_creation_input_tokens
    else:
        is_long = bool(record.asked and record.asked.cache_ttl)
    return rules.long_lifetime if is_long and rules.long_lifetime else rules.lifetime


def _find_miss(link: Link, turn: Turn, cost: Cost, is_explicit: bool) -> Miss | None:
    previous, read = link.previous, cost.call.cache_read_input_tokens
    tokens = min(previous.reusable, turn.reusable) - read
    if tokens <= (0 if is_explicit else ROUNDING_TOKENS):
        return None
    if turn.started_at < previous.started_at + timedelta(milliseconds=previous.ttfb_ms):
        return None  # sent side by side, so neither continues the other
    cause = _find_cause(previous, turn, read)
    if read and not link.is_confirmed and cause in (Cause.NOT_REQUESTED, Cause.UNEXPLAINED):
        return None  # it may have read all that the two prompts share
    return Miss(cause, tokens, _price_beyond_reads(tokens, cost))


def _find_cause(previous: Turn, turn: Turn, read: int) -> Cause:
    if turn.model != previous.model:
        return Cause.MODEL_CHANGED
    if turn.deployment != previous.deployment:
        return Cause.DEPLOYMENT_CHANGED
    if turn.tools != previous.tools:
        return Cause.TOOLS_CHANGED
    if turn.system != previous.system:
        return Cause.SYSTEM_CHANGED
    if read >= min(previous.cached, turn.cached):  # it read all that breakpoints covered
        return Cause.NOT_REQUESTED
    return Cause.EXPIRED if turn.started_at - previous.started_at > previous.lifetime else Cause.UNEXPLAINED


def _price_beyond_reads(tokens: int, cost: Cost) -> Decimal:
    """These tokens follow those that were read. A prompt has long writes, then short ones, then the rest."""
    call, rates, amount = cost.call, cost.rates or WAIVED, ZERO
    for count, rate in (
        (call.cache_write_12h_tokens, rates.write_12h),
        (call.cache_write_1h_tokens, rates.write_1h),
        (call.cache_creation_input_tokens - call.long_write_tokens, rates.write),
        (call.input_tokens, rates.input),
    ):
        amount += min(count, tokens) * (rate - rates.read)
        tokens -= min(count, tokens)
    return amount * cost.scale


def _weigh_long_lifetime(turn: Turn, expired: Turn | None, cost: Cost, rules: CacheRules) -> Decimal | None:
    """Every write pays the higher rate, also those of conversations that never pause."""
    call, rates, kept = cost.call, cost.rates or WAIVED, 0
    surcharge = (rates.write_12h if rules is OPENAI else rates.write_1h) - rates.write
    if not rules.long_lifetime or turn.lifetime == rules.long_lifetime or surcharge <= 0:
        return None
    if expired and turn.started_at - expired.started_at <= rules.long_lifetime:
        kept = min(expired.cached, turn.cached) - call.cache_read_input_tokens
    still_short = max(0, call.cache_creation_input_tokens - max(kept, call.long_write_tokens))
    return (_price_beyond_reads(kept, cost) if kept else ZERO) - still_short * surcharge * cost.scale
