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
from .causes import DIAGNOSES, Detail, MissCause, find_change
from .conversations import Conversations
from .rules import OPENAI, CacheRules, find_rules, is_vendors_host
from .starts import SURE_SHARE, SharedStarts
from .turns import Link, RecentTurns, Relation, Turn

ROUNDING_TOKENS = 256  # an automatic cache stores whole blocks of up to 128 tokens, and not a prompt's end
_SHORT_REST_TOKENS = 2 * USUAL_CACHE_MINIMUM  # a cache with coarse blocks may leave this much unread
_MILLISECOND = timedelta(milliseconds=1)


class Omission(StrEnum):
    """Why a request was not searched for a miss."""

    NOT_EXACT = auto()
    NO_CACHE_COUNTS = auto()
    NO_FINGERPRINTS = auto()
    SEVERAL_CALLS = auto()

    @property
    def has_true_counts(self) -> bool:
        """True if the request still counts in the hit rate."""
        return self in (Omission.NO_FINGERPRINTS, Omission.SEVERAL_CALLS)


class Miss(Struct, frozen=True, gc=False):
    cause: MissCause
    tokens: int
    cost: Decimal  # beyond the read rate
    detail: Detail | None = None


class CacheFinding(Struct, frozen=True, gc=False):
    """How one request used the prompt cache."""

    omission: Omission | None = None
    miss: Miss | None = None
    # What the longer lifetime would have saved, less what its writes cost. None if there is none to choose.
    long_lifetime_saving: Decimal | None = None


class MissFinder:
    """Finds each request's cache miss, by comparing it with the recent requests that it remembers."""

    def __init__(self) -> None:
        self.turns = RecentTurns()
        self._conversations = Conversations(self.turns)
        self._starts = SharedStarts(self.turns)

    def examine(self, record: Record, costs: list[Cost]) -> CacheFinding:
        """Remember a request, and return its cache miss, if any, or why it could not be checked.

        Call this for every request that may have reached a model, in order of time.
        """
        cost = costs[-1]
        call = cost.call
        prints = Fingerprints.parse(record.fingerprints)
        rules, minimum = find_rules(record, cost)
        flags = prints.flags if prints else ""
        is_explicit = rules.needs_breakpoint or EXPLICIT_MODE in flags
        omission = _find_omission(record, costs)
        # A request that is left out still renewed the cache, so it is remembered, with no tokens.
        reusable, cached = (0, 0) if omission else _measure_prefix(call, is_explicit, minimum)
        start_tokens = _measure_start(prints, call, is_explicit) if prints else 0
        turn = Turn(
            started_at=record.started_at,
            answered_at=record.started_at + _MILLISECOND * int(record.ttfb_ms or 0),
            model=cost.tariff.name,
            deployment=hash((record.upstream, record.deployment)),
            provider=record.provider,
            fingerprints=record.fingerprints or "",
            reusable=reusable,
            cached=cached,
            start=start_tokens,
            lifetime=_find_lifetime(record, call, rules),
        )
        self.turns.advance(record.started_at)
        has_counts = self._route_reports_cache(record, call, turn)
        if not prints:
            return CacheFinding(omission or Omission.NO_FINGERPRINTS)
        link = self._conversations.follow(record, prints, turn)
        if not link and _is_start_cacheable(turn, call, minimum):
            link = self._find_unread_start(record, prints, turn, call)
        self._starts.add(record, prints, turn)
        if omission:
            return CacheFinding(omission)
        if not has_counts and is_explicit and BREAKPOINT in flags and call.input_tokens >= minimum:
            return CacheFinding(Omission.NO_CACHE_COUNTS)
        shared = _count_shared(link, turn, minimum) if link else 0
        miss = _find_miss(record, link, turn, cost, rules, is_explicit, shared) if link else None
        if miss and miss.cause is MissCause.UNEXPLAINED and not has_counts:
            return CacheFinding(Omission.NO_CACHE_COUNTS)
        kept = 0
        if link and miss and miss.cause is MissCause.EXPIRED:
            kept = _count_kept_longer(link.previous, turn, call, rules, miss.tokens)
        return CacheFinding(None, miss, _weigh_long_lifetime(turn, kept, cost, rules))

    def _find_unread_start(
        self, record: Record, prints: Fingerprints, turn: Turn, call: Charge
    ) -> Link | None:
        """Return a link to a request with the same start, unless this one may have read all they share."""
        read = call.cache_read_input_tokens
        if read < SURE_SHARE * turn.start:
            return self._starts.find(record, prints, turn)
        # It read most of the start, such as the tools before a clock. The rest was missed only if it is
        # more than the estimate's error, and differs in nothing but digits.
        if turn.start - read <= _bound_start_error(turn, call) + _SHORT_REST_TOKENS:
            return None
        link = self._starts.find(record, prints, turn)
        return link if link and link.previous.prints.system_sketch == prints.system_sketch else None

    def _route_reports_cache(self, record: Record, call: Charge, turn: Turn) -> bool:
        """Return whether zeros from this route can be trusted, and remember a route that shows cache counts.

        Some relays replace cache counts with zeros.
        """
        if is_vendors_host(record.upstream):
            return True
        route = (turn.deployment, turn.model, record.endpoint, record.mode)
        if _count_cached(call):
            self.turns.remember([route], turn)
            return True
        return self.turns.recall(route) is not None


def _find_omission(record: Record, costs: list[Cost]) -> Omission | None:
    """Return why a request's counts can't be searched for a cache miss, or None if they can."""
    call = costs[-1].call
    usage = record.upstream_usage or {}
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
    if record.endpoint == "/v1/messages" or any("cache" in path for path, _ in list_numbers(usage)):
        return None
    return Omission.NO_CACHE_COUNTS


def _count_cached(call: Charge) -> int:
    return call.cache_read_input_tokens + call.cache_creation_input_tokens


def _measure_prefix(call: Charge, is_explicit: bool, minimum: int) -> tuple[int, int]:
    """Return the tokens that a later request could reuse, and those of them that are in the cache."""
    cached = _count_cached(call)
    prompt = cached + call.input_tokens
    if not cached and prompt < minimum:
        return 0, 0
    if not is_explicit:
        return prompt, prompt
    # A few words after the last breakpoint are usual. A long history there needs a breakpoint of its own.
    if cached and call.input_tokens < USUAL_CACHE_MINIMUM:
        return cached, cached
    return prompt, cached


def _measure_start(prints: Fingerprints, call: Charge, is_explicit: bool) -> int:
    """Return the tokens of the tools and system prompt: counted if the cache ends there, else estimated."""
    cached = _count_cached(call)
    if is_explicit and START_BREAKPOINT in prints.flags and LATER_BREAKPOINT not in prints.flags:
        return cached
    return (cached + call.input_tokens) * prints.start_share // WHOLE


def _bound_start_error(turn: Turn, call: Charge) -> int:
    """Return by how many tokens a start's size may be off. An estimate is closer the less follows it."""
    is_counted = turn.start == _count_cached(call)
    return 0 if is_counted else 2 * (call.prompt_tokens - turn.start)


def _is_start_cacheable(turn: Turn, call: Charge, minimum: int) -> bool:
    """True if the start reaches the cache's minimum, even if its estimate is too high."""
    return SURE_SHARE * turn.start >= minimum or turn.start - _bound_start_error(turn, call) >= minimum


def _find_lifetime(record: Record, call: Charge, rules: CacheRules) -> timedelta:
    """Return how long the whole prefix stays cached. If a request mixes lifetimes, that is the shorter."""
    if call.cache_creation_input_tokens:
        is_long = call.long_write_tokens == call.cache_creation_input_tokens
    else:
        is_long = bool(record.asked and record.asked.cache_ttl)
    return rules.long_lifetime if is_long and rules.long_lifetime else rules.lifetime


def _count_shared(link: Link, turn: Turn, minimum: int) -> int:
    """Return how many of the prompt's tokens the linked request had sent too, or 0 if too few to cache."""
    previous = link.previous
    if link.relation is Relation.SHARES_START:
        return min(previous.reusable, turn.start)
    if link.relation is Relation.MAY_CONTINUE:  # the earlier last message was not sent again as it was
        shared = min(_leave_out(previous, previous.prints.last_share), turn.reusable)
    elif link.relation is Relation.REWRITES and _has_new_opening(previous, turn):
        shared = min(_leave_out(one, one.prints.first_share) for one in (previous, turn))
    else:
        return min(previous.reusable, turn.reusable)
    return shared if shared >= minimum else 0


def _has_new_opening(previous: Turn, turn: Turn) -> bool:
    """True if the first message is new, as retrieved passages are, and so had to be paid for anyway.

    For another model, Claude Code only rewords it.
    """
    return turn.prints.first != previous.prints.first and turn.model == previous.model


def _leave_out(turn: Turn, share: int) -> int:
    """Return a turn's reusable tokens without a message that has this share of its prompt."""
    return turn.reusable - turn.reusable * share // WHOLE


def _find_miss(
    record: Record, link: Link, turn: Turn, cost: Cost, rules: CacheRules, is_explicit: bool, shared: int
) -> Miss | None:
    """Return what the request could have read from the linked one's cache and did not, with the cause.

    Return None if that is only rounding, or if no client could have avoided it.
    """
    previous = link.previous
    call = cost.call
    read = call.cache_read_input_tokens
    tokens = shared - read
    rounding = 0 if is_explicit else ROUNDING_TOKENS
    if tokens <= rounding or record.cache_diagnosis == "context_compacted":
        return None
    if turn.started_at < previous.answered_at:
        return None  # sent side by side, so neither continues the other
    cause, detail = find_change(link, turn, rules)
    cause = cause or _explain_without_change(link, turn, read, is_explicit)
    diagnosed = DIAGNOSES.get(record.cache_diagnosis or "")
    if diagnosed and diagnosed is not cause:
        cause = diagnosed
        detail = None
    if not _is_avoidable(record, link, turn, cause, read):
        return None
    if cause is MissCause.EXPIRED and _was_ttl_dropped(record, call):
        detail = Detail.TTL_DROPPED
    return Miss(cause, tokens, _price_beyond_reads(tokens, cost), detail)


def _explain_without_change(link: Link, turn: Turn, read: int, is_explicit: bool) -> MissCause:
    """Return the cause of a miss between two requests whose prefixes are the same."""
    previous = link.previous
    if read >= min(previous.cached, turn.cached):  # it read all that breakpoints covered
        return MissCause.NOT_REQUESTED
    if (
        is_explicit
        and link.relation is Relation.SHARES_START
        and START_BREAKPOINT not in previous.prints.flags
    ):
        return MissCause.NOT_REQUESTED  # the cache holds the start only together with another question
    if turn.started_at - previous.started_at > previous.lifetime:
        return MissCause.EXPIRED
    return MissCause.UNEXPLAINED


def _is_avoidable(record: Record, link: Link, turn: Turn, cause: MissCause, read: int) -> bool:
    """True unless a well-behaved client would have paid the same."""
    if link.relation is Relation.CONTINUES:
        return True
    if read and cause in (MissCause.NOT_REQUESTED, MissCause.UNEXPLAINED):
        return False  # it may have read all that the two prompts share
    if link.relation is not Relation.SHARES_START:
        return True
    if cause is MissCause.EXPIRED:  # an agent's new session may start with a cold cache
        return not record.session
    return turn.started_at - link.previous.started_at <= link.previous.lifetime


def _was_ttl_dropped(record: Record, call: Charge) -> bool:
    """True if the request asked for the longer lifetime, and its writes got the shorter."""
    is_asked_for = record.asked is not None and record.asked.cache_ttl is not None
    return is_asked_for and call.cache_creation_input_tokens > 0 and not call.long_write_tokens


def _price_beyond_reads(tokens: int, cost: Cost) -> Decimal:
    """Return what the first `tokens` after the cached part cost beyond the read rate.

    After its reads, a prompt has long-lived writes, then short-lived ones, and then fresh tokens.
    """
    call = cost.call
    rates = cost.rates or WAIVED
    amount = ZERO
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
    """Return what the longer lifetime would have saved on this request, or None if it is no choice.

    That is negative for most requests, since every write pays the higher rate.
    """
    call = cost.call
    rates = cost.rates or WAIVED
    surcharge = (rates.write_12h if rules is OPENAI else rates.write_1h) - rates.write
    if not rules.long_lifetime or turn.lifetime == rules.long_lifetime or surcharge <= 0:
        return None
    if not kept and not call.cache_creation_input_tokens:
        return ZERO
    still_short = max(0, call.cache_creation_input_tokens - max(kept, call.long_write_tokens))
    saved = _price_beyond_reads(kept, cost) if kept else ZERO
    return saved - still_short * surcharge * cost.scale
