import json

from hypothesis import given
from hypothesis import strategies as st

from tests.support.core import NO_SHAPE, cut, feed, rule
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
    start,
    stream,
    text,
)
from usage_gateway.usage.message import MessageReader
from usage_gateway.usage.sse import Framer
from usage_gateway.usage.stream import StreamReader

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
responses = st.tuples(st.just(StreamReader), streams) | st.tuples(
    st.just(MessageReader), messages | st.binary()
)


@given(truths, treatments)
def test_fold_then_normalize_is_the_truth_in_json(truth, treatment):
    body = json.dumps(message(fold(truth, *treatment))).encode()
    usage = json.loads(feed(MessageReader(rule(*treatment)), [body]))["usage"]
    assert (counts(usage), usage["total_tokens"], usage[MARKER_KEY]) == (truth, sum(truth), MARKER)


@given(any_counts, truths, treatments, cuts)
def test_fold_then_normalize_is_the_truth_in_a_stream(early, truth, treatment, positions):
    body = stream(fold(early, *treatment), fold(truth, *treatment))
    usage = merge(feed(StreamReader(rule(*treatment)), cut(body, positions)))
    assert (counts(usage), usage[MARKER_KEY]) == (truth, MARKER)


@given(streams, treatments, cuts, st.sampled_from([300, 10**6]))
def test_chunk_boundaries_never_change_a_stream(body, treatment, positions, limit):
    at_once, in_pieces = (StreamReader(rule(*treatment), limit) for _ in range(2))
    assert feed(at_once, [body]) == feed(in_pieces, cut(body, positions))
    assert (at_once.verdict, at_once.must_abort) == (in_pieces.verdict, in_pieces.must_abort)


@given(responses, treatments, st.booleans(), cuts)
def test_an_unmarked_body_equals_its_input(response, treatment, is_measured, positions):
    reader_type, body = response
    reader = reader_type(rule(*treatment) if is_measured else NO_SHAPE)
    output = feed(reader, cut(body, positions))
    assert output == body or (is_measured and MARKER.encode() in output)


@given(responses, treatments)
def test_two_gateways_in_a_row_equal_one(response, treatment):
    reader_type, body = response
    once = feed(reader_type(rule(*treatment)), [body])
    assert feed(reader_type(rule(*treatment)), [once]) == once


@given(st.text("ab:\r\n").map(str.encode), cuts, st.integers(2, 9))
def test_the_framer_loses_nothing_and_holds_no_more_than_its_limit(body, positions, limit):
    framer, output = Framer(limit), b""
    for chunk in cut(body, positions):
        output += b"".join(piece.data for piece in framer.feed(chunk))
        assert len(framer.pending) <= limit
    assert output + framer.pending == body
