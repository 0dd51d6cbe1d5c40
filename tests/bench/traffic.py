"""What is sent and answered, and what makes an answer right."""

import json

from tests.support import wire

PATH = "/v1/messages"
HEADERS = {"content-type": "application/json", "anthropic-version": "2023-06-01", "x-api-key": "dummy"}
BODY_BYTES = 2000
TRUTH = (5000, 1200, 3000)  # fresh, written, read
JSON_OUTPUT_TOKENS = 400


class WrongAnswer(Exception):
    pass


def require(condition, complaint):
    if not condition:
        raise WrongAnswer(complaint)


def prose(size):
    sentence = "The quick brown fox jumps over the lazy dog. "
    return (sentence * (size // len(sentence) + 1))[:size]


def request_body(size=BODY_BYTES, *, stream_id=None):
    """Exactly `size` bytes. A long prompt is many turns of about 2 KB, as an agent's is."""
    opening = "" if stream_id is None else f"stream-{stream_id} "
    turns = [{"role": "user", "content": opening}]
    pair = [{"role": role, "content": prose(BODY_BYTES)} for role in ("assistant", "user")]
    request = wire.request(stream=stream_id is not None, messages=turns)
    turns += pair * ((size - len(json.dumps(request)) - 1) // len(json.dumps(pair)))
    turns[0]["content"] += prose(size - len(json.dumps(request)))
    return json.dumps(request).encode()


def folded_usage(output):
    return wire.fold((*TRUTH, output), "folded", "excluded")


def _answer(text):
    return json.dumps(wire.message(folded_usage(JSON_OUTPUT_TOKENS), text) | {"stop_reason": "end_turn"})


ANSWER_TEXT = prose(BODY_BYTES - len(_answer("x")) + 1)
ANSWER = _answer(ANSWER_TEXT)


def word(stream_id, index):
    """Differs for each event of each stream, so that a lost, doubled or misdelivered one shows."""
    return f" {stream_id}.{index}"


def check_message(status, body, *, is_gateway):
    require(status == 200, f"status {status}: {body[:200]!r}")
    message = json.loads(body)
    require(message["content"][0]["text"] == ANSWER_TEXT, "the answer's text changed")
    _check_usage(message["usage"], JSON_OUTPUT_TOKENS, is_gateway)


def check_stream(body, stream_id, length, *, is_gateway):
    events = wire.read_events(body)
    words = [event["delta"]["text"] for event in events if event["type"] == "content_block_delta"]
    require(words == [word(stream_id, index) for index in range(length)], "a stream's text changed")
    require(events[-1]["type"] == "message_stop", "a stream was cut short")
    _check_usage(wire.merge(body), length, is_gateway)


def _check_usage(usage, output, is_gateway):
    if is_gateway:
        require(usage.get(wire.MARKER_KEY) == wire.MARKER, f"unmarked usage: {usage}")
    expected = (*TRUTH, output) if is_gateway else wire.counts(folded_usage(output))
    require(wire.counts(usage) == expected, f"wrong usage: {usage}")
