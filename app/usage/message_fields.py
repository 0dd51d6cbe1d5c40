"""Reads the facts of a Message, whether it is a whole response or the start of a stream."""

from contextlib import suppress

import msgspec
from msgspec import Raw

from .buckets import Unreadable, Usage
from .documents import (
    ABSENT,
    DECODE_LIMIT,
    Document,
    Members,
    get_text,
    read_fields,
    read_members,
    read_object,
    read_string,
    read_usage,
    read_value,
)
from .verdicts import Reported

# The type of a content block that holds the result of code which the vendor ran.
CODE_RESULT = b'code_execution_tool_result"'


class _Content(msgspec.Struct, gc=False):
    content: Raw = ABSENT


class _Block(msgspec.Struct, gc=False):
    type: Raw = ABSENT
    trigger: Raw = ABSENT


_CONTENT = msgspec.json.Decoder(_Content)
_BLOCKS = msgspec.json.Decoder(list[_Block])


def read_message(document: Document, what: str) -> Members:
    """Return a Message's raw members. Raises Unreadable if invalid, or over 1 MiB without `content`."""
    # Each member becomes a Python object, so first check that a large document is mostly `content`.
    size = len(document)
    if size > DECODE_LIMIT and size - len(read_fields(_CONTENT, document, what).content) > DECODE_LIMIT:
        raise Unreadable(f"{what} holds over 1 MiB beside its content")
    return read_members(document, what)


def read_reported(message: Members, *, ran_code: bool = False) -> Reported:
    """Return what a Message reports about itself. Raises Unreadable if it has no usage.

    That is its usage, model, id, stop reason, refusal categories, reason for a cache miss and provider.
    `ran_code` says that the vendor ran code for it, which is work that the usage does not count.
    """
    usage = read_usage(message.get("usage", ABSENT))
    category = None
    if "stop_details" in message:
        category = get_text(read_value(message["stop_details"]), "category")
    declined = _list_declined_categories(message.get("content", ABSENT)) if usage.get("iterations") else ()
    diagnosis = _read_cache_diagnosis(message["diagnostics"]) if "diagnostics" in message else None
    provider = read_string(message["provider"]) if "provider" in message else None
    return Reported(
        usage,
        model=read_string(message.get("model", ABSENT)),
        id=read_string(message.get("id", ABSENT)),
        stop_reason=read_string(message.get("stop_reason", ABSENT)),
        refusal_category=category,
        declined_categories=declined,
        has_uncounted_work=ran_code,
        cache_diagnosis=diagnosis,
        provider=provider,
    )


def find_answering_model(usage: Usage | None) -> str | None:
    """Return the model that answered after a fallback, or None if there was no fallback.

    Only `iterations` names it. A stream's start may name the model that declined.
    """
    iterations = usage.get("iterations") if usage else None
    if not isinstance(iterations, list):
        return None
    for entry in reversed(iterations):
        if get_text(entry, "type") == "fallback_message":
            return get_text(entry, "model")
    return None


def _read_cache_diagnosis(diagnostics: Raw) -> str | None:
    """Return Anthropic's reason for a cache miss from a Message's `diagnostics`, or None."""
    return get_text(read_object(diagnostics).get("cache_miss_reason"), "type")


def _list_declined_categories(content: Raw) -> tuple[str | None, ...]:
    """Return the refusal category of each `fallback` block in a Message's content."""
    with suppress(Unreadable):
        blocks = read_fields(_BLOCKS, content, "the content")
        fallbacks = (block for block in blocks if read_string(block.type) == "fallback")
        return tuple(get_text(read_value(block.trigger), "category") for block in fallbacks)
    return ()
