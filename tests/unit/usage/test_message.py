import json

import pytest

from tests.support.core import byte_by_byte, create_filter, measured, pass_through, unmeasured
from tests.support.wire import MARKER, MARKER_KEY, message, usage
from usage_gateway.usage.filters import Ending


def read(body, shapes):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    result = pass_through("json", shapes, [body])
    if result.verdict.outcome != "normalized":
        assert result.output == body
    return result.output, result.verdict


@pytest.mark.parametrize(
    ("said", "treatment", "expected"),
    [
        ("19357/19349/-", ("folded", "excluded"), "8/19349/0"),
        ("8/-/19349", ("folded", "excluded"), "8/0/19349"),
        ("3936/-/3712", ("excluded", "folded"), "224/0/3712"),
        ("9200/1200/3000", ("folded", "folded"), "5000/1200/3000"),
        ("205/5/12963", ("excluded", "excluded"), "205/5/12963"),
        ("0/0/90", ("excluded", "excluded"), "0/0/90"),
        ("4/0/90", ("unseen", "excluded"), "4/0/90"),
    ],
)
def test_buckets_become_exclusive(said, treatment, expected):
    output, _ = read(message(usage(said, total_tokens=1)), measured(*treatment))
    truth = usage(expected)
    assert json.loads(output)["usage"] == truth | {"total_tokens": sum(truth.values()), MARKER_KEY: MARKER}


def test_null_buckets_become_zero_and_other_keys_stay():
    said = usage("7/-/-", cache_read_input_tokens=None, service_tier="standard")
    got = json.loads(read(message(said), measured())[0])["usage"]
    assert (got["cache_read_input_tokens"], got["service_tier"]) == (0, "standard")


def test_other_values_keep_their_bytes_and_order():
    content = b'[{"usage": {"input_tokens": 1.10}}, 123456789012345678901234567890, "\\u00e9\\/"]'
    body = (
        b'{"z":1e3,"content":%s,"usage":{"speed":1.50,"input_tokens":9,"output_tokens":2},"type":"message"}'
    )
    output, _ = read(body % content, measured())
    assert output.startswith(b'{"z":1e3,"content":%s,"usage":{"speed":1.50,"input_tokens":9,' % content)
    assert output.endswith(b'},"type":"message"}')


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"[]",
        b'{"type":"message"',
        b'{"type":"message","usage":[]}',
        b'{"type":"message","usage":null}',
        b'{"type":"message","\xff":1,"usage":{"input_tokens":1,"output_tokens":1}}',
        b'{"type":"message","usage":{"input_tokens":NaN,"output_tokens":1}}',
        pytest.param(
            json.dumps(message(usage("9/-/-")) | dict.fromkeys(map(str, range(10**5)))).encode(), id="wide"
        ),
        pytest.param(b'{"type":"message","x":' + b"[" * 100_000 + b"]" * 100_000 + b"}", id="deep"),
        {"type": "error", "usage": usage("1/-/-")},
        message(usage("-/1/1")),
        message(usage("0/-/-", output=0, total_tokens=0)),  # LiteLLM, when its backend reports no usage
        message(usage("1/-/-", output=None)),
        *(
            message(usage("9/-/-", cache_read_input_tokens=bad))
            for bad in (-1, 1.5, 1.0, "1", True, [], 2**64)
        ),
    ],
)
def test_unreadable_bodies_pass(body):
    assert read(body, measured())[1].outcome == "unreadable"
    assert read(body, unmeasured())[1].outcome == "unreadable"


@pytest.mark.parametrize("value", [MARKER, "v2", None])
def test_a_marker_with_any_value_stops_a_second_subtraction(value):
    assert read(message(usage("9/5/-", **{MARKER_KEY: value})), measured())[1].outcome == "already_marked"


def test_an_unmeasured_key_is_named_and_a_measured_one_is_kept():
    body = message(usage("9/5/-", cached_tokens=3))
    verdict = read(body, measured())[1]
    assert verdict.outcome == "unmeasured_usage"
    assert "cached_tokens" in verdict.reason
    output, _ = read(body, measured(extra_keys=["cached_tokens"]))
    assert json.loads(output)["usage"]["cached_tokens"] == 3


@pytest.mark.parametrize(("kind", "outcome"), [("message", "normalized"), ("compaction", "unmeasured_usage")])
def test_iterations(kind, outcome):
    assert read(message(usage("9/5/-", iterations=[{"type": kind}])), measured())[1].outcome == outcome


@pytest.mark.parametrize("creation", ["folded", "unseen"])
def test_a_contradiction_withdraws_the_shape(creation):
    shape = measured(creation)
    assert read(message(usage("8/19349/-")), shape)[1].outcome == "contradicted"
    assert read(message(usage("8/-/-")), shape)[1].outcome == "withdrawn"


def test_a_body_over_the_limit_is_released_as_it_comes():
    body = json.dumps(message(usage("9/5/-"))).encode()
    body_filter = create_filter("json", measured(), limit=50)
    outputs = [body_filter.feed(byte).output for byte in byte_by_byte(body)]
    last = body_filter.close(Ending.CLEAN)
    assert (outputs[49], outputs[50], outputs[51]) == (b"", body[:51], body[51:52])
    assert b"".join(outputs) + last.output == body
    assert last.reading.verdict.outcome == "unreadable"
    assert (last.reading.metered.certainty, last.reading.metered.calls[0].buckets) == (
        "unverified",
        (4, 5, 0, 2),
    )


@pytest.mark.parametrize(
    "value", [b'"\\ud83d"', b'"\\uDE00 \\ud83d\\ude00"', b"[NaN, -Infinity]", b'"NaN\\ud800"']
)
def test_what_python_and_javascript_write_is_read_and_kept(value):
    body = b'{"type":"message","content":%s,"usage":{"speed":%s,"input_tokens":9,"output_tokens":2}}'
    output, verdict = read(body % (value, value), measured())
    assert (verdict.outcome, output.count(value)) == ("normalized", 2)


@pytest.mark.parametrize(("said", "outcome"), [("5/5/-", "normalized"), ("4/5/-", "contradicted")])
def test_one_token_too_few_is_a_contradiction(said, outcome):
    assert read(message(usage(said)), measured())[1].outcome == outcome


def test_a_key_that_could_not_be_written_back_leaves_the_body_alone():
    body = b'{"type":"message","\\ud83d":1,"usage":{"input_tokens":9,"output_tokens":2}}'
    assert read(body, measured())[1].outcome == "unreadable"
