"""Each case runs whole and byte by byte."""

import pytest

from tests.support.core import byte_by_byte, create_filter, measured, pass_through, unmeasured, whole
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
from usage_gateway.usage.filters import Ending

COLD = usage("19357/19349/-")
ZERO = usage("0/0/0", output=0)
OUTPUT_ONLY = {"output_tokens": 7}
OVERLOADED = event("error", error={"type": "overloaded_error", "message": "Overloaded"})


@pytest.fixture(params=[whole, byte_by_byte])
def read(request):
    def read(body, shapes=None, **options):
        result = pass_through("stream", shapes or measured(), request.param(body), **options)
        return result.output, result

    return read


def list_kinds(body):
    return [one["type"] for one in read_events(body)]


def get_last_usage(body):
    return [one for one in read_events(body) if one["type"] == "message_delta"][-1]["usage"]


@pytest.mark.parametrize(
    ("last", "output_only_deltas", "expected"),
    [
        (COLD | OUTPUT_ONLY, False, usage("8/19349/0", 7)),
        (usage("19357/-/-", 7), False, usage("8/19349/0", 7)),
        (OUTPUT_ONLY, False, OUTPUT_ONLY),
        (COLD | OUTPUT_ONLY, True, OUTPUT_ONLY),
    ],
)
def test_the_start_carries_the_buckets_and_a_delta_keeps_its_counts(read, last, output_only_deltas, expected):
    body = stream(COLD | {"total_tokens": 1}, last | {"total_tokens": 1})
    output, result = read(body, output_only_deltas=output_only_deltas)
    assert read_events(output)[0]["message"]["usage"] == usage("8/19349/0") | {MARKER_KEY: MARKER}
    assert get_last_usage(output) == expected
    assert result.verdict.buckets == (8, 19349, 0, 7)


def test_output_only_deltas_still_tell_a_changed_input_side(read):
    assert get_last_usage(read(stream(ZERO, COLD), output_only_deltas=True)[0]) == usage("8/19349/0")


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
    output, result = read(stream(first, last), measured(creation))
    assert counts(merge(output)) == result.verdict.buckets == expected
    assert result.is_whole


def test_a_deltas_other_keys_stay_and_decide_nothing(read):
    others = {"server_tool_use": {"web_search_requests": 1}, "never_seen": 1}
    output, result = read(stream(COLD, OUTPUT_ONLY | others))
    assert read_events(output)[-2]["usage"] == OUTPUT_ONLY | others
    assert result.verdict.outcome == "normalized"


def test_compaction_stays_marked_but_is_not_vouched_for_as_the_whole_bill(read):
    output, result = read(stream(COLD, OUTPUT_ONLY | {"iterations": [{"type": "compaction"}]}))
    assert counts(merge(output)) == (8, 19349, 0, 7)
    assert (result.verdict.outcome, result.verdict.buckets) == ("normalized", None)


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
    assert read(body, unmeasured())[0] == body


def test_text_passes_byte_for_byte(read):
    words = '漢字\u0085\u2028 "usage": {"input_tokens": 1} message_delta error'
    assert text(words) in read(stream(COLD, OUTPUT_ONLY, words))[0]


@pytest.mark.parametrize("piece", [text("Hi"), b": keep-alive\n", b"\n", text("Hi").replace(b"\n", b"\r")])
def test_a_piece_leaves_as_soon_as_it_is_complete(piece):
    body_filter = create_filter("stream", measured())
    body_filter.feed(start(COLD))
    assert body_filter.feed(piece).output == piece


def test_an_unmarked_stream_holds_nothing_back():
    body_filter = create_filter("stream", measured())
    first = start(usage("9/-/-", unknown=1)) + b"data: hal"
    assert (body_filter.feed(first).output, body_filter.feed(b"f").output) == (first, b"f")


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
    output, result = read(body)
    assert (output, result.verdict.outcome, result.must_abort) == (body, outcome, False)


def test_a_contradicting_delta_retracts_the_marker(read):
    shapes = measured()
    output, result = read(stream(ZERO, usage("8/19349/-")), shapes)
    *_, last_delta, error = read_events(output)
    assert last_delta["usage"] == usage("8/19349/0") | {MARKER_KEY: None}
    assert "8/19349/0" in error["error"]["message"]
    assert text("Hello") in output
    assert STOP not in output
    assert (result.verdict.outcome, result.verdict.buckets, shapes.count_withdrawn()) == (
        "retracted",
        None,
        1,
    )


@pytest.mark.parametrize("ending", [STOP, STOP[:-1], b""])
def test_a_subtraction_that_cannot_be_made_ends_in_an_error_event(read, ending):
    output, _ = read(start(ZERO) + delta(usage("8/19349/-")) + ending)
    assert output.rpartition(b"event: ")[2].startswith(b"error\n")
    assert b"message_stop" not in output


def test_a_contradiction_with_nothing_to_subtract_withdraws_the_shape_and_ends_well(read):
    shapes = measured("unseen")
    output, result = read(stream(ZERO, COLD), shapes)
    assert (get_last_usage(output)[MARKER_KEY], output.endswith(STOP)) == (None, True)
    assert (result.verdict.outcome, shapes.count_withdrawn()) == ("retracted", 1)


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
        delta(COLD | {"cached_tokens": 5}),
        b'event: message_delta\ndata: {"type":"message_delta","usage":{"output_tokens":NaN}}\n\n',
        b'event: message_delta\ndata: {"type":"message_delta","usage":{\n\n',
        start(COLD) + delta(usage("0/-/-")),
        start(COLD | {"cost": 1}) + delta(COLD),
    ],
)
def test_counts_that_cannot_be_vouched_for_lose_the_marker_and_nothing_else(read, middle, ending):
    shapes = measured()
    output, result = read(start(ZERO) + middle + ending, shapes)
    assert (result.verdict.outcome, result.must_abort, shapes.count_withdrawn()) == ("retracted", False, 0)
    assert result.metered.certainty != "exact"
    assert output.rpartition(MARKER_KEY.encode())[2].startswith(b'":null')
    assert output.endswith(ending)
    assert b"error" not in output


def test_a_retraction_gives_the_client_the_upstreams_own_counts_back(read):
    output, result = read(stream(COLD, None))
    assert get_last_usage(output) == COLD | {MARKER_KEY: None}
    assert (result.metered.certainty, result.metered.calls[0].buckets) == ("partial", (8, 19349, 0, 2))


@pytest.mark.parametrize("first", [ZERO, COLD])
def test_a_stream_that_stops_with_no_delta_gets_one_for_its_null_marker(read, first):
    output, result = read(start(first) + text("Hi") + STOP)
    assert (get_last_usage(output)[MARKER_KEY], output.endswith(STOP)) == (None, True)
    assert (result.verdict.outcome, result.must_abort) == ("retracted", False)


@pytest.mark.parametrize("early", [delta(None), delta(usage("8/19349/-")), start(usage("8/19349/-"))])
def test_a_later_delta_with_good_counts_brings_the_marker_back(read, early):
    shapes = measured()
    output, result = read(start(ZERO) + early + delta(COLD) + STOP, shapes)
    assert get_last_usage(output) == usage("8/19349/0") | {MARKER_KEY: MARKER}
    assert (result.verdict.outcome, shapes.count_withdrawn(), output.endswith(STOP)) == (
        "normalized",
        0,
        True,
    )


def test_zeros_with_iterations_are_valid(read):
    output, result = read(stream(ZERO, ZERO | {"iterations": [usage("900/0/0", 50, type="compaction")]}))
    assert (MARKER_KEY in get_last_usage(output), output.endswith(STOP)) == (False, True)
    assert (result.verdict.outcome, result.metered.certainty) == ("normalized", "exact")
    assert [call.buckets for call in result.metered.calls] == [(900, 0, 0, 50)]


def test_half_an_emoji_in_a_delta_is_read_and_kept(read):
    last = delta(COLD).replace(b'"stop_sequence": null', b'"stop_sequence": "\\ud83d"')
    output, result = read(start(ZERO) + last + STOP)
    assert (b'"\\ud83d"' in output, result.verdict.buckets) == (True, (8, 19349, 0, 2))


@pytest.mark.parametrize("ending", [b"", delta(COLD)[:-1], b"data: {", b'data: {"type":"error"}\n\n'])
def test_a_marked_stream_that_breaks_off_is_aborted(read, ending):
    _, result = read(start(ZERO) + text("Hi") + ending)
    assert (result.verdict.outcome, result.must_abort, result.is_whole) == ("incomplete", True, False)


@pytest.mark.parametrize("ending", Ending)
def test_a_stream_that_is_cut_after_an_interim_delta_is_incomplete(read, ending):
    interim = start(ZERO) + event("message_delta", delta={"stop_reason": None}, usage=COLD) + text("more")
    _, result = read(interim, ending=ending)
    assert (result.must_abort, result.verdict.outcome, result.verdict.buckets) == (True, "incomplete", None)
    assert result.metered.certainty == "partial"
    assert not read(interim + delta(COLD))[1].must_abort


def test_an_open_stream_finishes_under_the_shape_that_it_began_with():
    shapes = measured()
    healthy = create_filter("stream", shapes)
    output = healthy.feed(start(ZERO)).output
    pass_through("stream", shapes, [stream(ZERO, usage("8/19349/-"))])
    output += healthy.feed(start(COLD) + delta(OUTPUT_ONLY) + STOP).output
    assert shapes.count_withdrawn() == 1
    assert merge(output) == usage("8/19349/0", 7) | {MARKER_KEY: MARKER}
    assert healthy.close(Ending.CLEAN).reading.verdict.outcome == "normalized"


def test_a_nameless_delta_gets_its_name_where_the_client_goes_by_names(read):
    output, _ = read(start(ZERO) + delta(COLD).partition(b"\n")[2] + STOP)
    assert b"event: message_delta\ndata: " in output


def test_an_unfinished_delta_after_a_good_one_is_aborted_too(read):
    assert read(start(ZERO) + delta(COLD) + delta(COLD)[:-1])[1].must_abort


def test_an_upstream_error_event_ends_the_stream_cleanly(read):
    output, result = read(start(ZERO) + OVERLOADED)
    assert output.endswith(OVERLOADED)
    assert (result.verdict.outcome, result.must_abort, result.is_whole) == ("incomplete", False, False)


def test_an_unfinished_last_event_is_forwarded(read):
    output, result = read(stream(COLD, OUTPUT_ONLY)[:-2])
    assert output.endswith(STOP[:-2])
    assert result.is_whole


def test_content_over_the_limit_passes_and_the_stream_stays_marked(read):
    output, result = read(stream(ZERO, COLD, "x" * 2000), limit=500)
    assert text("x" * 2000) in output
    assert counts(merge(output)) == result.verdict.buckets == (8, 19349, 0, 2)


def test_usage_over_the_limit_passes_and_is_never_left_marked(read):
    padded = COLD | {"service_tier": "x" * 2000}
    assert read(stream(padded, COLD), limit=500)[0] == stream(padded, COLD)
    output, _ = read(stream(ZERO, padded), limit=500)
    assert delta(padded) in output
    assert read_events(output)[-3]["usage"][MARKER_KEY] is None
    assert output.endswith(STOP)


def test_a_stop_after_an_error_event_does_not_make_the_answer_whole(read):
    _, result = read(start(COLD) + OVERLOADED + delta(COLD) + STOP)
    assert (result.is_whole, result.metered.certainty) == (False, "partial")


@pytest.mark.parametrize("zeros", ["0/-/-", "0/0/0", "-/0/0"])
def test_zeros_in_place_of_the_starts_counts_are_not_believed(read, zeros):
    output, result = read(stream(usage("800/0/19349"), usage(zeros)), measured("excluded"))
    assert (merge(output)[MARKER_KEY], output.endswith(STOP)) == (None, True)
    assert (result.metered.certainty, result.metered.calls[0].buckets[:3]) == ("unverified", (800, 0, 19349))


def test_a_stream_of_two_messages_is_not_the_whole_bill(read):
    _, result = read(
        stream(COLD, OUTPUT_ONLY) + stream(usage("70/0/0"), OUTPUT_ONLY).replace(b"msg_1", b"msg_2")
    )
    assert result.metered.certainty == "partial"
