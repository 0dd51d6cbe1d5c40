"""Reads what a request says about how its response will be counted and priced."""

import re
from collections.abc import Iterator
from itertools import islice
from operator import attrgetter

import msgspec
from msgspec import Raw

from .asked import STANDARD_TERMS, UNREAD, Asked
from .buckets import Unreadable
from .documents import (
    ABSENT,
    Document,
    contains,
    encode,
    get_text,
    is_set,
    read_fields,
    read_object,
    read_string,
    read_value,
)
from .fingerprints import SETTINGS, take_fingerprints
from .prompts import PromptFields

TOOLS_LIMIT = 4 * 1024 * 1024
_OPTIONS_LIMIT = 1024
_FEATURES_KEPT = 32

# Tools that the caller runs. Any other type is run on the way, and can start calls that usage leaves out.
_is_client_tool = re.compile(r"custom$|function$|(?:bash|browser|computer|memory|text_editor|wait)_").match
# Fields that start such calls, and fields of proxies such as LiteLLM that can send a request another way.
_SPECIAL_FIELDS = (
    "api_base",
    "base_url",
    "custom_llm_provider",
    "extra_body",
    "mcp_servers",
    "mock_response",
    "models",
    "provider",
    "reasoning",
    "reasoning_effort",
    "use_chat_completions_api",
    "user_config",
    "web_search_options",
)
_get_special_fields = attrgetter(*_SPECIAL_FIELDS)
# Fields that affect the price. A term changes the rates, and an extra may be billed on top.
_PRICE_TERMS = ("service_tier", "speed", "inference_geo", "background_options", "billing_policy")
_PRICE_EXTRAS = ("audio", "container", "modalities", "plugins", "search_parameters", "web_search_options")
_get_price_fields = attrgetter(*_PRICE_TERMS, *_PRICE_EXTRAS)
_TTL_REACH = 200  # how many bytes into its object a "ttl" is looked for
_find_long_ttl = re.compile(
    rb'"(?:cache_control|prompt_cache_[a-z]{1,20})"\s*:\s*\{[^{}]{0,%d}?"ttl"\s*:\s*"(\d{1,3}h)"' % _TTL_REACH
).search
_RUN_BY_OPENAI_CLIENTS = ("apply_patch", "computer", "local_shell", "namespace")

_BREAKPOINT = b'"cache_control"'
_SEARCH_STEP = 64 * 1024
_BLOCKS_SEARCHED = 10_000  # more would hold up other requests
# A block's text may stand after its breakpoint.
_match_rest_of_block = re.compile(
    _BREAKPOINT + rb'\s*:\s*\{[^{}]*+\}(?:[^{}"]++|"(?:[^"\\]++|\\.)*+"?)*+'
).match
_find_media = re.compile(rb'"data"\s*:\s*"[^"]*+').finditer


class _RequestFields(PromptFields, gc=False):
    model: Raw = ABSENT
    thinking: Raw = ABSENT
    stream: Raw = ABSENT
    stream_options: Raw = ABSENT


class _Tool(msgspec.Struct, gc=False):
    type: Raw = ABSENT
    name: Raw = ABSENT
    function: Raw = ABSENT


_REQUEST: msgspec.json.Decoder[_RequestFields] = msgspec.json.Decoder(
    msgspec.defstruct(
        "Request",
        [
            (name, Raw, ABSENT)
            for name in sorted({*_SPECIAL_FIELDS, *_PRICE_TERMS, *_PRICE_EXTRAS, *SETTINGS})
        ],
        bases=(_RequestFields,),
    )
)
_TOOLS = msgspec.json.Decoder(list[_Tool])


class Requested(msgspec.Struct, frozen=True, gc=False):
    """The facts that the gateway keeps from a request's body."""

    model: str | None = None
    thinking: bool = False
    # Server tools and routing fields, by name. No probe has them.
    special_features: tuple[str, ...] = ()
    # The size of a Messages prompt's JSON without its media, and of the part up to its last `cache_control`.
    prompt_bytes: int = 0
    cacheable_bytes: int = 0
    body_bytes: int = 0
    asked: Asked | None = None
    fingerprints: str | None = None


def read_request(body: bytes | bytearray, *, is_messages: bool = True, key: bytes | None = None) -> Requested:
    """Read a request's model, price options, prompt sizes and fingerprints from its body.

    `key` is the caller's API key, without which no fingerprints are taken. A compressed or broken body raises
    nothing and gives no model: rejecting it is left to the upstream.
    """
    try:
        request = read_fields(_REQUEST, body, "the request")
    except Unreadable:
        if not body:
            return Requested()
        return Requested(body_bytes=len(body), asked=UNREAD)
    model = read_string(request.model)
    features = []
    if any(values := _get_special_fields(request)):
        features += [name for name, value in zip(_SPECIAL_FIELDS, values, strict=True) if is_set(value)]
    tools = _list_server_tools(request.tools) if is_set(request.tools) else []
    features += tools
    asked = _read_asked(request, body, tools)
    has_breakpoint = contains(body, _BREAKPOINT)
    if is_messages:
        thinks = is_set(request.thinking) and read_object(request.thinking).get("type") != "disabled"
        size, cacheable = _measure_prompt(request, contains(body, b'"base64"'), has_breakpoint)
        has_breakpoint = cacheable > 0
    else:
        thinks = False
        size = 0
        cacheable = _find_last_breakpoint(memoryview(body)) if has_breakpoint else 0
        has_breakpoint = cacheable > 0
    fingerprints = take_fingerprints(request, body, key, has_breakpoint) if key else None
    return Requested(model, thinks, tuple(features), size, cacheable, len(body), asked, fingerprints)


def _read_asked(request: _RequestFields, body: bytes | bytearray, tools: list[str]) -> Asked | None:
    """Return the request's options that affect its price, or None if all are standard."""
    values = _get_price_fields(request)
    has_ttl = contains(body, b'"ttl"')
    if not has_ttl and not tools and not any(values):
        return None
    tier, speed, region, background, billing, *extras = map(read_value, values)
    billed = [name for name in tools if name not in _RUN_BY_OPENAI_CLIENTS]
    billed += [
        name for name, value in zip(_PRICE_EXTRAS, extras, strict=True) if value not in (None, [], ["text"])
    ]
    if tools and contains(body, b'"container_upload"'):  # a file costs a container's time, with no tool call
        billed.append("container_upload")
    ttl = _find_long_ttl(body, max(body.find(b'"ttl"') - 2 * _TTL_REACH, 0)) if has_ttl else None
    cache_ttl = ttl[1].decode() if ttl else None
    window = background.get("completion_window") if isinstance(background, dict) else None
    payer = billing.get("bill_to") if isinstance(billing, dict) else billing
    asked = Asked(
        _name_term(tier),
        _name_term(speed),
        _name_term(region),
        cache_ttl=cache_ttl,
        completion_window=_name_term(window),
        bill_to=_name_term(payer),
        tools=tuple(billed),
    )
    return None if asked == Asked() else asked


def _name_term(value: object) -> str | None:
    """Return a price option's value as a short text, or None if it means the standard price."""
    return None if value in STANDARD_TERMS else (get_text({"term": value}, "term") or "unreadable")[:80]


def _measure_prompt(request: _RequestFields, has_media: bool, has_breakpoint: bool) -> tuple[int, int]:
    """Return the bytes of a Messages prompt without media: all of it, and up to its last cache breakpoint."""
    if not has_media and not has_breakpoint:
        return len(request.tools) + len(request.system) + len(request.messages), 0
    # This is the order in which a cache reads a prompt.
    parts = [memoryview(part) for part in (request.tools, request.system, request.messages) if part]
    sizes = [_count_text(part, has_media) for part in parts]
    if is_set(request.cache_control):
        return sum(sizes), sum(sizes)
    if not has_breakpoint:
        return sum(sizes), 0
    for at in reversed(range(len(parts))):
        if end := _find_last_breakpoint(parts[at]):
            return sum(sizes), sum(sizes[:at]) + _count_text(parts[at][:end], has_media)
    return sum(sizes), 0


def ask_for_stream_usage(body: Document) -> bytes | None:
    """Return a Chat request with `include_usage` added.

    Return None if it is not a stream, has asked already, or can't be changed safely.
    """
    try:
        request = read_fields(_REQUEST, body, "the request")
    except Unreadable:
        return None
    if read_value(request.stream) is not True or len(request.stream_options) > _OPTIONS_LIMIT:
        return None
    if (options := read_object(request.stream_options)).get("include_usage"):
        return None
    member = b'"stream_options":' + encode(options | {"include_usage": True})
    text = bytes(body).rstrip()
    if not request.stream_options:
        return b"".join([text[:-1], b",", member, b"}"])
    old = re.compile(rb'"stream_options"\s*:\s*' + re.escape(bytes(request.stream_options)))
    text, count = old.subn(lambda _: member, text, 2)
    return text if count == 1 else None  # a second one would be a part of the prompt


def _list_server_tools(tools: Raw) -> list[str]:
    """Return the types of the tools that the upstream runs, sorted. The caller's own tools are left out."""
    if len(tools) > TOOLS_LIMIT:
        return ["over 4 MiB of tools"]
    try:
        listed = read_fields(_TOOLS, tools, "tools")
    except Unreadable:
        return ["tools that can't be read"]
    kinds = set()
    for tool in listed:
        if tool.type:
            kinds.add(read_string(tool.type))
        elif not (tool.name or tool.function):  # Gemini's own tools have neither a type nor a name
            kinds.add("a tool with no type")
    names = sorted(ascii(kind)[1:-1][:80] for kind in kinds if kind and not _is_client_tool(kind))
    return names[:_FEATURES_KEPT]


def _find_last_breakpoint(text: memoryview) -> int:
    """Return the offset at which the last block with a `cache_control` ends, or 0 if there is none."""
    for position in islice(_search_backwards(text, _BREAKPOINT), _BLOCKS_SEARCHED):
        # No match means a null in place of a breakpoint.
        if block := _match_rest_of_block(text, position, position + 2 * _SEARCH_STEP):
            return block.end()
    return 0


def _search_backwards(text: memoryview, wanted: bytes) -> Iterator[int]:
    """Yield each offset of `wanted` in `text`, last first. A view has no `rfind`, so parts are copied."""
    for end in range(len(text), 0, -_SEARCH_STEP):
        start = max(0, end - _SEARCH_STEP - len(wanted))
        window = bytes(text[start:end])
        found = len(window)
        while (found := window.rfind(wanted, 0, found)) >= 0:
            yield start + found


def _count_text(text: memoryview, has_media: bool) -> int:
    """Return the size of `text` in bytes, less its base64 media."""
    media = islice(_find_media(text), _BLOCKS_SEARCHED) if has_media else ()
    return len(text) - sum(one.end() - one.start() for one in media)
