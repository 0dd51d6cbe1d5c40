"""OpenAI's Responses. The last events of a stream each repeat all that was said."""

from .common import ARGUMENTS, CREATED, OPENAI_HEADERS, OPENAI_MODEL, SCHEMA, SYSTEM, TOOL_NAME, TOOLS

TITLE, PATH, PROVIDER, MODEL = "Responses", "/v1/responses", "openai", OPENAI_MODEL
HEADERS = OPENAI_HEADERS
TRUTH = (5000, 0, 3000)

_SERIAL = "0123456789" * 5
_AGENT = {
    "instructions": SYSTEM,
    "tools": [{"type": "function", **tool, "parameters": SCHEMA, "strict": True} for tool in TOOLS],
}
_IN_TEXT = {"item_id": f"msg_{_SERIAL}", "output_index": 0, "content_index": 0}
_IN_CALL = {"item_id": f"fc_{_SERIAL}", "output_index": 0}


def request(question, history, is_call, is_stream):
    turns = [{"role": "user", "content": question}, *history]
    return {"model": MODEL, "input": turns, "stream": is_stream} | (_AGENT if is_call else {})


def tool_turns(call_id, result):
    call = {"type": "function_call", "call_id": call_id, "name": TOOL_NAME, "arguments": ARGUMENTS}
    return [call, {"type": "function_call_output", "call_id": call_id, "output": result}]


def answer(said, is_call, output):
    return _response("completed", [_item("completed", said, is_call)], is_call, usage(output))


def opening(is_call):
    response = _response("in_progress", [], is_call, None)
    return [
        _event("created", 0, response=response),
        _event("in_progress", 1, response=response),
        _event("output_item.added", 2, output_index=0, item=_item("in_progress", "", is_call)),
        *([] if is_call else [_event("content_part.added", 3, **_IN_TEXT, part=_part(""))]),
    ]


def delta(piece, is_call, number):
    if is_call:
        event = _event("function_call_arguments.delta", number + 3, **_IN_CALL, delta=piece)
    else:
        event = _event("output_text.delta", number + 4, **_IN_TEXT, delta=piece, logprobs=[])
    return event | {"obfuscation": "q7Zr2Lm9x"}


def closing(said, is_call, output):
    response = answer(said, is_call, output)
    if is_call:
        events = [_event("function_call_arguments.done", output + 5, **_IN_CALL, arguments=said)]
    else:
        events = [
            _event("output_text.done", output + 4, **_IN_TEXT, text=said, logprobs=[]),
            _event("content_part.done", output + 5, **_IN_TEXT, part=_part(said)),
        ]
    return [
        *events,
        _event("output_item.done", output + 6, output_index=0, item=response["output"][0]),
        _event("completed", output + 7, response=response),
    ]


def read_answer(response):
    [item] = response["output"]
    return item.get("arguments") or item["content"][0]["text"], response["usage"]


def read_stream(events):
    said = "".join(event["delta"] for event in events if event["type"].endswith(".delta"))
    return said, events[-1]["response"]["usage"]


def usage(output):
    return {
        "input_tokens": sum(TRUTH),
        "input_tokens_details": {"cached_tokens": TRUTH[2]},
        "output_tokens": output,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": sum(TRUTH) + output,
    }


def _event(kind, number, **members):
    return {"type": f"response.{kind}", "sequence_number": number, **members}


def _response(status, items, is_call, usage):
    return {
        "id": f"resp_{_SERIAL}",
        "object": "response",
        "created_at": CREATED,
        "status": status,
        "background": False,
        "error": None,
        "incomplete_details": None,
        "max_output_tokens": None,
        "model": MODEL,
        "output": items,
        "parallel_tool_calls": True,
        "previous_response_id": None,
        "reasoning": {"effort": "none", "summary": None},
        "service_tier": "default",
        "store": True,
        "temperature": 1.0,
        "text": {"format": {"type": "text"}, "verbosity": "medium"},
        "tool_choice": "auto",
        **(_AGENT if is_call else {"instructions": None, "tools": []}),
        "top_p": 1.0,
        "truncation": "disabled",
        "usage": usage,
        "metadata": {},
    }


def _item(status, said, is_call):
    if is_call:
        call = {"arguments": said, "call_id": "call_BenchBenchBenchBench0000", "name": TOOL_NAME}
        return {"id": _IN_CALL["item_id"], "type": "function_call", "status": status, **call}
    message = {"content": [_part(said)] if said else [], "role": "assistant"}
    return {"id": _IN_TEXT["item_id"], "type": "message", "status": status, **message}


def _part(text):
    return {"type": "output_text", "annotations": [], "logprobs": [], "text": text}
