"""OpenAI's Chat Completions."""

from .common import ARGUMENTS, CREATED, OPENAI_HEADERS, OPENAI_MODEL, SCHEMA, SYSTEM, TOOL_NAME, TOOLS

TITLE, PATH, PROVIDER, MODEL = "Chat", "/v1/chat/completions", "openai", OPENAI_MODEL
HEADERS = OPENAI_HEADERS
TRUTH = (5000, 0, 3000)


def request(question, history, is_call, is_stream):
    turns = [{"role": "user", "content": question}, *history]
    body = {"model": MODEL, "messages": turns, "stream": is_stream}
    if is_stream:
        body["stream_options"] = {"include_usage": True}
    if is_call:
        turns.insert(0, {"role": "system", "content": SYSTEM})
        body["tools"] = [{"type": "function", "function": tool | {"parameters": SCHEMA}} for tool in TOOLS]
    return body


def tool_turns(call_id, result):
    call = {"role": "assistant", "content": None, "tool_calls": [_call(ARGUMENTS) | {"id": call_id}]}
    return [call, {"role": "tool", "tool_call_id": call_id, "content": result}]


def answer(said, is_call, output):
    body = {"content": None, "tool_calls": [_call(said)]} if is_call else {"content": said}
    message = {"role": "assistant", **body, "refusal": None, "annotations": []}
    return _completion("chat.completion", [_choice(_finish_reason(is_call), message=message)], usage(output))


def opening(is_call):
    body = {"content": None, "tool_calls": [{"index": 0} | _call("")]} if is_call else {"content": ""}
    return [_chunk([_choice(delta={"role": "assistant", **body, "refusal": None})])]


def delta(piece, is_call, number):
    body = {"tool_calls": [{"index": 0, "function": {"arguments": piece}}]} if is_call else {"content": piece}
    return _chunk([_choice(delta=body)])


def closing(said, is_call, output):
    return [_chunk([_choice(_finish_reason(is_call), delta={})]), _chunk([], usage(output)), "[DONE]"]


def read_answer(completion):
    return _read_said(completion["choices"][0]["message"]), completion["usage"]


def read_stream(events):
    said = "".join(_read_said(choice["delta"]) for event in events for choice in event["choices"])
    return said, events[-1]["usage"]


def usage(output):
    return {
        "prompt_tokens": sum(TRUTH),
        "completion_tokens": output,
        "total_tokens": sum(TRUTH) + output,
        "prompt_tokens_details": {"cached_tokens": TRUTH[2], "audio_tokens": 0},
        "completion_tokens_details": {
            "reasoning_tokens": 0,
            "audio_tokens": 0,
            "accepted_prediction_tokens": 0,
            "rejected_prediction_tokens": 0,
        },
    }


def _read_said(body):
    calls = body.get("tool_calls")
    return calls[0]["function"]["arguments"] if calls else body.get("content") or ""


def _completion(kind, choices, usage):
    return {
        "id": "chatcmpl-BenchBenchBenchBenchBench0000",
        "object": kind,
        "created": CREATED,
        "model": MODEL,
        "service_tier": "default",
        "system_fingerprint": "fp_0123456789",
        "choices": choices,
        "usage": usage,
    }


def _chunk(choices, usage=None):
    return _completion("chat.completion.chunk", choices, usage) | {"obfuscation": "q7Zr2"}


def _choice(finish_reason=None, **body):
    return {"index": 0, **body, "logprobs": None, "finish_reason": finish_reason}


def _call(arguments):
    function = {"name": TOOL_NAME, "arguments": arguments}
    return {"id": "call_BenchBenchBenchBench0000", "type": "function", "function": function}


def _finish_reason(is_call):
    return "tool_calls" if is_call else "stop"
