"""The table of all that is measured. A measure is a list of trials, and a trial is one load."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from .apis import APIS, messages
from .client import measure_request_cpu, measure_request_time, measure_start_up
from .contenders import DIRECT, LEDGER_OFF, LITELLM, NGINX, PORTKEY
from .content import CONTENTS, TEXT, TOOL_CALL
from .results import Quantity
from .streams import (
    BUSY_STREAMS,
    EVENTS_A_SECOND,
    SLOW_STREAMS,
    measure_event_cost,
    measure_stream_cpu,
    measure_stream_memory,
)
from .traffic import Workload
from .wrk import measure_latency, measure_rate

KB, MB = 1000, 1_000_000
ALL_PEERS = (NGINX, PORTKEY, LITELLM)


class Trial(NamedTuple):
    # The first of the figures that `take(contender, upstream, workload, seconds)` returns, in order.
    quantities: list[Quantity]
    take: Callable
    workload: Workload = Workload()
    # Who runs beside the gateway. With DIRECT among them, its figure is subtracted from the others.
    peers: tuple[str, ...] = (NGINX,)
    share_of_seconds: float = 1
    stride: int = 1  # it runs in one round out of this many
    uses_wrk: bool = False  # if so, nginx is the upstream
    is_tls: bool = False
    needs_fresh_process: bool = False


_SMALL = "Messages, JSON, 2 KB each way"
RATE = {count: Quantity(_SMALL, f"Requests a second, {count} connections") for count in (64, 256)}
ADDED_LATENCY = Quantity(_SMALL, "Added median latency, 1 connection", "ms")
MEMORY = Quantity(_SMALL, "Memory after load", "MB")

_LEDGER = "The ledger's cost"
LEDGER_RATE = Quantity(_LEDGER, "Requests a second, 64 connections")
LEDGER_LATENCY = Quantity(_LEDGER, "Median latency, 1 connection", "ms")

_EVENTS = f"CPU for each streamed event, with {BUSY_STREAMS} streams open"
EVENT_CPU = {
    (api, content): Quantity(_EVENTS, f"{api.TITLE}, {content.title}", "µs")
    for api in APIS
    for content in CONTENTS
}
_DELIVERED = f"Events delivered a second in that load, of {EVENTS_A_SECOND:,}"
_WHOLE_STREAM = "CPU for a whole stream"
TURN_CPU = Quantity(_WHOLE_STREAM, "An agent's turn on Messages: a 200 KB request and 300 events", "ms")
_JSON = "CPU for a JSON request and its answer"
_TLS = "Messages, with a TLS upstream"
_PROCESS = "The process"
STREAM_MEMORY = Quantity(_PROCESS, f"Memory for each of {SLOW_STREAMS:,} open streams", "KB")

_rate = {count: partial(measure_rate, connections=count) for count in RATE}
_wrk_trial = partial(Trial, uses_wrk=True)

MEASURES = {
    "throughput": [
        _wrk_trial([RATE[64]], _rate[64], peers=ALL_PEERS),
        _wrk_trial([RATE[256], MEMORY], _rate[256], peers=ALL_PEERS),
    ],
    "latency": [
        _wrk_trial([ADDED_LATENCY], measure_latency, peers=(DIRECT, *ALL_PEERS), share_of_seconds=0.5)
    ],
    "ledger": [
        _wrk_trial([LEDGER_RATE], _rate[64], peers=(LEDGER_OFF,)),
        _wrk_trial([LEDGER_LATENCY], measure_latency, peers=(LEDGER_OFF,), share_of_seconds=0.5),
    ],
    "events": [
        Trial(
            [EVENT_CPU[api, TEXT], Quantity(_DELIVERED, api.TITLE)],
            measure_event_cost,
            Workload(api),
            (NGINX, LITELLM),  # Portkey answers every stream with a 500.
            share_of_seconds=0.5,
        )
        for api in APIS
    ],
    "content": [
        Trial([quantity], measure_event_cost, Workload(api, content), share_of_seconds=0.15, stride=2)
        for (api, content), quantity in EVENT_CPU.items()
        if content is not TEXT
    ],
    "turn": [
        Trial(
            [TURN_CPU],
            partial(measure_stream_cpu, streams=100, events=300),
            Workload(messages, TOOL_CALL, 200 * KB),
        )
    ],
    "streams": [
        Trial(
            [Quantity(_WHOLE_STREAM, f"{api.TITLE}, {content.title}: {words} and {events:,} events", "ms")],
            partial(measure_stream_cpu, streams=streams, events=events),
            Workload(api, content, size),
            stride=2,
        )
        for api in APIS
        for words, size, content, streams, events in [
            ("a 2 KB request", 2 * KB, TEXT, 100, 20),
            ("a 1 MB request", MB, TOOL_CALL, 10, 1000),
        ]
    ],
    "json": [
        Trial(
            [Quantity(_JSON, f"{api.TITLE}, {content.title}: {words} each way", "ms")],
            partial(measure_request_cpu, repeats=repeats),
            Workload(api, content, size, size),
            peers,
        )
        for api in APIS
        for words, size, contents, repeats, peers in [
            ("2 KB", 2 * KB, [TEXT], 100, ALL_PEERS),
            ("1 MB", MB, CONTENTS, 5, (NGINX,)),
        ]
        for content in contents
    ],
    "large": [
        Trial(
            [Quantity("Time added to a large request", f"{api.TITLE}, {words}", "ms")],
            partial(measure_request_time, repeats=repeats),
            Workload(api, TEXT, size),
            (DIRECT, *ALL_PEERS) if api is messages else (DIRECT, NGINX),
        )
        for api in APIS
        for words, size, repeats in [("200 KB", 200 * KB, 15), ("2 MB", 2 * MB, 5), ("20 MB", 20 * MB, 3)]
    ],
    "tls": [
        _wrk_trial([Quantity(_TLS, RATE[64].title)], _rate[64], share_of_seconds=0.5, is_tls=True),
        Trial(
            [Quantity(_TLS, "CPU for each streamed event", "µs")],
            measure_event_cost,
            share_of_seconds=0.5,
            is_tls=True,
        ),
    ],
    "open": [Trial([STREAM_MEMORY], measure_stream_memory, peers=(), stride=2, needs_fresh_process=True)],
    "startup": [
        Trial(
            [Quantity(_PROCESS, "Time from launch to the first answer", "s")],
            measure_start_up,
            peers=ALL_PEERS,
            needs_fresh_process=True,
        )
    ],
}
