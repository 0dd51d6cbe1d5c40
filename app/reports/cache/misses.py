"""Finds misses: prefixes that a key had just sent, or had sent but for a small change, and paid for again."""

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
from ...usage.fingerprints import (
    BREAKPOINT,
    EXPLICIT_MODE,
    LATER_BREAKPOINT,
    START_BREAKPOINT,
    WHOLE,
    Fingerprints,
)
from .causes import DIAGNOSES, Cause, Detail, find_change
from .conversations import Conversations
from .rules import OPENAI, CacheRules, find_rules, is_vendors_host
from .starts import RECENT, SURE_SHARE, SharedStarts
from .turns import Link, RecentTurns, Relation, Turn

ROUNDING_TOKENS = 256  # an automatic cache stores whole blocks of up to 128 tokens, and not a prompt's end
_MILLISECOND = timedelta(milliseconds=1)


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
    detail: Detail | None = None


class Finding(Struct, frozen=True, gc=False):
    omission: Omission | None = None
    miss: Miss | None = None
    # What the longer lifetime would have saved, less what its writes cost. None if there is none to choose.
    long_lifetime_saving: Decimal | None = None


class MissFinder:
    def __init__(self) -> None:
        self.turns = RecentTurns()
        self._conversations, self._starts = Conversations(self.turns), SharedStarts(self.turns)

    def examine(self, record: Record, costs: list[Cost]) -> Finding:
        """Takes every request that may have reached a model, in order of time."""
        cost, prints = costs[-1], Fingerprints.parse(record.fingerprints)
        call, (rules, minimum) = cost.call, find_rules(record, cost)
        flags = prints.flags if prints else ""
        is_explicit = rules.needs_breakpoint or EXPLICIT_MODE in flags
        omission = _find_omission(record, costs)
        # One that is left out still renewed the cache, so the next must not be held against an older one.
        reusable, cached = (0, 0) if omission else _measure_prefix(call, is_explicit, minimum)
        turn = Turn(
            record.started_at,
            record.started_at + _MILLISECOND * int(record.ttfb_ms or 0),
            cost.tariff.name,
            hash((record.upstream, record.deployment)),
            record.provider,
            record.fingerprints or "",
            reusable,
            cached,
            _measure_start(prints, call, is_explicit) if prints else 0,
            _find_lifetime(record, call, rules),
        )
        self.turns.advance(record.started_at)
        has_counts = self._has_route_counted(record, call, turn)
        if not prints:
            return Finding(omission or Omission.NO_FINGERPRINTS)
        link = self._conversations.follow(record, prints, turn)
        is_unread = turn.start >= minimum and call.cache_read_input_tokens < SURE_SHARE * turn.start
        link = link or (self._starts.find(record, prints, turn) if is_unread else None)
        self._starts.add(record, prints, turn)
        if omission:
            return Finding(omission)
        if not has_counts and is_explicit and BREAKPOINT in flags and call.input_tokens >= minimum:
            return Finding(Omission.NO_CACHE_COUNTS)
        miss = _find_miss(record, link, turn, cost, rules, is_explicit) if link else None
        if miss and miss.cause is Cause.UNEXPLAINED and not has_counts:
            return Finding(Omission.NO_CACHE_COUNTS)
        kept = 0
        if link and miss and miss.cause is Cause.EXPIRED:
            kept = _count_kept_longer(link.previous, turn, call, rules, miss.tokens)
        return Finding(None, miss, _weigh_long_lifetime(turn, kept, cost, rules))

    def _has_route_counted(self, record: Record, call: Charge, turn: Turn) -> bool:
        """Unless a route has lately reported a read or a write, a layer may be replacing them with zeros."""
        if is_vendors_host(record.upstream):
            return True
        route = (turn.deployment, turn.model, record.endpoint, record.mode)
        if _count_cached(call):
            self.turns.remember([route], turn)
            return True
        return self.turns.recall(route) is not None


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
    cached = _count_cached(call)
    prompt = cached + call.input_tokens
    if not cached and prompt < minimum:
        return 0, 0
    if not is_explicit:
        return prompt, prompt
    # A few words after the last breakpoint are usual. A long history there needs a breakpoint of its own.
    return cached if cached and call.input_tokens < USUAL_CACHE_MINIMUM else prompt, cached


def _measure_start(prints: Fingerprints, call: Charge, is_explicit: bool) -> int:
    """Return the tokens of the tools and system prompt: counted if the cache ends there, else estimated."""
    cached = _count_cached(call)
    if is_explicit and START_BREAKPOINT in prints.flags and LATER_BREAKPOINT not in prints.flags:
        return cached
    return (cached + call.input_tokens) * prints.start_share // WHOLE


def _find_lifetime(record: Record, call: Charge, rules: CacheRules) -> timedelta:
    """Of the prefix's end. Where a request mixes the two, the shorter one comes last."""
    if call.cache_creation_input_tokens:
        is_long = call.long_write_tokens == call.cache_creation_input_tokens
    else:
        is_long = bool(record.asked and record.asked.cache_ttl)
    return rules.long_lifetime if is_long and rules.long_lifetime else rules.lifetime


def _find_miss(
    record: Record, link: Link, turn: Turn, cost: Cost, rules: CacheRules, is_explicit: bool
) -> Miss | None:
    previous, call = link.previous, cost.call
    read = call.cache_read_input_tokens
    size = turn.start if link.relation is Relation.SHARES_START else turn.reusable
    tokens = min(previous.reusable, size) - read
    rounding = 0 if is_explicit else ROUNDING_TOKENS
    if tokens <= rounding or record.cache_diagnosis == "context_compacted":
        return None
    if turn.started_at < previous.answered_at:
        return None  # sent side by side, so neither continues the other
    cause, detail = find_change(link, turn, rules)
    if cause is Cause.MESSAGES_CHANGED and turn.prints.first != previous.prints.first:
        # A first message that is new, such as retrieved passages, had to be paid for anyway.
        tokens = min(tokens, size - read - call.buckets.prompt_tokens * turn.prints.first_share // WHOLE)
    cause = cause or _explain_without_change(link, turn, read, is_explicit)
    if named := DIAGNOSES.get(record.cache_diagnosis or ""):
        cause, detail = named, detail if named is cause else None
    if tokens <= rounding or not _is_avoidable(record, link, turn, cause, read):
        return None
    if cause is Cause.EXPIRED and _was_ttl_dropped(record, call):
        detail = Detail.TTL_DROPPED
    return Miss(cause, tokens, _price_beyond_reads(tokens, cost), detail)


def _explain_without_change(link: Link, turn: Turn, read: int, is_explicit: bool) -> Cause:
    previous = link.previous
    if read >= min(previous.cached, turn.cached):  # it read all that breakpoints covered
        return Cause.NOT_REQUESTED
    if (
        is_explicit
        and link.relation is Relation.SHARES_START
        and START_BREAKPOINT not in previous.prints.flags
    ):
        return Cause.NOT_REQUESTED  # the cache holds the start only together with another question
    return Cause.EXPIRED if turn.started_at - previous.started_at > previous.lifetime else Cause.UNEXPLAINED


def _is_avoidable(record: Record, link: Link, turn: Turn, cause: Cause, read: int) -> bool:
    """False where a healthy client would have paid the same."""
    if link.relation is Relation.CONTINUES:
        return True
    if read and cause in (Cause.NOT_REQUESTED, Cause.UNEXPLAINED):
        return False  # it may have read all that the two prompts share
    if link.relation is not Relation.SHARES_START:
        return True
    pause = turn.started_at - link.previous.started_at
    if cause is Cause.EXPIRED:  # an agent's new session may start cold, while questions keep coming
        return pause <= RECENT and not record.session
    return pause <= min(link.previous.lifetime, RECENT)


def _was_ttl_dropped(record: Record, call: Charge) -> bool:
    is_asked_for = record.asked is not None and record.asked.cache_ttl is not None
    return is_asked_for and call.cache_creation_input_tokens > 0 and not call.long_write_tokens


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


def _count_kept_longer(expired: Turn, turn: Turn, call: Charge, rules: CacheRules, missed: int) -> int:
    """Return how many of the missed tokens the longer lifetime would have kept."""
    if not rules.long_lifetime or turn.started_at - expired.started_at > rules.long_lifetime:
        return 0
    return min(missed, min(expired.cached, turn.cached) - call.cache_read_input_tokens)


def _weigh_long_lifetime(turn: Turn, kept: int, cost: Cost, rules: CacheRules) -> Decimal | None:
    """Every write pays the higher rate, also those of conversations that never pause."""
    call, rates = cost.call, cost.rates or WAIVED
    surcharge = (rates.write_12h if rules is OPENAI else rates.write_1h) - rates.write
    if not rules.long_lifetime or turn.lifetime == rules.long_lifetime or surcharge <= 0:
        return None
    if not kept and not call.cache_creation_input_tokens:
        return ZERO
    still_short = max(0, call.cache_creation_input_tokens - max(kept, call.long_write_tokens))
    return (_price_beyond_reads(kept, cost) if kept else ZERO) - still_short * surcharge * cost.scale
