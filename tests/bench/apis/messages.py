"""Anthropic's Messages, behind a layer that folds cache writes into `input_tokens`."""

import json

from tests.support import wire

from .common import ARGUMENTS, SCHEMA, SYSTEM, TOOL_NAME, TOOLS

TITLE, PATH, PROVIDER, MODEL = "Messages", "/v1/messages", "anthropic", wire.MODEL
HEADERS = {"content-type": "application/json", "anthropic-version": "2023-06-01", "x-api-key": "dummy"}
TRUTH = (5000, 1200, 3000)
USAGE_DETAILS = {
    "cache_creation": {"ephemeral_5m_input_tokens": TRUTH[1], "ephemeral_1h_input_tokens": 0},
    "service_tier": "standard",
}
_BREAKPOINT = {"cache_control": {"type": "ephemeral"}}


def request(question, history, is_call, is_stream):
    turns = [{"role": "user", "content": question}, *history]
    body = {"model": MODEL, "max_tokens": 32000, "messages": turns, "stream": is_stream}
    if is_call:
        turns.append({"role": "user", "content": [{"type": "text", "text": "Go on."} | _BREAKPOINT]})
        body["system"] = [{"type": "text", "text": text} | _BREAKPOINT for text in ("Be brief.", SYSTEM)]
        body["tools"] = [tool | {"input_schema": SCHEMA} for tool in TOOLS]
    return body


def tool_turns(call_id, result):
    call = _block(ARGUMENTS, is_call=True) | {"id": call_id}
    answer = {"type": "tool_result", "tool_use_id": call_id, "content": result}
    return [{"role": "assistant", "content": [call]}, {"role": "user", "content": [answer]}]


def answer(said, is_call, output):
    return _message([_block(said, is_call)], _stop_reason(is_call), output)


def opening(is_call):
    return [
        {"type": "message_start", "message": _message([], None, 1)},
        {"type": "content_block_start", "index": 0, "content_block": _block("", is_call)},
        {"type": "ping"},
    ]


def delta(piece, is_call, number):
    kind, key = ("input_json_delta", "partial_json") if is_call else ("text_delta", "text")
    return {"type": "content_block_delta", "index": 0, "delta": {"type": kind, key: piece}}


def closing(said, is_call, output):
    stop = {"stop_reason": _stop_reason(is_call), "stop_sequence": None}
    return [
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": stop, "usage": _counts(output)},
        {"type": "message_stop"},
    ]


def read_answer(message):
    [block] = message["content"]
    return block.get("text") or json.dumps(block["input"]), message["usage"]


def read_stream(events):
    *_, last_delta, stop = events
    deltas = [event["delta"] for event in events if event["type"] == "content_block_delta"]
    said = "".join(one.get("text") or one["partial_json"] for one in deltas)
    is_whole = stop["type"] == "message_stop"
    return said, events[0]["message"]["usage"] | last_delta["usage"] if is_whole else {}


def usage(output):
    return _counts(output) | USAGE_DETAILS


def _counts(output):
    return wire.fold((*TRUTH, output), "folded", "excluded")


def _message(content, stop_reason, output):
    return {
        "model": MODEL,
        "id": "msg_01BenchBenchBenchBench00",
        "type": "message",
        "role": "assistant",
        "content": content,
        "stop_reason": stop_reason,
        "stop_sequence": None,
        "usage": usage(output),
    }


def _block(said, is_call):
    if not is_call:
        return {"type": "text", "text": said}
    call = {"type": "tool_use", "id": "toolu_01BenchBenchBenchBench00", "name": TOOL_NAME}
    return call | {"input": json.loads(said or "{}")}


def _stop_reason(is_call):
    return "tool_use" if is_call else "end_turn"
