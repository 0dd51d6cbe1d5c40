"""Where the fuzzer starts, and the pieces that it splices in."""

from tests.support.wire import usage


def event(kind, members=b""):
    return b'event: %s\ndata: {"type":"%s"%s}\n\n' % (kind, kind, members)


def counts(inputs):
    return b'"usage":{%s}' % b",".join(b'"%s":%d' % (key.encode(), n) for key, n in usage(inputs).items())


STARTS = [event(b"message_start", b',"message":{%s}' % counts(one)) for one in ("0/-/-", "90/20/30")]
DELTAS = [event(b"message_delta", b"," + counts(one)) for one in ("-/-/-", "70/9/-", "-/-/80")]
STOP = event(b"message_stop")

BODIES = [
    *(start + delta + STOP for start in STARTS for delta in DELTAS),
    (STARTS[1] + DELTAS[1] + STOP).replace(b"\n", b"\r\n"),
    b'{"type":"message","content":[{"usage":1.10}],%s}' % counts("90/20/30"),
    b'{"id":"c","choices":[{"finish_reason":"stop"}],"usage":{"prompt_tokens":9,"completion_tokens":1,'
    b'"total_tokens":10,"prompt_tokens_details":{"cached_tokens":2}},"timings":{"cache_n":2}}',
    b'data: {"model":"m","choices":[{"delta":{"content":"x"}}]}\n\n'
    b'data: {"choices":[],"x_groq":{"usage":{"prompt_tokens":9,"completion_tokens":1}}}\n\ndata: [DONE]\n\n',
    b'data: {"type":"response.completed","response":{"status":"completed","background":true,"output":[],'
    b'"tool_usage":{"web_search":{"num_requests":1}},"usage":{"input_tokens":9,"output_tokens":1}}}\n\n',
    b'{"type":"message","content":[{"type":"fallback","trigger":{"category":"bio"}}],"stop_reason":"refusal",'
    b'"usage":{"input_tokens":9,"output_tokens":1,"cache_creation":{},"server_tool_use":{},"iterations":['
    b'{"type":"message","input_tokens":9},{"type":"fallback_message","model":"b","input_tokens":9}]}}',
    b'{"model":"m","stream":true,"stream_options":{},"thinking":{"type":"x"},"tools":[{"type":"mcp"}],'
    b'"system":[{"cache_control":{},"text":"x"},{"type":"base64","data":"AA"}]}',
    b'data: {"usage":{"input_tokens":9,"output_tokens":1,"input_tokens_details":{"cached_tokens":2}}}\n\n',
]
SEEDS = [bytes([choice, 40, 200]) + body for body in BODIES for choice in (0, 3, 6)]
PARTS = [
    *STARTS,
    *DELTAS,
    STOP,
    event(b"error"),
    event(b"ping"),
    *(b"\r", b"\n", b"\n\n", b"\r\n", b"\ndata:", b": x\n", b"\xef\xbb\xbf", b"event: ping\n"),
    *(
        b"null,",
        b"[],",
        b"[7],",
        b"{},",
        b'"\\ud800",',
        b"true,",
        b"99999999999999999999999,",
        b"-1,",
        b"1e999,",
        b'"x":NaN,',
        b'"x":"\\ud800",',
        b'"x":"\xff",',
        b'"\\u0075sage":{},',
        b'"type":"x",',
    ),
    b'"iterations":[{"type":"compaction"}],',
]
