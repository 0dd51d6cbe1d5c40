"""Short keyed digests of a prompt's parts. They show which request continues which, and what changed.

They leave out what a cache ignores: breakpoints, which move from turn to turn, whether a text is a string or
a block, and Claude Code's attribution block. They are keyed with the caller's key, so that a reader of the
ledger can't test a guess at a prompt.
"""

import hmac
import re
from binascii import b2a_base64
from hashlib import sha256
from typing import NamedTuple, TypeAlias

import msgspec
from msgspec import Raw

from .buckets import Unreadable
from .documents import ABSENT, contains, is_set, read_fields, read_object, read_string

# HMAC replaces a long key with its SHA-256, which LiteLLM lists and with which `key_hash` begins.
_KEY_LABEL = b"usage-gateway fingerprints\0"
# More of these would hold up other requests.
_VALUES_LIMIT, _MESSAGES_SEARCHED, _BLOCKS_READ, _MARKERS_REMOVED = 250_000, 64, 64, 16
_MARKER_NAMES = (b'"cache_control"', b'"prompt_cache_breakpoint"')
_split_at_markers = re.compile(
    rb"(?:%s)\s*:\s*(?:\{[^{}]*+\}|null)(\s*,\s*)?" % b"|".join(_MARKER_NAMES)
).split
_ATTRIBUTION = b'"x-anthropic-billing-header:'
_SYSTEM_ROLES = (Raw(b'"system"'), Raw(b'"developer"'))
_ASSISTANT = Raw(b'"assistant"')
_LIST_START, _OBJECT_START = b"[{"

Pieces: TypeAlias = list[Raw | bytes]


class Prompt(msgspec.Struct, gc=False):
    """The members of a request that make its prompt, in any of the three APIs."""

    tools: Raw = ABSENT
    system: Raw = ABSENT
    instructions: Raw = ABSENT
    messages: Raw = ABSENT
    input: Raw = ABSENT
    previous_response_id: Raw = ABSENT
    conversation: Raw = ABSENT
    prompt_cache_options: Raw = ABSENT


class _Item(msgspec.Struct, gc=False):
    """A message, a block of one, or an item of a Responses input."""

    type: Raw = ABSENT
    role: Raw = ABSENT
    content: Raw = ABSENT
    text: Raw = ABSENT
    tools: Raw = ABSENT


_LIST, _ITEM = msgspec.json.Decoder(list[Raw]), msgspec.json.Decoder(_Item)


class Fingerprints(NamedTuple):
    """Ledgers hold these as text, so the order is fixed."""

    tools: str
    system: str
    first: str  # the first message after the system prompt; empty if a stored response holds it
    last: str  # the last message, at its position
    answered: str  # the `last` of the request that this one continues, or that one's `digest_response_id`
    length: int  # in messages
    has_breakpoint: bool
    is_explicit: bool  # it turned OpenAI's automatic breakpoint off

    def __str__(self) -> str:
        return f"{'.'.join(self[:5])}.{self.length}.{'b' * self.has_breakpoint}{'x' * self.is_explicit}"

    @classmethod
    def parse(cls, text: str | None) -> "Fingerprints | None":
        try:
            tools, system, first, last, answered, length, flags = (text or "").split(".")
            return cls(tools, system, first, last, answered, int(length), "b" in flags, "x" in flags)
        except ValueError:
            return None


def take_fingerprints(
    prompt: Prompt, body: bytes | bytearray, key: bytes, has_cache_control: bool
) -> str | None:
    """None for a prompt that no upstream would take."""
    if len(body) > 4 * _VALUES_LIMIT and body.count(b",") > _VALUES_LIMIT:
        return None
    key = _KEY_LABEL + key
    try:
        tools, system, messages, opening = _split_prompt(prompt)
        if prompt.previous_response_id and (response_id := read_string(prompt.previous_response_id)):
            first, last, answered = "", "", digest_response_id(response_id)
        elif is_set(prompt.conversation):  # the vendor holds its messages
            first, last, answered = _digest(key, [prompt.conversation], 8), "", ""
        elif messages:
            first = _digest(key, [b"first", *opening], 8)
            if len(messages) == 1:
                last, answered = _digest_at(key, 0, opening), ""
            else:
                last, answered = _digest_latest_turn(key, messages)
        else:
            return None
    except Unreadable:
        return None
    options = prompt.prompt_cache_options
    is_explicit = bool(options) and read_object(options).get("mode") == "explicit"
    has_breakpoint = has_cache_control or (is_explicit and contains(body, _MARKER_NAMES[1]))
    start = _digest(key, tools, 4), _digest(key, system, 4)
    return str(Fingerprints(*start, first, last, answered, len(messages), has_breakpoint, is_explicit))


def digest_response_id(response_id: str) -> str:
    """It has no key, since the ledger holds the id itself."""
    return b2a_base64(sha256(response_id.encode(errors="replace")).digest())[:8].decode()


def _digest(key: bytes, pieces: Pieces, length: int) -> str:
    """Few characters will do for what is only compared within one conversation."""
    return b2a_base64(hmac.digest(key, b"\0".join(pieces), "sha256"))[:length].decode() if pieces else ""


def _digest_at(key: bytes, position: int, message: Pieces) -> str:
    return _digest(key, [b"%d" % position, *message], 5)


def _split_prompt(prompt: Prompt) -> tuple[Pieces, Pieces, list[Raw], Pieces]:
    """The tools, the system prompt, the other messages, and the first one's content.

    OpenAI's APIs can have all of them in one list.
    """
    tools: Pieces = [_remove_markers(prompt.tools)] if is_set(prompt.tools) else []
    system = _read_content(prompt.system) + _read_content(prompt.instructions)
    messages, opening = _list_items(prompt.messages or prompt.input), []
    for at, message in enumerate(messages):
        item = _read_item(message)
        if item.role not in _SYSTEM_ROLES or at == _MESSAGES_SEARCHED:
            messages, opening = messages[at:], _read_message(message, item)
            break
        tools += [_remove_markers(item.tools)] if item.tools else []  # Codex's `additional_tools`
        system += _read_content(item.content)
    else:
        messages = []
    if system and memoryview(system[0])[: len(_ATTRIBUTION)] == _ATTRIBUTION:
        del system[0]
    return tools, system, messages, opening


def _digest_latest_turn(key: bytes, messages: list[Raw]) -> tuple[str, str]:
    """The last message, and the one before the model's latest answer."""
    last, has_met_answer = "", False
    for at in reversed(range(len(messages))[-_MESSAGES_SEARCHED:]):
        item = _read_item(messages[at])
        last = last or _digest_at(key, at, _read_message(messages[at], item))
        if _is_from_model(item):
            has_met_answer = True
        elif has_met_answer:
            return last, _digest_at(key, at, _read_message(messages[at], item))
    return last, ""


def _is_from_model(item: _Item) -> bool:
    """In Responses, calls, their outputs and reasoning have no role."""
    if item.role or not item.type:
        return item.role == _ASSISTANT
    return not (read_string(item.type) or "").endswith("_output")


def _read_message(message: Raw, item: _Item) -> Pieces:
    return _read_content(item.content if is_set(item.content) else message)


def _read_content(content: Raw) -> Pieces:
    if not content:
        return []
    return [_read_item(block).text or _remove_markers(block) for block in _list_items(content)[:_BLOCKS_READ]]


def _list_items(value: Raw) -> list[Raw]:
    if not is_set(value):
        return []
    return read_fields(_LIST, value, "a list") if memoryview(value)[0] == _LIST_START else [value]


def _read_item(value: Raw) -> _Item:
    return (
        read_fields(_ITEM, value, "an item") if memoryview(value)[0] == _OBJECT_START else _Item(text=value)
    )


def _remove_markers(value: Raw) -> bytes:
    text = bytes(value)
    if not any(contains(text, name) for name in _MARKER_NAMES):
        return text
    *pieces, rest = _split_at_markers(text, _MARKERS_REMOVED)
    # A marker takes the comma after it along, or else the one before it.
    pairs = zip(pieces[::2], pieces[1::2], strict=True)
    return b"".join(piece if comma else piece.rstrip(b", \t\r\n") for piece, comma in pairs) + rest
