"""Builds responses and shapes, and reads usage as a client does. Independent of the code under test."""

import json
import re

INPUT, CREATION, READ, OUTPUT = COUNTS = (
    "input_tokens",
    "cache_creation_input_tokens",
    "cache_read_input_tokens",
    "output_tokens",
)
MARKER_KEY, MARKER = "sunra_usage_semantics", "anthropic.exclusive.v1"
MODEL = "claude-opus-4-8"
TREATMENTS = [(creation, read) for creation in ("excluded", "folded") for read in ("excluded", "folded")]


def usage(inputs, output=2, **extra):
    """From the contract's notation, such as "19357/19349/-"."""
    counts = {key: int(n) for key, n in zip(COUNTS, inputs.split("/"), strict=False) if n != "-"}
    return counts | ({} if output is None else {OUTPUT: output}) | extra


def fold(truth, creation, read):
    """What an upstream with this treatment says of (fresh, written, read, output)."""
    fresh, written, served, output = truth
    said = fresh + written * (creation == "folded") + served * (read == "folded")
    return dict(zip(COUNTS, (said, written, served, output), strict=True))


def shape(upstream, mode="json", *, model=MODEL, thinking=False, creation="folded", read="excluded", **extra):
    cold = (19357, 0, 0, 2) if creation == "unseen" else (8, 19349, 0, 2)
    return {
        "upstream": upstream,
        "model": model,
        "mode": mode,
        "thinking": thinking,
        "cache_creation": creation,
        "cache_read": read,
        "evidence": [
            {"probe": "cold", "prompt_tokens": 19357, "usage": fold(cold, creation, read)},
            {"probe": "warm", "prompt_tokens": 19357, "usage": fold((8, 0, 19349, 2), creation, read)},
        ],
    } | extra


def both_modes(upstream, **fields):
    return [shape(upstream, mode, **fields) for mode in ("json", "stream")]


def shapes_file(shapes):
    return json.dumps({"version": 1, "shapes": shapes}).encode()


def request(stream=False, model=MODEL, **extra):
    return {
        "model": model,
        "max_tokens": 16,
        "stream": stream,
        "messages": [{"role": "user", "content": "Hi"}],
    } | extra


def message(usage, text="Hello"):
    content = [{"type": "text", "text": text}] if text else []
    return {
        "id": "msg_1",
        "type": "message",
        "role": "assistant",
        "model": MODEL,
        "content": content,
        "usage": usage,
    }


def event(kind, **members):
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **members}, ensure_ascii=False)}\n\n".encode()


def start(usage):
    return event("message_start", message=message(usage, text=None))


def text(words):
    return event("content_block_delta", index=0, delta={"type": "text_delta", "text": words})


def delta(usage):
    return event("message_delta", delta={"stop_reason": "end_turn", "stop_sequence": None}, usage=usage)


BLOCK_START = event("content_block_start", index=0, content_block={"type": "text", "text": ""})
BLOCK_STOP = event("content_block_stop", index=0)
STOP = event("message_stop")
PING = event("ping")


def stream(first, last, words="Hello"):
    return b"".join([start(first), BLOCK_START, text(words), BLOCK_STOP, delta(last), STOP])


def read_events(body):
    """The JSON data of each finished event."""
    lines = re.split(rb"\r\n|\r|\n", body.removeprefix(b"\xef\xbb\xbf"))[:-1]
    events, data = [], []
    for line in lines:
        if line.startswith(b"data:"):
            data.append(line[5:])
        elif not line and data:
            payload, data = b"\n".join(data), []
            if payload.strip() != b"[DONE]":
                events.append(json.loads(payload))
    return events


def merge(body, *, heeds_second_start=False):
    """The usage that a client ends up with: the start's, and each later marker or non-null count over it."""
    merged = None
    for one in read_events(body):
        if one["type"] == "message_start" and (merged is None or heeds_second_start):
            merged = dict(one["message"]["usage"])
        elif one["type"] == "message_delta":
            merged |= {
                key: n
                for key, n in (one.get("usage") or {}).items()
                if key == MARKER_KEY or (key in COUNTS and n is not None)
            }
    return merged


def counts(usage):
    return tuple(usage.get(key) or 0 for key in COUNTS)
