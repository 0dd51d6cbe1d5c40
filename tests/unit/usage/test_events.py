import pytest

from tests.support.wire import text
from usage_gateway.usage.events import BLOCK_START, DELTA, ERROR, START, STOP, may_matter


@pytest.mark.parametrize("code", ['log.error("no")', 'if kind == "error":', "message_id = 1", "caf\xe9\n"])
def test_content_that_only_mentions_a_kind_is_not_read(code):
    assert not may_matter(text(code))


@pytest.mark.parametrize("kind", [START, DELTA, STOP, ERROR, BLOCK_START])
@pytest.mark.parametrize("form", ["event: %s\ndata: {}\n\n", "event:%s\r\r", 'data: {"type": "%s"}\n\n'])
def test_each_kind_is_read_by_its_name_or_by_its_type(kind, form):
    assert may_matter((form % kind).encode())


def test_a_kind_that_is_spelled_with_an_escape_is_read():
    assert may_matter(rb'data: {"type": "\u0065rro\u0072"}' + b"\n\n")
