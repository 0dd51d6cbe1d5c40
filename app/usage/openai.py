"""Reads the usage of a Chat Completions, Responses or embeddings response, in JSON or as a stream."""

from contextlib import suppress

import msgspec
from msgspec import Raw, structs

from .buckets import Unreadable, Usage
from .charges import FREE, NOTHING_REPORTED, Caveat, Certainty, MeteredUsage
from .dialects import meter_usage
from .documents import (
    ABSENT,
    Document,
    Room,
    contains,
    fits_size_limit,
    get_text,
    is_set,
    read_fields,
    read_object,
    read_string,
    read_value,
    shorten,
)
from .filters import BodyCopy, Ending, LastStep, Reading, Step, distrust_tail, find_last_usage
from .sse import Framer, read_event
from .verdicts import Outcome, Reported, Verdict

# response.incomplete is a whole answer that reached its token limit.
_LAST_EVENTS = ("response.completed", "response.incomplete", "response.done")
_UNFINISHED = ("queued", "in_progress")
# Hosted tools that are billed by time or by size, and the calls that cost only their tokens.
_UNCOUNTED_CALLS = {"file_search_call", "code_interpreter_call", "image_generation_call"}
_FREE_CALLS = {
    *("function_call", "custom_tool_call", "computer_call", "local_shell_call", "apply_patch_call"),
    *("mcp_call", "tool_search_call"),
}
_SEARCH_CALL = "web_search_call"
_CALLS_KEPT = 1000


class _Fields(msgspec.Struct, gc=False):
    """The members of a response, of a Chat chunk and of a Responses event."""

    type: Raw = ABSENT
    id: Raw = ABSENT
    model: Raw = ABSENT
    status: Raw = ABSENT
    background: Raw = ABSENT
    error: Raw = ABSENT
    incomplete_details: Raw = ABSENT
    choices: Raw = ABSENT
    output: Raw = ABSENT
    data: Raw = ABSENT
    item: Raw = ABSENT
    response: Raw = ABSENT
    usage: Raw = ABSENT
    x_groq: Raw = ABSENT
    service_tier: Raw = ABSENT
    timings: Raw = ABSENT
    tool_usage: Raw = ABSENT
    prompt_cache_diagnostics: Raw = ABSENT
    provider: Raw = ABSENT


class _Choice(msgspec.Struct, gc=False):
    finish_reason: Raw = ABSENT
    delta: Raw = ABSENT
    usage: Raw = ABSENT


class _Item(msgspec.Struct, gc=False):
    type: Raw = ABSENT
    id: Raw = ABSENT
    action: Raw = ABSENT
    environment: Raw = ABSENT


_ITEMS = msgspec.json.Decoder(list[_Item] | _Item)
_FIELDS = msgspec.json.Decoder(_Fields)
_CHOICES = msgspec.json.Decoder(list[_Choice])


class _Facts:
    """The facts of one answer, gathered from its JSON or from its events. Later facts win."""

    def __init__(self, *, has_output: bool = True, is_fetched: bool = False) -> None:
        self.reported = Reported()
        self.has_failed = False
        self.needs_stop_reason = False  # True for a Chat stream
        self._has_output = has_output
        self._is_fetched = is_fetched
        self._beside: Usage = {}
        self._calls: set[str] = set()  # the types of the items that are not free
        self._searches: dict[object, bool] = {}  # whether each is billed, by its id
        self._is_background: bool | None = None

    def take(self, fields: _Fields, choices: list[_Choice]) -> bool:
        """Merge one response, chunk or event into the facts. Return whether it held a usage."""
        old = self.reported
        usage = read_object(fields.usage)
        if not usage:  # Groq and Moonshot
            places = (read_object(fields.x_groq).get("usage"), *(read_value(one.usage) for one in choices))
            usage = next((one for one in places if isinstance(one, dict)), {})
        stop_reason = read_string(choices[0].finish_reason) if choices else None
        if fields.status:
            stop_reason = get_text(read_value(fields.incomplete_details), "reason") or read_string(
                fields.status
            )
            self._is_background = read_value(fields.background)
        answer_id = read_string(fields.id) or old.id
        diagnosis = old.cache_diagnosis
        if fields.prompt_cache_diagnostics:
            diagnosis = get_text(read_value(fields.prompt_cache_diagnostics), "reason") or diagnosis
        provider = read_string(fields.provider) if fields.provider else old.provider
        first_id = (old.first_id or answer_id) if self._is_background else None
        self.reported = Reported(
            usage or old.usage,
            read_string(fields.model) or old.model,
            answer_id,
            stop_reason or old.stop_reason,
            has_changed_id=old.has_changed_id or bool(fields.choices and old.id and old.id != answer_id),
            cache_diagnosis=diagnosis,
            provider=provider,
            first_id=first_id,
        )
        self.has_failed |= is_set(fields.error)
        for name in ("service_tier", "timings", "tool_usage"):
            if value := getattr(fields, name):
                self._beside[name] = read_value(value) or self._beside.get(name)
        for items in (fields.output, fields.item):  # a stream's last event may leave its items out
            if items and contains(bytes(items), b'_call"'):
                self._take_items(items)
        return bool(usage)

    def _take_items(self, text: Raw) -> None:
        """Note the hosted tool calls and the web searches among a response's output items."""
        try:
            items = read_fields(_ITEMS, text, "the items")
        except Unreadable:
            items = []
            self._calls.add("unreadable items")
        if not isinstance(items, list):
            items = [items]
        for place, item in enumerate(items):
            kind = read_string(item.type) or ""
            is_free = kind in _FREE_CALLS or get_text(read_value(item.environment), "type") == "local"
            if kind.endswith("_call") and not is_free and len(self._calls) < _CALLS_KEPT:
                self._calls.add(shorten(kind, 80))
            if kind == _SEARCH_CALL and len(self._searches) < _CALLS_KEPT:
                # Opening a page, or finding text in it, is no search.
                action = get_text(read_value(item.action), "type") or "search"
                self._searches[read_string(item.id) or place] = action == "search"

    def read(self, *, is_whole: bool, fault: str | None = None) -> Reading:
        """Return the reading of the facts so far. `fault` says why the body could not be parsed, if so."""
        is_whole = is_whole and not self.has_failed
        metered, reason = self._meter()
        has_no_end = self.needs_stop_reason and not self.reported.stop_reason
        if has_no_end and is_whole and metered.certainty is Certainty.EXACT:
            # A relay whose backend broke off adds its own count of the text that it saw.
            metered = MeteredUsage(Certainty.UNVERIFIED, Caveat.DOUBTED, metered.calls)
            reason = "no choice has a finish_reason"
        is_vouched_for = metered.certainty in (Certainty.EXACT, Certainty.PARTIAL)
        if metered.certainty is Certainty.EXACT and not is_whole:
            metered = MeteredUsage(Certainty.PARTIAL, Caveat.CUT_SHORT, metered.calls)
        buckets = metered.calls[0].buckets if is_vouched_for else None
        reported = self.reported
        unknown_calls = self._calls and self._calls - _UNCOUNTED_CALLS - {_SEARCH_CALL}
        if unknown_calls:
            reported = structs.replace(reported, unpriced_parts=tuple(sorted(unknown_calls))[:8])
        return Reading(Verdict(Outcome.PASSTHROUGH, fault or reason, buckets), metered, is_whole, reported)

    def _meter(self) -> tuple[MeteredUsage, str | None]:
        """Return the response's metered usage, and the reason if its counts are missing or in doubt."""
        usage = self.reported.usage
        is_running = self.reported.stop_reason in _UNFINISHED
        if self._is_fetched and (self._is_background is False or is_running or not usage):
            return FREE, None  # the request that created the response stands for its cost
        if is_running and self._is_background:
            return MeteredUsage(Certainty.UNKNOWN, Caveat.IN_BACKGROUND), None
        if not usage:
            return NOTHING_REPORTED, "the upstream reported no usage"
        beside = self._beside
        tools = beside["tool_usage"] if isinstance(beside.get("tool_usage"), dict) else {}
        if self._searches and not tools.get("web_search"):  # proxies drop this count, but keep the items
            searches = {"web_search": {"num_requests": sum(self._searches.values())}}
            beside = beside | {"tool_usage": tools | searches}
        metered, reason = meter_usage(usage, beside, has_output=self._has_output)
        if metered.certainty is Certainty.EXACT and (self._calls & _UNCOUNTED_CALLS or is_running):
            caveat = Caveat.CUT_SHORT if is_running else Caveat.UNCOUNTED_PART
            return MeteredUsage(Certainty.PARTIAL, caveat, metered.calls), None
        return metered, reason


class OpenAIJsonFilter:
    """Forwards an OpenAI-style JSON response unchanged, and reads its usage from a copy.

    `has_output` is False for embeddings. `is_fetched` is True for a later request for a stored response.
    """

    def __init__(
        self, *, has_room: Room = fits_size_limit, has_output: bool = True, is_fetched: bool = False
    ) -> None:
        self._facts = _Facts(has_output=has_output, is_fetched=is_fetched)
        self._copy = BodyCopy(has_room)

    def can_skip(self, chunk: bytes) -> bool:
        return False

    def feed(self, chunk: bytes) -> Step:
        self._copy.add(chunk)
        return Step(chunk)

    def close(self, ending: Ending) -> LastStep:
        """Parse the copied body, and return its reading and no bytes. Of an oversized one, read the end."""
        body = self._copy.take()
        is_whole = ending is Ending.CLEAN
        if not self._copy.is_whole:
            return LastStep(b"", self._read_tail(body, is_whole))
        try:
            self._facts.take(*_read_document(body))
        except Unreadable as error:
            return LastStep(b"", self._facts.read(is_whole=is_whole, fault=str(error)))
        return LastStep(b"", self._facts.read(is_whole=is_whole))

    def _read_tail(self, tail: bytearray, is_whole: bool) -> Reading:
        """Return a reading, never exact, from the last bytes of a body that was too large to hold."""
        self._facts.reported = Reported(find_last_usage(tail))
        return distrust_tail(self._facts.read(is_whole=is_whole), Outcome.PASSTHROUGH)


class OpenAIStreamFilter:
    """Forwards a Chat Completions or Responses stream, and reads its usage.

    With `hides_usage`, it removes the usage chunk, which the gateway asked for and the caller did not.
    """

    def __init__(
        self, *, has_room: Room = fits_size_limit, is_fetched: bool = False, hides_usage: bool = False
    ) -> None:
        self._facts = _Facts(is_fetched=is_fetched)
        self._framer = Framer(has_room)
        self._hides_usage = hides_usage
        self._has_begun = False  # the first event names the model, so it is always read
        self._has_ended = False
        # Some Chat upstreams put the usage on a choice's last chunk, and send no [DONE].
        self._may_have_ended = False

    def can_skip(self, chunk: bytes) -> bool:
        return self._has_begun and self._framer.is_aligned(chunk) and not may_matter(chunk)

    def feed(self, chunk: bytes) -> Step:
        """Read the chunk's events, and return the bytes to forward, with a reading if the stream may be over.

        The chunk is forwarded unchanged, except that `hides_usage` drops the event that holds only the usage.
        """
        if self.can_skip(chunk):
            return Step(chunk, None, not self._hides_usage)
        pieces = self._framer.feed(chunk)
        kept = [piece.data for piece in pieces if piece.part != "whole" or self._take_event(piece.data)]
        reading = None
        if self._has_ended or self._may_have_ended:
            reading = self._facts.read(is_whole=self._has_ended)
        if self._hides_usage:
            return Step(b"".join(kept), reading, is_verbatim=False)
        return Step(chunk, reading)

    def close(self, ending: Ending) -> LastStep:
        """Read any unfinished last event, and return the final reading with the bytes that were held back."""
        tail = self._framer.pending
        is_kept = self._take_event(tail)
        reading = self._facts.read(
            is_whole=self._has_ended or (self._may_have_ended and ending is Ending.CLEAN)
        )
        held_back = tail if self._hides_usage and is_kept else b""
        return LastStep(held_back, reading, not self._hides_usage)

    def _take_event(self, event: bytes) -> bool:
        """Read one server-sent event unless it is only content. Return whether to forward it."""
        if self._has_begun and not may_matter(event):
            return True
        return self.take_data(read_event(event)[1])

    def take_data(self, data: bytes) -> bool:
        """Read one event's JSON, as a WebSocket carries it. Return whether to forward the event."""
        self._has_ended |= data.strip() == b"[DONE]"
        self._has_begun |= bool(data)
        with suppress(Unreadable):
            fields, choices = _read_document(data)
            kind = read_string(fields.type)
            self._has_ended |= kind in _LAST_EVENTS
            self._facts.has_failed |= kind in ("error", "response.failed")
            if is_set(fields.response):
                self._facts.take(*_read_document(fields.response))
            elif self._facts.take(fields, choices) and fields.choices:
                self._facts.needs_stop_reason = True
                self._may_have_ended = not choices or self._facts.reported.stop_reason is not None
                return not self._hides_usage or any(map(_says_anything, choices))
        return True


def read_whole_answer(document: Document) -> Reading:
    """Read the usage of a complete JSON response of any OpenAI-style endpoint. Raises Unreadable."""
    fields, choices = _read_document(document)
    facts = _Facts(has_output=not fields.data)
    facts.take(fields, choices)
    return facts.read(is_whole=True)


def may_matter(data: bytes) -> bool:
    """Return whether these bytes may hold an OpenAI event that must be read. False means only content.

    It runs on every chunk, so it calls `rfind` directly, and not through `contains`.
    """
    return (
        data.rfind(b'_tokens"') >= 0
        or data.rfind(b"error") >= 0
        or data.rfind(b"[DONE]") >= 0
        or data.rfind(b'_reason":"') >= 0
        or data.rfind(b'_reason": "') >= 0
        or data.rfind(b'"response"') >= 0
        or data.rfind(b'"item"') >= 0
    )


def _read_document(document: Document) -> tuple[_Fields, list[_Choice]]:
    """Decode a response or an event into its fields and its choices. Invalid choices count as none."""
    fields = read_fields(_FIELDS, document, "the body")
    if fields.choices:
        with suppress(Unreadable):
            return fields, read_fields(_CHOICES, fields.choices, "the choices")
    return fields, []


def _says_anything(choice: _Choice) -> bool:
    """Return whether a Chat chunk's choice has a finish reason or any content."""
    return is_set(choice.finish_reason) or any(read_object(choice.delta).values())
