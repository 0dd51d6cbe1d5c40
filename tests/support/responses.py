"""Puts a Messages response through the serving code, with no server."""

import json
from datetime import UTC, datetime

from msgspec import structs

from usage_gateway.demo import answers
from usage_gateway.measuring.probes.answers import replay
from usage_gateway.proxy.apis import find_operation
from usage_gateway.proxy.arrival import Arrival
from usage_gateway.proxy.headers import make_getter
from usage_gateway.proxy.recording import record_answer
from usage_gateway.proxy.upstream import ResponseHead, Upstream
from usage_gateway.shapes.catalog import Catalog
from usage_gateway.shapes.registry import Registry
from usage_gateway.usage.litellm import DeploymentList, ReplayDetector
from usage_gateway.usage.request import Requested

from .core import URL
from .wire import MODEL

NOON = datetime(2027, 1, 15, 12, tzinfo=UTC)
PINS = {"x-litellm-version": "1.88.6"}


def record_response(
    usage,
    shapes=(),
    *,
    mode="json",
    model=MODEL,
    at=NOON,
    pins=PINS,
    sizes=(0, 0),
    body=None,
    is_counter_off=True,
    **fields,
):
    """The record that the gateway makes of a response."""
    upstream = Upstream(f"{URL}/v1", None, Registry(Catalog(URL, shapes)))
    upstream.deployments = DeploymentList(is_counter_off=is_counter_off)
    headers = {name.encode(): value.encode() for name, value in pins.items()}
    requested = Requested(model, False, (), *sizes)
    if not body and mode == "json":
        body = json.dumps(answers.build_message(model, usage)).encode()
    body = body or b"".join(answers.stream_message(model, {"input_tokens": 0, "output_tokens": 0}, usage))
    reading = replay(body, mode, upstream.shapes.match(requested, mode, make_getter(headers)).judge)
    arrival = Arrival(find_operation("POST", "/v1/messages"), {}, upstream)
    arrival.note_request(requested)
    record = record_answer(
        arrival, ResponseHead(upstream, 200, mode, headers), reading, None, ReplayDetector()
    )
    return structs.replace(record, **{"started_at": at} | fields)
