"""The fuzzer's seeds, and each kind of input on which it found a fault."""

import pytest

from .oracle import check
from .seeds import DELTAS, SEEDS, STARTS, STOP


@pytest.mark.parametrize("data", SEEDS, ids=range(len(SEEDS)))
def test_seeds(data):
    check(data)


def test_an_oversized_event_is_judged_alike_however_much_of_it_has_come():
    oversized = b"x" * 600 + b'data: {"type":"ping"}\n\n'
    check(b"\x06\x28\x80" + oversized + STARTS[1] + DELTAS[0] + STOP)


@pytest.mark.parametrize("kind", [b'"message_star\xfft"', b'"ping"', b"7"])
def test_a_start_whose_name_and_type_disagree_is_not_marked(kind):
    check(b"\0\0\0" + STARTS[1].replace(b'"message_start"', kind) + DELTAS[0] + STOP)


@pytest.mark.parametrize("error", [b'data: {"type":"error"}\n\n', b'data: {\ndata: {"type":"error"}\n\n'])
def test_an_error_that_the_client_would_skip_does_not_excuse_the_abort(error):
    check(b"\0\0\0" + error + STARTS[1] + DELTAS[0] + STARTS[0])


def test_a_bom_counts_only_at_the_start_of_the_stream():
    check(b"\0\0\0" + b"\n\xef\xbb\xbfdata:\n" + STARTS[1].partition(b"\n")[2] + DELTAS[0] + STOP)
