"""What must hold for any response body. It judges with the standard library's parser, not the gateway's."""

import json
import re

from tests.support import wire
from tests.support.core import cut, feed, measured, pass_through
from tests.support.wire import COUNTS, MARKER, MARKER_KEY
from usage_gateway.proxy.apis import find_operation
from usage_gateway.proxy.arrival import Arrival
from usage_gateway.proxy.recording import record_answer
from usage_gateway.proxy.upstream import ResponseHead, Upstream
from usage_gateway.records.log import format_line, parse_line
from usage_gateway.shapes.registry import Registry
from usage_gateway.usage.filters import Reading
from usage_gateway.usage.litellm import ReplayDetector
from usage_gateway.usage.openai import OpenAIJsonFilter, OpenAIStreamFilter
from usage_gateway.usage.request import Requested, ask_for_stream_usage, read_request

_UPSTREAM = Upstream("http://llm.test/v1", None, measured())
_ARRIVAL = Arrival(find_operation("POST", "/v1/messages"), {}, _UPSTREAM)
_ARRIVAL.note_request(Requested("m"))
_CATALOGS = {treatment: measured(*treatment).catalog for treatment in wire.TREATMENTS}


def check(data):
    """The first byte picks a treatment and a size limit, and the next two cut the body that follows."""
    choice, *positions = data[:3].ljust(3, b"\0")
    body, treatment, limit = data[3:], wire.TREATMENTS[choice % 4], 200 if choice & 4 else 10**6
    chunks = cut(body, [position * len(body) // 255 for position in positions])
    for kind in (OpenAIJsonFilter, OpenAIStreamFilter):
        _check_openai(body, feed(kind(has_room=lambda size: size <= limit), chunks))
    _check_request(body)
    _check_message(body, chunks, treatment, limit)
    _check_stream(body, chunks, treatment, limit)


def _check_request(body):
    requested = read_request(body, key=b"key")
    assert 0 <= requested.cacheable_bytes <= requested.prompt_bytes <= len(body)
    if changed := ask_for_stream_usage(body):
        said, got = _parse(body), _parse(changed)
        assert got.pop("stream_options")["include_usage"] is True
        assert repr(got) == repr({key: value for key, value in said.items() if key != "stream_options"})


def _check_openai(body, result):
    assert result.output == body
    _check_storable(result)
    if result.metered.certainty == "exact":
        usage, [call] = result.reported.usage, result.metered.calls
        assert call.buckets.prompt_tokens in (usage.get("prompt_tokens"), usage.get("input_tokens"))
        assert usage.get("total_tokens") in (None, sum(call.buckets))


def _check_storable(result):
    reading = Reading(result.verdict, result.metered, result.is_whole, result.reported)
    answer = ResponseHead(_UPSTREAM, 200, "stream", {b"x-litellm-version": b"1"})
    record = record_answer(_ARRIVAL, answer, reading, None, ReplayDetector())
    assert all(type(count) is int and count >= 0 for charge in record.charges for count in charge.buckets)
    assert parse_line(format_line(record)).charges == record.charges


def _check_message(body, chunks, treatment, limit):
    result = pass_through("json", _load_shapes(treatment), chunks, limit=limit)
    output = result.output
    _check_storable(result)
    if result.verdict.outcome != "normalized":
        assert output == body
        return
    said, got = _parse(body), _parse(output)
    _assert_true(got["usage"], said["usage"], treatment)
    assert got["usage"]["total_tokens"] == sum(wire.counts(got["usage"]))
    assert repr(got | {"usage": None}) == repr(said | {"usage": None})  # NaN does not equal itself


def _check_stream(body, chunks, treatment, limit):
    result = pass_through("stream", _load_shapes(treatment), chunks, limit=limit)
    output = result.output
    _check_storable(result)
    assert output == pass_through("stream", _load_shapes(treatment), [body], limit=limit).output
    if result.verdict.outcome not in ("normalized", "incomplete", "retracted"):
        assert output == body
        return
    events = _read_events(output)
    if result.verdict.outcome == "retracted":
        assert result.metered.certainty != "exact"
        assert re.findall(rb'"%s":(null|"%s")' % (MARKER_KEY.encode(), MARKER.encode()), output).count(
            b"null"
        )
        return
    unparsable = {("message_start", True), ("message_delta", True)} & {(k, not d) for k, d in events}
    if result.must_abort or unparsable or any(kind == "error" for kind, _ in events):
        return  # the client raises
    said = _merge(_read_events(body), heeds_second_start=True)
    for heeds_second_start in (False, True):
        _assert_true(_merge(events, heeds_second_start), said, treatment)


def _load_shapes(treatment):
    return Registry(_CATALOGS[treatment])


def _assert_true(got, said, treatment):
    assert got[MARKER_KEY] == MARKER
    assert all(type(got[key]) is int and got[key] >= 0 for key in COUNTS)
    assert wire.counts(wire.fold(wire.counts(got), *treatment)) == wire.counts(said)


def _parse(text):
    return json.loads(text.decode(errors="replace"))


def _read_events(body):
    events, name, data = [], None, []
    for line in re.split(rb"\r\n|\r|\n", body.removeprefix(b"\xef\xbb\xbf"))[:-1]:
        field, _, value = line.partition(b":")
        if field == b"data":
            data.append(value)
        elif field == b"event":
            name = value.removeprefix(b" ").decode(errors="replace")
        elif not line:
            try:
                document = _parse(b"\n".join(data))
            except (ValueError, RecursionError):
                document = None
            kind = document.get("type") if isinstance(document, dict) else None
            # The SDKs raise on an event named error, whatever its data.
            events.append((kind if isinstance(kind, str) and kind and name != "error" else name, document))
            name, data = None, []
    return events


def _merge(events, heeds_second_start):
    merged = None
    for kind, document in events:
        if kind == "message_start" and (merged is None or heeds_second_start):
            merged = dict(document["message"]["usage"])
        elif kind == "message_delta":
            usage = document.get("usage") or {}
            merged |= {key: usage[key] for key in COUNTS if usage.get(key) is not None}
    return merged
