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
    # Each member becomes an object in memory, so a large document's size is first traced to its content.
    size = len(document)
    if size > DECODE_LIMIT and size - len(read_fields(_CONTENT, document, what).content) > DECODE_LIMIT:
        raise Unreadable(f"{what} holds over 1 MiB beside its content")
    return read_members(document, what)


def describe_message(message: Members, *, ran_code: bool = False) -> Reported:
    usage = read_usage(message.get("usage", ABSENT))
    return Reported(
        usage,
        read_string(message.get("model", ABSENT)),
        read_string(message.get("id", ABSENT)),
        read_string(message.get("stop_reason", ABSENT)),
        get_text(read_value(message["stop_details"]), "category") if "stop_details" in message else None,
        _list_declined_categories(message.get("content", ABSENT)) if usage.get("iterations") else (),
        ran_code,
        cache_diagnosis=_read_cache_diagnosis(message["diagnostics"]) if "diagnostics" in message else None,
        provider=read_string(message["provider"]) if "provider" in message else None,
    )


def find_answering_model(usage: Usage | None) -> str | None:
    """A stream's start may name the model that declined. Only `iterations` names the one that answered."""
    iterations = usage.get("iterations") if usage else None
    for entry in reversed(iterations) if isinstance(iterations, list) else ():
        if get_text(entry, "type") == "fallback_message":
            return get_text(entry, "model")
    return None


def _read_cache_diagnosis(diagnostics: Raw) -> str | None:
    return get_text(read_object(diagnostics).get("cache_miss_reason"), "type")


def _list_declined_categories(content: Raw) -> tuple[str | None, ...]:
    with suppress(Unreadable):
        blocks = read_fields(_BLOCKS, content, "the content")
        fallbacks = (block for block in blocks if read_string(block.type) == "fallback")
        return tuple(get_text(read_value(block.trigger), "category") for block in fallbacks)
    return ()
