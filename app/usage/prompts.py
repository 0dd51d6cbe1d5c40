"""Takes a request's prompt apart, in any of the three APIs, as a prompt cache sees it.

The parts leave out what a cache ignores: breakpoints, which move from turn to turn, whether a text is a
string or a block, and deferred tools.
"""

import re
from typing import NamedTuple, TypeAlias

import msgspec
from msgspec import Raw

from .documents import ABSENT, contains, is_set, read_fields, read_string

# Limits on the work for one prompt. More would hold up other requests.
MESSAGES_SEARCHED = 64
_BLOCKS_READ = 64
_TOOLS_READ = 2048
_BREAKPOINTS_REMOVED = 16
BREAKPOINT_NAMES = (b'"cache_control"', b'"prompt_cache_breakpoint"')
_BREAKPOINT_KEY = rb"(?:%s)\s*:\s*" % b"|".join(BREAKPOINT_NAMES)
_split_at_breakpoints = re.compile(_BREAKPOINT_KEY + rb"(?:\{[^{}]*+\}|null)(\s*,\s*)?").split
find_breakpoint = re.compile(_BREAKPOINT_KEY + rb"\{").search
_ATTRIBUTION = b'"x-anthropic-billing-header:'
_SYSTEM_ROLES = (Raw(b'"system"'), Raw(b'"developer"'))
_ASSISTANT = Raw(b'"assistant"')
_TRUE = Raw(b"true")
_LIST_START, _OBJECT_START, _STRING_START = b'[{"'

Pieces: TypeAlias = list[Raw | bytes]


class PromptFields(msgspec.Struct, gc=False):
    """The members of a request that make its prompt."""

    tools: Raw = ABSENT
    system: Raw = ABSENT
    instructions: Raw = ABSENT
    messages: Raw = ABSENT
    input: Raw = ABSENT
    previous_response_id: Raw = ABSENT
    thread: Raw = ABSENT
    conversation: Raw = ABSENT
    prompt_cache_options: Raw = ABSENT
    cache_control: Raw = ABSENT


class Item(msgspec.Struct, gc=False):
    """A tool, a message, a block of one, or an item of a Responses input."""

    type: Raw = ABSENT
    role: Raw = ABSENT
    content: Raw = ABSENT
    text: Raw = ABSENT
    tools: Raw = ABSENT
    defer_loading: Raw = ABSENT


class Parts(NamedTuple):
    """A prompt, split into the parts that a cache reads in order."""

    tools: Pieces
    attribution: Pieces  # Claude Code's first system block, which only Anthropic leaves out of the prompt
    system: Pieces
    system_messages: list[Raw]  # those that lead the list, in OpenAI's APIs
    messages: list[Raw]  # the others
    opening: Pieces  # the content of the first of these


_LIST = msgspec.json.Decoder(list[Raw])
_ITEM = msgspec.json.Decoder(Item)


def split_prompt(prompt: PromptFields) -> Parts:
    """Split a request's prompt into its tools, its system prompt and its messages.

    OpenAI's APIs can have all three in one list.
    """
    tools = _read_tools(prompt.tools) if prompt.tools else []
    system = _read_content(prompt.system) if prompt.system else []
    if prompt.instructions:
        system += _read_content(prompt.instructions)
    messages = _list_items(prompt.messages or prompt.input)
    opening = []
    leading = 0
    for message in messages:
        item = read_item(message)
        if item.role not in _SYSTEM_ROLES or leading == MESSAGES_SEARCHED:
            opening = read_message(message, item)
            break
        tools += _read_tools(item.tools)  # Codex's `additional_tools`
        system += _read_content(item.content)
        leading += 1
    has_attribution = system and memoryview(system[0])[: len(_ATTRIBUTION)] == _ATTRIBUTION
    attribution = [system.pop(0)] if has_attribution else []
    return Parts(tools, attribution, system, messages[:leading], messages[leading:], opening)


def read_item(value: Raw) -> Item:
    """Decode a tool, a message or a block. A value that is no object becomes an item's `text`."""
    return read_fields(_ITEM, value, "an item") if memoryview(value)[0] == _OBJECT_START else Item(text=value)


def read_message(message: Raw, item: Item | None = None) -> Pieces:
    """Return a message's content. `item` spares reading the message again."""
    item = item or read_item(message)
    content = item.content if is_set(item.content) else message
    return _read_content(content)


def is_from_model(item: Item) -> bool:
    """Return whether the model wrote this item. In Responses, tool calls and reasoning have no role."""
    if item.role or not item.type:
        return item.role == _ASSISTANT
    return not (read_string(item.type) or "").endswith("_output")


def is_text(content: Pieces) -> bool:
    """Return whether every piece is text, and none is an image, a file or another kind of block."""
    return all(memoryview(piece)[0] == _STRING_START for piece in content)


def _read_tools(tools: Raw) -> Pieces:
    """Return each tool that is not deferred, as JSON without its cache breakpoints."""
    text = bytes(tools)
    loaded = _list_items(tools)[:_TOOLS_READ]
    if contains(text, b'"defer_loading"'):
        loaded = [tool for tool in loaded if read_item(tool).defer_loading != _TRUE]
    return [*map(_remove_breakpoints, loaded)] if _may_have_breakpoints(text) else [*loaded]


def _read_content(content: Raw) -> Pieces:
    """Return each block's text, or its JSON without cache breakpoints if it has no text."""
    return [
        read_item(block).text or _remove_breakpoints(block) for block in _list_items(content)[:_BLOCKS_READ]
    ]


def _list_items(value: Raw) -> list[Raw]:
    """Return a JSON list's raw items. Any other value counts as one item, and null as none."""
    if not is_set(value):
        return []
    return read_fields(_LIST, value, "a list") if memoryview(value)[0] == _LIST_START else [value]


def _may_have_breakpoints(text: bytes) -> bool:
    """Return whether the JSON contains the name of a cache breakpoint member."""
    return contains(text, BREAKPOINT_NAMES[0]) or contains(text, BREAKPOINT_NAMES[1])


def _remove_breakpoints(value: Raw) -> bytes:
    """Return a JSON value without its cache breakpoint members."""
    text = bytes(value)
    if not _may_have_breakpoints(text):
        return text
    *pieces, rest = _split_at_breakpoints(text, _BREAKPOINTS_REMOVED)
    # Remove the comma after each breakpoint, or else the one before it.
    kept = []
    for piece, comma in zip(pieces[::2], pieces[1::2], strict=True):
        if comma:
            kept.append(piece)
        else:
            kept.append(piece.rstrip(b", \t\r\n"))
    return b"".join(kept) + rest
