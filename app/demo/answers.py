"""The simulated upstream's answer, in each API's JSON and stream formats."""

import json
import secrets
from typing import Any, TypeAlias

from ..usage.buckets import OUTPUT, Usage
from ..usage.sse import format_event

WORDS = ("Simulated", " answer")

JsonObject: TypeAlias = dict[str, Any]


def build_message(model: str, usage: Usage) -> JsonObject:
    """Return a Messages API response with this usage."""
    return {
        "id": _make_id("msg_"),
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": [{"type": "text", "text": "".join(WORDS)}],
        "stop_reason": "end_turn",
        "stop_sequence": None,
        "usage": usage,
    }


def stream_message(model: str, start_usage: Usage, delta_usage: Usage) -> list[bytes]:
    """Return the events of a Messages stream, with one usage at its start and one at its end."""
    message: JsonObject = build_message(model, start_usage) | {"content": [], "stop_reason": None}
    return [
        _name_event("message_start", message=message),
        _name_event("content_block_start", index=0, content_block={"type": "text", "text": ""}),
        *(
            _name_event("content_block_delta", index=0, delta={"type": "text_delta", "text": w})
            for w in WORDS
        ),
        _name_event("content_block_stop", index=0),
        _name_event(
            "message_delta", delta={"stop_reason": "end_turn", "stop_sequence": None}, usage=delta_usage
        ),
        _name_event("message_stop"),
    ]


def spread_usage(usage: Usage, *, late: bool) -> tuple[Usage, Usage]:
    """Return the usage for a stream's start and for its end.

    With `late`, the start has only zeros, as from a proxy that learns the counts at the end.
    """
    if late:
        return dict.fromkeys((key for key in usage if key.endswith("put_tokens")), 0), usage
    return usage | {OUTPUT: 1}, {OUTPUT: usage[OUTPUT]}


def build_completion(model: str, usage: Usage) -> JsonObject:
    """Return a Chat Completions response with this usage."""
    message = {"role": "assistant", "content": "".join(WORDS)}
    choice = {"index": 0, "message": message, "finish_reason": "stop"}
    return _start_completion(model, "chat.completion") | {"choices": [choice], "usage": usage}


def stream_completion(model: str, usage: Usage | None) -> list[bytes]:
    """Return the events of a Chat Completions stream. It has a usage chunk unless `usage` is None."""
    chunk = _start_completion(model, "chat.completion.chunk")
    deltas = [{"role": "assistant", "content": ""}, *({"content": word} for word in WORDS)]
    chunks = [chunk | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas]
    chunks.append(chunk | {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]})
    if usage:
        chunks.append(chunk | {"choices": [], "usage": usage})
    return [*(f"data: {json.dumps(chunk)}\n\n".encode() for chunk in chunks), b"data: [DONE]\n\n"]


def build_response(model: str, usage: Usage) -> JsonObject:
    """Return a Responses API response with this usage."""
    part = {"type": "output_text", "text": "".join(WORDS), "annotations": []}
    item = {
        "id": _make_id("msg_"),
        "type": "message",
        "role": "assistant",
        "status": "completed",
        "content": [part],
    }
    return {
        "id": _make_id("resp_"),
        "object": "response",
        "created_at": 0,
        "status": "completed",
        "model": model,
        "output": [item],
        "usage": usage,
    }


def stream_response(model: str, usage: Usage) -> list[bytes]:
    """Return the events of a Responses API stream, with the usage in the last."""
    response = build_response(model, usage)
    item = response["output"][0]
    place = {"item_id": item["id"], "output_index": 0, "content_index": 0}
    return [
        _name_event(
            "response.created", response=response | {"status": "in_progress", "output": [], "usage": None}
        ),
        _name_event("response.output_item.added", output_index=0, item=item | {"content": []}),
        _name_event("response.content_part.added", **place, part=item["content"][0] | {"text": ""}),
        *(_name_event("response.output_text.delta", **place, delta=word, logprobs=[]) for word in WORDS),
        _name_event("response.output_item.done", output_index=0, item=item),
        _name_event("response.completed", response=response),
    ]


def _make_id(form: str) -> str:
    return form + secrets.token_hex(12)


def _start_completion(model: str, kind: str) -> JsonObject:
    """Return the fields with which a completion, or each chunk of one, begins."""
    return {"id": _make_id("chatcmpl-"), "object": kind, "created": 0, "model": model}


def _name_event(kind: str, **members: Any) -> bytes:
    """Return a server-sent event with this name, whose JSON has that `type` and these members."""
    return format_event(kind, json.dumps({"type": kind, **members}).encode())
