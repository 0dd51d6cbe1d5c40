"""Each case runs whole and byte by byte."""

import pytest

from tests.support.core import NO_SHAPE, byte_by_byte, feed, rule, whole
from tests.support.wire import (
    MARKER,
    MARKER_KEY,
    PING,
    STOP,
    counts,
    delta,
    event,
    merge,
    read_events,
    start,
    stream,
    text,
    usage,
)
from usage_gateway.usage.stream import StreamReader

COLD = usage("19357/19349/-")
ZERO = usage("0/0/0", output=0)
OUTPUT_ONLY = {"output_tokens": 7}
OVERLOADED = event("error", error={"type": "overloaded_error", "message": "Overloaded"})


@pytest.fixture(params=[whole, byte_by_byte])
def read(request):
    def read(body, match=None, **options):
        reader = StreamReader(match or rule(), **options)
        return feed(reader, request.param(body)), reader

    return read


def list_kinds(body):
    return [one["type"] for one in read_events(body)]


def test_the_start_carries_the_buckets_and_the_delta_only_the_output(read):
    output, reader = read(stream(COLD | {"total_tokens": 1}, COLD | {"output_tokens": 7, "total_tokens": 1}))
    events = read_events(output)
    assert events[0]["message"]["usage"] == usage("8/19349/0") | {MARKER_KEY: MARKER}
    assert events[-2]["usage"] == OUTPUT_ONLY
    assert reader.verdict.buckets == (8, 19349, 0, 7)


@pytest.mark.parametrize(
    ("first", "last", "creation", "expected"),
    [
        (usage("8834/-/-"), usage("18/-/8831"), "excluded", (18, 0, 8831, 2)),
        (usage("25/3/4"), OUTPUT_ONLY, "excluded", (25, 3, 4, 7)),
        (usage("3/2399/0"), usage("17/23258/16242"), "excluded", (17, 23258, 16242, 2)),
        (usage("900/0/0"), usage("40/-/-"), "excluded", (40, 0, 0, 2)),
        (ZERO, COLD, "folded", (8, 19349, 0, 2)),
        (usage("19357/-/-"), usage("-/19349/-"), "folded", (8, 19349, 0, 2)),
        (COLD, {"input_tokens": None, "output_tokens": 7}, "folded", (8, 19349, 0, 7)),
        (COLD, usage("19357/-/-", output=None), "folded", (8, 19349, 0, 2)),
    ],
)
def test_the_merged_result_is_the_truth(read, first, last, creation, expected):
    output, reader = read(stream(first, last), rule(creation))
    assert counts(merge(output)) == reader.verdict.buckets == expected
    assert reader.is_whole()


def test_a_deltas_other_keys_stay_and_decide_nothing(read):
    others = {"server_tool_use": {"web_search_requests": 1}, "never_seen": 1}
    output, reader = read(stream(COLD, OUTPUT_ONLY | others))
    assert read_events(output)[-2]["usage"] == OUTPUT_ONLY | others
    assert reader.verdict.outcome == "normalized"


def test_compaction_stays_marked_but_is_not_vouched_for_as_the_whole_bill(read):
    output, reader = read(stream(COLD, OUTPUT_ONLY | {"iterations": [{"type": "compaction"}]}))
    assert counts(merge(output)) == (8, 19349, 0, 7)
    assert (reader.verdict.outcome, reader.verdict.buckets) == ("normalized", None)


@pytest.mark.parametrize("heeds", [False, True])
def test_a_second_start_is_right_for_clients_that_heed_it_and_those_that_do_not(read, heeds):
    output, _ = read(start(ZERO) + start(COLD) + delta(OUTPUT_ONLY) + STOP)
    assert counts(merge(output, heeds_second_start=heeds)) == (8, 19349, 0, 7)


def test_a_count_that_returns_to_its_first_value_is_told_again(read):
    output, _ = read(start(usage("5/0/0")) + delta(usage("9/0/0")) + delta(usage("5/0/0")) + STOP)
    assert counts(merge(output)) == (5, 0, 0, 2)


@pytest.mark.parametrize("ending", [b"\n", b"\r\n", b"\r"])
@pytest.mark.parametrize(
    "restyle",
    [
        lambda body: body,
        lambda body: body.replace(b"data: ", b"data:"),
        lambda body: body.replace(b', "', b',\ndata: "'),
        lambda body: b"".join(line for line in body.splitlines(True) if not line.startswith(b"event:")),
        lambda body: b"\xef\xbb\xbf" + body.partition(b"\n")[2],
        lambda body: b": hello\n\n\n" + PING + body,
        lambda body: body.replace(b"data: ", b"id: 1\n: note\ndata: "),
        lambda body: body.replace(b'"message_', b'"\\u006dessage\\u005f').replace(b"event: ", b": e"),
    ],
)
def test_every_framing_of_the_standard(read, ending, restyle):
    body = restyle(stream(ZERO, COLD)).replace(b"\n", ending)
    output, _ = read(body)
    assert merge(output) == usage("8/19349/0") | {MARKER_KEY: MARKER}
    assert list_kinds(output) == list_kinds(body)
    assert read(body, NO_SHAPE)[0] == body


def test_text_passes_byte_for_byte(read):
    words = '漢字\u0085\u2028 "usage": {"input_tokens": 1} message_delta error'
    assert text(words) in read(stream(COLD, OUTPUT_ONLY, words))[0]


@pytest.mark.parametrize("piece", [text("Hi"), b": keep-alive\n", b"\n", text("Hi").replace(b"\n", b"\r")])
def test_a_piece_leaves_as_soon_as_it_is_complete(piece):
    reader = StreamReader(rule())
    reader.feed(start(COLD))
    assert reader.feed(piece) == piece


def test_an_unmarked_stream_holds_nothing_back():
    reader = StreamReader(rule())
    first = start(usage("9/-/-", unknown=1)) + b"data: hal"
    assert (reader.feed(first), reader.feed(b"f")) == (first, b"f")


@pytest.mark.parametrize(
    ("body", "outcome"),
    [
        (stream(usage("8/19349/-"), OUTPUT_ONLY), "contradicted"),
        (stream(usage("-/1/-"), COLD), "unreadable"),
        (stream(COLD | {MARKER_KEY: MARKER}, OUTPUT_ONLY), "already_marked"),
        (stream(COLD | {"cost": 1}, OUTPUT_ONLY), "unmeasured_usage"),
        (delta(COLD) + stream(COLD, OUTPUT_ONLY), "unreadable"),
        (b"event: message_start\ndata: {\n\n" + stream(COLD, OUTPUT_ONLY), "unreadable"),
        (start(COLD | {"cost": 1}) + stream(COLD, OUTPUT_ONLY), "unmeasured_usage"),
        (OVERLOADED, "unreadable"),
        (b"data: unfinished", "unreadable"),
    ],
)
def test_a_start_that_is_not_normalized_leaves_the_whole_stream_alone(read, body, outcome):
    output, reader = read(body)
    assert (output, reader.verdict.outcome, reader.must_abort) == (body, outcome, False)


def test_a_contradicting_delta_retracts_the_marker(read):
    shape = rule()
    output, reader = read(stream(ZERO, usage("8/19349/-")), shape)
    *_, last_delta, error = read_events(output)
    assert last_delta["usage"] == usage("8/19349/0") | {MARKER_KEY: None}
    assert "8/19349/0" in error["error"]["message"]
    assert text("Hello") in output
    assert STOP not in output
    assert (reader.verdict.outcome, reader.verdict.buckets, shape.withdrawn) == ("retracted", None, True)


@pytest.mark.parametrize("ending", [STOP, STOP[:-1], b""])
@pytest.mark.parametrize(
    "middle",
    [
        delta(usage("-5/-/-")),
        delta({"output_tokens": "7"}),
        delta("usage"),
        delta(None),
        delta(ZERO),
        delta(OUTPUT_ONLY),  # the prompt is still the start's 0/0/0
        b'event: message_delta\ndata: {"type":"message_delta","usage":{"output_tokens":NaN}}\n\n',
        b'data: {"x":"\\ud800","type":"message_delta","usage":{"input_tokens":5}}\n\n' + delta(COLD),
        start(usage("8/19349/-")) + delta(COLD),
        start(COLD | {"cost": 1}) + delta(COLD),
    ],
)
def test_counts_that_cannot_be_vouched_for_end_in_an_error_event(read, middle, ending):
    output, reader = read(start(ZERO) + middle + ending)
    assert reader.verdict.outcome == "retracted"
    assert output.rpartition(b"event: ")[2].startswith(b"error\n")
    assert b"message_stop" not in output


@pytest.mark.parametrize("ending", [b"", STOP, delta(COLD)[:-1], b"data: {", b'data: {"type":"error"}\n\n'])
def test_a_marked_stream_with_no_delta_is_aborted(read, ending):
    output, reader = read(start(ZERO) + text("Hi") + ending)
    assert (reader.verdict.outcome, reader.must_abort, reader.is_whole()) == ("incomplete", True, False)
    assert STOP not in output


def test_a_stream_that_ends_after_an_interim_delta_is_aborted(read):
    interim = start(ZERO) + event("message_delta", delta={"stop_reason": None}, usage=COLD) + text("more")
    assert read(interim)[1].must_abort
    assert not read(interim + delta(COLD))[1].must_abort


def test_a_nameless_delta_gets_its_name_where_the_client_goes_by_names(read):
    output, _ = read(start(ZERO) + delta(COLD).partition(b"\n")[2] + STOP)
    assert b"event: message_delta\ndata: " in output


def test_an_unfinished_delta_after_a_good_one_is_aborted_too(read):
    assert read(start(ZERO) + delta(COLD) + delta(COLD)[:-1])[1].must_abort


def test_an_upstream_error_event_ends_the_stream_cleanly(read):
    output, reader = read(start(ZERO) + OVERLOADED)
    assert output.endswith(OVERLOADED)
    assert (reader.verdict.outcome, reader.must_abort, reader.is_whole()) == ("incomplete", False, False)


def test_an_unfinished_last_event_is_forwarded(read):
    output, reader = read(stream(COLD, OUTPUT_ONLY)[:-2])
    assert output.endswith(STOP[:-2])
    assert reader.is_whole()


def test_content_over_the_limit_passes_and_the_stream_stays_marked(read):
    output, reader = read(stream(ZERO, COLD, "x" * 2000), limit=500)
    assert text("x" * 2000) in output
    assert counts(merge(output)) == reader.verdict.buckets == (8, 19349, 0, 2)


def test_usage_over_the_limit_passes_and_is_never_left_marked(read):
    padded = COLD | {"service_tier": "x" * 2000}
    assert read(stream(padded, COLD), limit=500)[0] == stream(padded, COLD)
    output, _ = read(stream(ZERO, padded), limit=500)
    assert delta(padded) in output
    assert list_kinds(output)[-1] == "error"
