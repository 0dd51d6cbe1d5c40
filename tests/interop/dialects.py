"""One answer in each vendor's wire format. Each function returns the JSON body and the stream's events."""

import json
import secrets
import struct
import zlib
from typing import NamedTuple

from tests.support.wire import COUNTS, CREATION, INPUT, OUTPUT, READ

WORDS = ["Mock", " answer", " in", " five", " words"]
TEXT = "".join(WORDS)


class Answer(NamedTuple):
    model: str
    request: dict
    truth: tuple
    tool: tuple | None  # The name and the arguments of the tool that it calls after its text.
    backend: object
    fault: str | None
    searches: int = 0
    compaction: tuple | None = None  # the counts of a call before this one

    @property
    def has_usage(self):
        return self.fault != "no_usage"


def messages(answer):
    """Anthropic's own API."""
    counts = _count_for_messages(answer)
    lifetime = "1h" if '"ttl": "1h"' in json.dumps(answer.request) else "5m"
    split = {f"ephemeral_{ttl}_input_tokens": counts[CREATION] * (ttl == lifetime) for ttl in ("5m", "1h")}
    if answer.searches:
        counts["server_tool_use"] = {"web_search_requests": answer.searches}
    if answer.compaction:
        earlier = dict(zip(COUNTS, answer.compaction, strict=True)) | {"type": "compaction"}
        counts["iterations"] = [earlier, counts | {"type": "message", "cache_creation": split}]
    usage = counts | {"cache_creation": split, "service_tier": "standard"}
    usage |= {"speed": "fast"} if answer.request.get("speed") == "fast" else {}

    # Each block as it ends, as it starts, and the deltas between the two.
    blocks = [({"type": "text", "text": TEXT}, {"text": ""}, [("text", {"text": word}) for word in WORDS])]
    if answer.request.get("thinking", {}).get("type") in ("enabled", "adaptive"):
        thought = {"type": "thinking", "thinking": "Hm.", "signature": "c2ln"}
        deltas = [("thinking", {"thinking": "Hm."}), ("signature", {"signature": "c2ln"})]
        blocks.insert(0, (thought, {"thinking": "", "signature": ""}, deltas))
    for _ in range(answer.searches):
        use = {
            "type": "server_tool_use",
            "id": _make_id("srvtoolu_"),
            "name": "web_search",
            "input": {"query": "q"},
        }
        result = {"type": "web_search_tool_result", "tool_use_id": use["id"], "content": []}
        blocks[:0] = [
            (use, {"input": {}}, [("input_json", {"partial_json": '{"query": "q"}'})]),
            (result, {}, []),
        ]
    if answer.tool:
        name, arguments = answer.tool
        use = {"type": "tool_use", "id": _make_id("toolu_01"), "name": name, "input": arguments}
        blocks.append((use, {"input": {}}, [("input_json", {"partial_json": json.dumps(arguments)})]))

    ending = {"stop_reason": "tool_use" if answer.tool else "end_turn", "stop_sequence": None}
    if stops := answer.request.get("stop_sequences"):
        ending = {"stop_reason": "stop_sequence", "stop_sequence": stops[0]}
    head = {"id": _make_id("msg_01"), "type": "message", "role": "assistant", "model": answer.model}
    first = {key: value for key, value in usage.items() if key not in ("iterations", "server_tool_use")} | {
        OUTPUT: 0
    }
    opening = {"content": [], "stop_reason": None, "stop_sequence": None, "usage": first}
    events = [_event("message_start", message=head | opening)]
    for index, (block, empty, deltas) in enumerate(blocks):
        events.append(_event("content_block_start", index=index, content_block=block | empty))
        for kind, delta in deltas:
            events.append(
                _event("content_block_delta", index=index, delta={"type": f"{kind}_delta", **delta})
            )
        events.append(_event("content_block_stop", index=index))
    last = counts if answer.backend.repeats_input else {OUTPUT: counts[OUTPUT]}
    events += [_event("message_delta", delta=ending, **_if_reported(answer, last)), _event("message_stop")]
    return head | ending | {"content": [block for block, _, _ in blocks]} | _if_reported(
        answer, usage
    ), events


def chat(answer):
    usage = _count_inclusively(answer, "prompt_tokens", "completion_tokens")
    if answer.backend.has_writes and answer.fault != "details_only":
        # These two are what LiteLLM takes from a Claude-like backend.
        usage |= {CREATION: answer.truth.written, READ: answer.truth.read}
    head = {"id": _make_id("chatcmpl-"), "created": 1, "model": answer.model} | _echo_tier(answer)
    message = {"role": "assistant", "content": TEXT}
    deltas = [{"role": "assistant", "content": ""}, *({"content": word} for word in WORDS)]
    if answer.tool:
        function = {"name": answer.tool[0], "arguments": json.dumps(answer.tool[1])}
        call = {"id": _make_id("call_"), "type": "function", "function": function}
        message["tool_calls"] = [call]
        deltas.append({"tool_calls": [{"index": 0, **call}]})
    ending = {"index": 0, "finish_reason": "tool_calls" if answer.tool else "stop"}

    chunks = [{"choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas]
    chunks.append({"choices": [ending | {"delta": {}}]})
    if answer.has_usage and (answer.request.get("stream_options") or {}).get("include_usage"):
        chunks.append({"choices": [], "usage": usage})
    lines = [json.dumps(head | {"object": "chat.completion.chunk"} | chunk) for chunk in chunks]
    document = head | {"object": "chat.completion", "choices": [ending | {"message": message}]}
    return document | _if_reported(answer, usage), [
        f"data: {line}\n\n".encode() for line in [*lines, "[DONE]"]
    ]


def responses(answer):
    """OpenAI's Responses API. It never calls a tool."""
    usage = _count_inclusively(answer, "input_tokens", "output_tokens")
    usage["output_tokens_details"] = {"reasoning_tokens": 0}
    part = {"type": "output_text", "text": TEXT, "annotations": []}
    item = {"id": _make_id("msg_"), "type": "message", "role": "assistant", "status": "completed"}
    head = {"id": _make_id("resp_"), "object": "response", "created_at": 1, "model": answer.model}
    head |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []} | _echo_tier(answer)
    search = {"type": "web_search_call", "status": "completed", "action": {"type": "search", "query": "q"}}
    searches = [search | {"id": _make_id("ws_")} for _ in range(answer.searches)]
    document = head | {"status": "completed", "output": [item | {"content": [part]}, *searches]}
    document |= _if_reported(answer, usage)
    place = {"item_id": item["id"], "output_index": 0, "content_index": 0}
    steps = [
        ("created", {"response": head | {"status": "in_progress", "output": []}}),
        ("output_item.added", {"output_index": 0, "item": item | {"status": "in_progress", "content": []}}),
        ("content_part.added", place | {"part": part | {"text": ""}}),
        *(("output_text.delta", place | {"delta": word}) for word in WORDS),
        ("output_text.done", place | {"text": TEXT}),
        ("content_part.done", place | {"part": part}),
        ("output_item.done", {"output_index": 0, "item": item | {"content": [part]}}),
        ("completed", {"response": document}),
    ]
    return document, [
        _event(f"response.{kind}", sequence_number=n, **rest) for n, (kind, rest) in enumerate(steps)
    ]


def bedrock(answer):
    """Bedrock's Converse API, whose input count leaves both cache buckets out."""
    names = ("inputTokens", "cacheWriteInputTokens", "cacheReadInputTokens", "outputTokens")
    usage = dict(zip(names, answer.truth, strict=True)) | {"totalTokens": sum(answer.truth)}
    metadata = {"metrics": {"latencyMs": 1}} | _if_reported(answer, usage)
    content = [{"text": TEXT}]
    steps = [("messageStart", {"role": "assistant"})]
    steps += [("contentBlockDelta", {"contentBlockIndex": 0, "delta": {"text": word}}) for word in WORDS]
    steps.append(("contentBlockStop", {"contentBlockIndex": 0}))
    if answer.tool:
        use, place = {"toolUseId": _make_id("tooluse_"), "name": answer.tool[0]}, {"contentBlockIndex": 1}
        content.append({"toolUse": use | {"input": answer.tool[1]}})
        steps.append(("contentBlockStart", place | {"start": {"toolUse": use}}))
        steps.append(
            ("contentBlockDelta", place | {"delta": {"toolUse": {"input": json.dumps(answer.tool[1])}}})
        )
        steps.append(("contentBlockStop", place))
    ending = {"stopReason": "tool_use" if answer.tool else "end_turn"}
    steps.append(("messageStop", ending))
    if answer.has_usage:
        steps.append(("metadata", metadata))
    document = {"output": {"message": {"role": "assistant", "content": content}}} | ending | metadata
    return document, [_frame_for_aws(kind, payload) for kind, payload in steps]


def _frame_for_aws(kind, payload):
    """AWS's event stream: two lengths, a checksum, string headers, the payload, and a checksum of it all."""
    fields = {":event-type": kind, ":content-type": "application/json", ":message-type": "event"}
    headers = b"".join(
        bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for name, value in fields.items()
    )
    body = json.dumps(payload).encode()
    lengths = struct.pack(">II", len(headers) + len(body) + 16, len(headers))
    frame = lengths + struct.pack(">I", zlib.crc32(lengths)) + headers + body
    return frame + struct.pack(">I", zlib.crc32(frame))


def _count_for_messages(answer):
    counts = dict(zip(COUNTS, answer.truth, strict=True))
    if answer.fault == "compaction":
        return dict.fromkeys(COUNTS, 0) | {"iterations": [{"type": "compaction", **counts}]}
    if folded := {"folds_writes": CREATION, "folds_reads": READ}.get(answer.fault):
        counts[INPUT] += counts[folded]
    return counts


def _count_inclusively(answer, prompt_key, output_key):
    fresh, written, read, output = answer.truth
    details = {"cached_tokens": read} | ({"cache_write_tokens": written} if answer.backend.has_writes else {})
    return {
        prompt_key: fresh + written + read,
        f"{prompt_key}_details": details,
        output_key: output,
        "total_tokens": sum(answer.truth),
    }


def _echo_tier(answer):
    return {"service_tier": tier} if (tier := answer.request.get("service_tier")) else {}


def _if_reported(answer, usage):
    return {"usage": usage} if answer.has_usage else {}


def _event(kind, **members):
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **members})}\n\n".encode()


def _make_id(prefix):
    return prefix + secrets.token_hex(11)
