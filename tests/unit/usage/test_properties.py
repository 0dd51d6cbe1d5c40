import json

from hypothesis import given
from hypothesis import strategies as st

from tests.support.core import cut, measured, pass_through, unmeasured
from tests.support.wire import (
    MARKER,
    MARKER_KEY,
    PING,
    STOP,
    TREATMENTS,
    counts,
    delta,
    event,
    fold,
    merge,
    message,
    read_events,
    start,
    stream,
    text,
)
from usage_gateway.usage.sse import Framer

any_counts = st.tuples(*[st.integers(0, 10**9)] * 4)
truths = any_counts.filter(lambda counts: any(counts[:3]))  # no prompt is empty
treatments = st.sampled_from(TREATMENTS)
cuts = st.lists(st.integers(0, 5000), max_size=20)
usages = st.builds(fold, any_counts, st.just("excluded"), st.just("excluded")) | st.dictionaries(
    st.sampled_from(["input_tokens", "output_tokens", "cache_read_input_tokens", "other", MARKER_KEY]),
    st.sampled_from([0, 5, 900, -1, None, "x"]),
)
noise = st.sampled_from([PING, STOP, event("error"), b"\n", b"\r", b": note\n", b"data: {", b"\xef\xbb\xbf"])
events = st.builds(start, usages) | st.builds(delta, usages) | st.builds(text, st.text()) | noise
streams = st.builds(
    lambda first, rest, ending: (start(first) + b"".join(rest)).replace(b"\n", ending),
    usages,
    st.lists(events, max_size=6),
    st.sampled_from([b"\n", b"\r\n", b"\r"]),
)
messages = st.builds(lambda usage, words: json.dumps(message(usage, words)).encode(), usages, st.text())
responses = st.tuples(st.just("stream"), streams) | st.tuples(st.just("json"), messages | st.binary())


@given(truths, treatments)
def test_fold_then_normalize_is_the_truth_in_json(truth, treatment):
    body = json.dumps(message(fold(truth, *treatment))).encode()
    usage = json.loads(pass_through("json", measured(*treatment), [body]).output)["usage"]
    assert (counts(usage), usage["total_tokens"], usage[MARKER_KEY]) == (truth, sum(truth), MARKER)


@given(any_counts, truths, treatments, cuts)
def test_fold_then_normalize_is_the_truth_in_a_stream(early, truth, treatment, positions):
    body = stream(fold(early, *treatment), fold(truth, *treatment))
    usage = merge(pass_through("stream", measured(*treatment), cut(body, positions)).output)
    assert (counts(usage), usage[MARKER_KEY]) == (truth, MARKER)


@given(streams, treatments, cuts, st.sampled_from([300, 10**6]))
def test_chunk_boundaries_never_change_a_stream(body, treatment, positions, limit):
    at_once = pass_through("stream", measured(*treatment), [body], limit=limit)
    assert at_once == pass_through("stream", measured(*treatment), cut(body, positions), limit=limit)


@given(responses, treatments, st.booleans(), cuts)
def test_an_unmarked_body_equals_its_input(response, treatment, is_measured, positions):
    mode, body = response
    shapes = measured(*treatment) if is_measured else unmeasured()
    output = pass_through(mode, shapes, cut(body, positions)).output
    assert output == body or (is_measured and MARKER.encode() in output)


@given(responses, treatments)
def test_two_gateways_in_a_row_equal_one(response, treatment):
    mode, body = response
    once = pass_through(mode, measured(*treatment), [body]).output
    assert pass_through(mode, measured(*treatment), [once]).output == once


@given(st.text("ab:\r\n").map(str.encode), cuts, st.integers(2, 9))
def test_the_framer_loses_nothing_and_holds_no_more_than_its_limit(body, positions, limit):
    framer, output = Framer(lambda size: size <= limit), b""
    for chunk in cut(body, positions):
        output += b"".join(piece.data for piece in framer.feed(chunk))
        assert len(framer.pending) <= limit
    assert output + framer.pending == body


@given(
    usages, st.lists(st.builds(delta, usages | st.none()) | st.builds(start, usages), max_size=3), treatments
)
def test_a_finished_stream_ends_as_the_upstream_ended_it_if_the_subtraction_can_be_made(
    first, rest, treatment
):
    body = start(first) + text("Hi") + b"".join(rest) + STOP
    result = pass_through("stream", measured(*treatment), [body])
    fresh, written, read, _ = (
        n if type(n) is int else 0 for n in counts(merge(body, heeds_second_start=True))
    )
    folded = written * (treatment[0] == "folded") + read * (treatment[1] == "folded")
    assert not result.must_abort
    assert result.output.endswith(STOP) or (
        folded > max(fresh, 0) and read_events(result.output)[-1]["type"] == "error"
    )
