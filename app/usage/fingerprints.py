"""Short keyed digests of a prompt's parts. They show which request continues which, and what changed.

They are keyed with the caller's key, so that a reader of the ledger can't test a guess at a prompt.
"""

import hmac
from binascii import b2a_base64
from collections.abc import Sequence
from hashlib import sha256
from operator import attrgetter

from msgspec import Raw, Struct, ValidationError, convert, structs

from .buckets import Unreadable
from .documents import NULL, contains, is_set, read_object, read_string, shorten_id
from .prompts import (
    BREAKPOINT_NAMES,
    MESSAGES_SEARCHED,
    Parts,
    Pieces,
    PromptFields,
    find_breakpoint,
    is_from_model,
    is_text,
    read_item,
    read_message,
    split_prompt,
)
from .sketches import make_sketch

# Request options outside the prompt. Changing one of them also causes a cache miss.
SETTINGS = (
    *("thinking", "output_config", "tool_choice", "speed", "service_tier", "parallel_tool_calls"),
    *("reasoning", "reasoning_effort", "text", "response_format", "verbosity", "prompt_cache_key"),
)
_get_settings = attrgetter(*SETTINGS)
# The letters in `flags`.
BREAKPOINT = "b"
EXPLICIT_MODE = "x"  # it turned OpenAI's automatic breakpoint off
START_BREAKPOINT = "s"  # one is in the tools or the system prompt
LATER_BREAKPOINT = "m"  # and another in the messages
WHOLE = 1000  # shares are in thousandths
# Put before the caller's key. HMAC replaces a long key with its SHA-256, and that of the bare key is no
# secret: LiteLLM lists it, and `key_hash` is its start.
_KEY_LABEL = b"usage-gateway fingerprints\0"
_VALUES_LIMIT = 250_000  # more would hold up other requests
_CACHEABLE_BYTES = 4096  # about the 1,024 tokens that a cache needs


class Fingerprints(Struct, array_like=True, gc=False):
    """The digests of one request's prompt. A prompt's "start" is its tools and its system prompt.

    Ledgers store the fields as text joined by dots, so their order is fixed.
    """

    tools: str
    system: str
    first: str  # the first message after the system prompt; empty if a stored response holds it
    last: str  # the last message, at its position
    answered: str  # the `last` of the request that this one continues, or that one's `digest_response_id`
    length: int  # in messages
    flags: str
    # Release 0.5.0 wrote none of the rest, and took `tools` in another way.
    settings: str | None = None
    attribution: str = ""
    tool_set: str = ""  # the tools in any order
    system_sketch: str = ""
    last_pair: str = ""  # the last two messages, at any position
    answered_pair: str = ""  # the `last_pair` of the request that this one continues
    start_share: int = 0  # of the prompt's bytes; 0 where that says little about tokens
    first_share: int = 0  # of the prompt's bytes; 0 for a short first message
    last_share: int = 0  # likewise

    @property
    def is_old(self) -> bool:
        """True if release 0.5.0 took these fingerprints."""
        return self.settings is None

    def __str__(self) -> str:
        return _FORMAT % structs.astuple(self)

    @classmethod
    def parse(cls, text: str | None) -> "Fingerprints | None":
        """Parse the text that a record holds. Return None if it is missing or invalid."""
        try:
            return convert((text or "").split("."), cls, strict=False)
        except ValidationError:
            return None


_FORMAT = ".".join(["%s"] * len(Fingerprints.__struct_fields__))


def take_fingerprints(
    prompt: PromptFields, body: bytes | bytearray, key: bytes, has_cache_control: bool
) -> str | None:
    """Return the prompt's `Fingerprints` as text, or None if it is empty, unreadable or too large."""
    if len(body) > 4 * _VALUES_LIMIT and body.count(b",") > _VALUES_LIMIT:
        return None
    key = _KEY_LABEL + key
    try:
        parts = split_prompt(prompt)
        prints = Fingerprints("", "", "", "", "", len(parts.messages), "", "")
        if response_id := _read_previous_id(prompt):
            prints.answered = digest_response_id(response_id)
        elif prompt.conversation and is_set(prompt.conversation):  # the vendor holds its messages
            prints.first = _digest(key, [prompt.conversation], 8)
        elif parts.messages:
            _add_messages(prints, key, parts)
        else:
            return None
    except Unreadable:
        return None
    if parts.tools:
        tools: list[bytes] = [sha256(tool).digest() for tool in parts.tools]
        prints.tools = _digest(key, tools, 4)
        prints.tool_set = _digest(key, [b"set", *sorted(tools)], 4)
    if parts.system:
        prints.system = _digest(key, parts.system, 4)
        prints.system_sketch = make_sketch(key, b"".join(parts.system))
    if parts.attribution:
        prints.attribution = _digest(key, parts.attribution, 4)
    settings = _get_settings(prompt)
    if any(settings) and any(map(is_set, settings)):
        prints.settings = _digest(key, [value or NULL for value in settings], 4)
    if has_cache_control or prompt.prompt_cache_options:
        prints.flags = _list_flags(prompt, parts, body, has_cache_control)
    return str(prints)


def digest_response_id(response_id: str) -> str:
    """Digest an id as `Record.response_id` holds it. It needs no key, since the ledger has the id."""
    return b2a_base64(sha256(response_id.encode(errors="replace")).digest())[:8].decode()


def _read_previous_id(prompt: PromptFields) -> str | None:
    """Return the id of the stored response that the request continues, at OpenAI or at Anthropic."""
    if prompt.previous_response_id:
        named = read_string(prompt.previous_response_id)
    elif prompt.thread:
        named = read_object(prompt.thread).get("previous_message_id")
    else:
        return None
    return shorten_id(named) if isinstance(named, str) else None


def _digest(key: bytes, pieces: Sequence[Raw | bytes], length: int) -> str:
    """Return the first `length` base64 characters of the pieces' HMAC.

    A few are enough, since digests are compared only within one conversation.
    """
    return b2a_base64(hmac.digest(key, b"\0".join(pieces), "sha256"))[:length].decode()


def _add_messages(prints: Fingerprints, key: bytes, parts: Parts) -> None:
    """Fill in the digests of the first, the last and the previously answered message, and the shares."""
    messages = parts.messages
    last = parts.opening
    prints.first = _digest(key, [b"first", *parts.opening], 8)
    if len(messages) == 1:
        prints.last = _digest(key, [b"0", *last], 5)
    else:
        last = read_message(messages[-1])
        prints.last, prints.last_pair = _digest_message(key, messages, len(messages) - 1, last)
        if (at := _find_answered(messages)) is not None:
            answered = read_message(messages[at])
            prints.answered, prints.answered_pair = _digest_message(key, messages, at, answered)
    if parts.tools or parts.system or len(messages) > 1:
        _add_shares(prints, parts, last)


def _add_shares(prints: Fingerprints, parts: Parts, last: Pieces) -> None:
    """Fill in which share of the prompt's bytes is in its start, and which in its first and last messages."""
    start = sum(map(len, parts.tools + parts.system))
    first = sum(map(len, parts.opening))
    whole = start + first + sum(map(len, parts.messages[1:])) or 1
    if first >= _CACHEABLE_BYTES // 4:
        prints.first_share = WHOLE * first // whole
    if (last_size := sum(map(len, last))) >= _CACHEABLE_BYTES // 4:
        prints.last_share = min(WHOLE * last_size // whole, WHOLE)
    # Bytes say too little about the tokens of an image or a file, or of a short start among much else.
    if is_text(parts.opening + last) and (start >= _CACHEABLE_BYTES or start >= 0.9 * whole):
        prints.start_share = WHOLE * start // whole


def _digest_message(key: bytes, messages: list[Raw], at: int, content: Pieces) -> tuple[str, str]:
    """Digest a message with its position, and also with the end of the message before it."""
    pair = _digest(key, [b"pair", *read_message(messages[at - 1])[-1:], *content], 8) if at else ""
    return _digest(key, [b"%d" % at, *content], 5), pair


def _find_answered(messages: list[Raw]) -> int | None:
    """Return the position of the message before the model's latest answer."""
    has_met_answer = False
    for at in reversed(range(len(messages))[-MESSAGES_SEARCHED:]):
        if is_from_model(read_item(messages[at])):
            has_met_answer = True
        elif has_met_answer:
            return at
    return None


def _list_flags(prompt: PromptFields, parts: Parts, body: bytes | bytearray, has_cache_control: bool) -> str:
    """Return the letters for `Fingerprints.flags`, which say where the request has cache breakpoints."""
    is_explicit = read_object(prompt.prompt_cache_options).get("mode") == "explicit"
    flags = EXPLICIT_MODE * is_explicit
    if not has_cache_control and not (is_explicit and contains(body, BREAKPOINT_NAMES[1])):
        return flags
    if not any(map(find_breakpoint, (prompt.system, *parts.system_messages, prompt.tools))):
        return BREAKPOINT + flags
    is_later_too = is_set(prompt.cache_control) or any(map(find_breakpoint, reversed(parts.messages)))
    return BREAKPOINT + flags + START_BREAKPOINT + LATER_BREAKPOINT * is_later_too
