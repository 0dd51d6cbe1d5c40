"""The table of all that is measured. A measure is a list of trials, and a trial is one load."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from .apis import APIS, chat, messages, responses
from .client import measure_request_cpu, measure_request_time, measure_start_up
from .contenders import DIRECT, LEDGER_OFF, METRICS, NGINX, WORKERS
from .content import ESCAPED, TEXT, TOOL_CALL
from .peers import PEERS
from .processes import ALL_CORES, ONE_CORE, Layout
from .results import Quantity
from .streams import SLOW_STREAMS, measure_event_cost, measure_stream_cpu, measure_stream_memory
from .traffic import Workload
from .wrk import measure_latency, measure_rate

KB, MB = 1000, 1_000_000
PROXIES = (*PEERS, NGINX)
PEER_APIS = (messages, chat)


class Trial(NamedTuple):
    # The first of the figures that `take(contender, upstream, workload, seconds)` returns, in order.
    quantities: list[Quantity]
    take: Callable
    workload: Workload = Workload()
    # Who runs beside the gateway. With DIRECT among them, its figure is subtracted from the others.
    others: tuple[str, ...] = PROXIES
    layout: Layout = ONE_CORE
    share_of_seconds: float = 1
    stride: int = 1  # it runs in one round out of this many
    uses_wrk: bool = False  # if so, nginx is the upstream
    is_tls: bool = False
    needs_fresh_process: bool = False


def rate(layout, api, connections=64):
    title = f"Requests a second, {api.TITLE}" + (f", {connections} connections" if connections != 64 else "")
    return Quantity(layout.title, title, is_rate=True)


def added_latency(layout, api):
    return Quantity(layout.title, f"Added latency, {api.TITLE}", "ms")


def event_cpu(layout, api):
    return Quantity(layout.title, f"CPU for a streamed event, {api.TITLE}", "µs")


def memory(api):
    return Quantity(ONE_CORE.title, f"Memory after load, {api.TITLE}", "MB")


def _on_one_core(title, unit):
    return Quantity(ONE_CORE.title, title, unit)


def _list_others(layout, api):
    """The gateway's variants share the small requests' trials, so that they meet the same load."""
    if layout is ALL_CORES:
        return (WORKERS, *PROXIES)
    return (METRICS, LEDGER_OFF, *PROXIES) if api is messages else PROXIES


def _choose_stride(layout, api):
    """To keep a run short, the other APIs sit out every second round on one core."""
    return 1 if api is messages or layout is ALL_CORES else 2


def _wrk_trial(quantities, take, layout, api, baseline=(), **options):
    others = (*baseline, *_list_others(layout, api))
    options = {"stride": _choose_stride(layout, api)} | options
    return Trial(quantities, take, Workload(api), others, layout, uses_wrk=True, **options)


def _event_trial(layout, api):
    options = {"layout": layout, "share_of_seconds": 0.5, "stride": _choose_stride(layout, api)}
    return Trial([event_cpu(layout, api)], measure_event_cost, Workload(api), **options)


_LAYOUTS_AND_APIS = [(layout, api) for layout in (ALL_CORES, ONE_CORE) for api in PEER_APIS]
TURN_CPU = _on_one_core("CPU for an agent's turn", "ms")
SOCKET_EVENT_CPU = _on_one_core("CPU for an event on a socket", "µs")
_RESPONSES_EVENTS = _event_trial(ONE_CORE, responses)
VARIANT_QUANTITIES = [rate(ONE_CORE, messages), added_latency(ONE_CORE, messages), memory(messages)]

MEASURES = {
    "throughput": [
        _wrk_trial([rate(layout, api)], partial(measure_rate, connections=64), layout, api)
        for layout, api in _LAYOUTS_AND_APIS
    ],
    "memory": [
        _wrk_trial(
            [rate(ONE_CORE, api, 256), memory(api)],
            partial(measure_rate, connections=256),
            ONE_CORE,
            api,
            stride=2 if api is messages else 4,
        )
        for api in PEER_APIS
    ],
    "latency": [
        _wrk_trial([added_latency(layout, api)], measure_latency, layout, api, [DIRECT], share_of_seconds=0.5)
        for layout, api in _LAYOUTS_AND_APIS
        if (layout, api) != (ALL_CORES, chat)
    ],
    "events": [_event_trial(ALL_CORES, messages), *(_event_trial(ONE_CORE, api) for api in APIS)],
    "sockets": [
        _RESPONSES_EVENTS,  # to compare it with
        _RESPONSES_EVENTS._replace(
            quantities=[SOCKET_EVENT_CPU], workload=Workload(responses, is_socket=True), others=()
        ),
    ],
    "streams": [
        Trial(
            [_on_one_core(f"CPU for a stream of 20 events, {api.TITLE}", "ms")],
            partial(measure_stream_cpu, streams=100, events=20),
            Workload(api),
        )
        for api in PEER_APIS
    ],
    "turn": [
        Trial(
            [TURN_CPU],
            partial(measure_stream_cpu, streams=100, events=300),
            Workload(messages, TOOL_CALL, 200 * KB),
            stride=2,
        )
    ],
    # Escaped text costs the gateway the most of all kinds of content.
    "json": [
        Trial(
            [_on_one_core(f"CPU for 1 MB of {content.title} each way", "ms")],
            partial(measure_request_cpu, repeats=5),
            Workload(messages, content, MB, MB),
        )
        for content in (TEXT, ESCAPED)
    ],
    "large": [
        Trial(
            [_on_one_core(f"Time added to a {size // MB} MB request, {api.TITLE}", "ms")],
            partial(measure_request_time, repeats=repeats),
            Workload(api, TEXT, size),
            (DIRECT, *PROXIES),
        )
        for api, size, repeats in [(messages, 2 * MB, 5), (chat, 2 * MB, 5), (messages, 20 * MB, 3)]
    ],
    "tls": [
        Trial(
            [Quantity(ONE_CORE.title, "Requests a second, TLS upstream", is_rate=True)],
            partial(measure_rate, connections=64),
            others=(NGINX,),
            share_of_seconds=0.5,
            uses_wrk=True,
            is_tls=True,
        )
    ],
    "open": [
        Trial(
            [_on_one_core(f"Memory for each of {SLOW_STREAMS:,} open streams", "KB")],
            measure_stream_memory,
            others=(),
            stride=4,
            needs_fresh_process=True,
        )
    ],
    "startup": [
        Trial(
            [_on_one_core(f"Launch to first answer, {api.TITLE}", "s")],
            measure_start_up,
            Workload(api),
            stride=2,
            needs_fresh_process=True,
        )
        for api in PEER_APIS
    ],
}


def list_trials(names=MEASURES):
    """Each once, though two measures may share one."""
    trials = [trial for name in MEASURES if name in names for trial in MEASURES[name]]
    return [trial for place, trial in enumerate(trials) if trial not in trials[:place]]
