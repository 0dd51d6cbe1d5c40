"""Holds many streams open through a contender, and checks that each one arrives whole."""

import asyncio
import io
from contextlib import asynccontextmanager

from .client import PATIENCE_SECONDS, check_requests_arrived, open_session
from .traffic import require

BUSY_STREAMS, EVENTS_A_SECOND = 200, 10_000
SLOW_STREAMS = 5000
OPENING_AT_ONCE = 100
SETTLE_SECONDS = 0.15


async def measure_event_cost(contender, upstream, workload, seconds):
    """Microseconds of CPU for each event.

    Only the steady state counts: every stream is open before the window, and ends after it.
    """

    def take_reading():
        return contender.tree.cpu_seconds(), sum(body.count(b"\n\n") for body in bodies)

    async with _open_streams(contender, upstream, workload, BUSY_STREAMS) as bodies:
        contender.wait_until_idle()
        async with _sending(upstream, EVENTS_A_SECOND):
            await asyncio.sleep(SETTLE_SECONDS)
            before = take_reading()
            await asyncio.sleep(seconds)
            cpu, events = (new - old for new, old in zip(take_reading(), before, strict=True))
    require(events, "no event came through while the streams were open")
    return [cpu / events * 1e6]


async def measure_stream_cpu(contender, upstream, workload, seconds, *, streams, events):
    """Milliseconds of CPU for a whole stream, from its connection to its record."""
    before = contender.tree.cpu_seconds()
    async with _open_streams(contender, upstream, workload, streams):
        await upstream.send_events(EVENTS_A_SECOND, events - 1)
    contender.wait_until_idle()
    return [(contender.tree.cpu_seconds() - before) / streams * 1000]


async def measure_stream_memory(contender, upstream, workload, seconds):
    """Kilobytes for each open stream. The process must be fresh, or it would reuse memory that it freed."""
    async with _open_streams(contender, upstream, workload, 1):  # loads what is loaded lazily
        await upstream.send_events(EVENTS_A_SECOND, 5)
    before = contender.tree.resident_bytes()
    async with _open_streams(contender, upstream, workload, SLOW_STREAMS):
        await upstream.send_events(SLOW_STREAMS, round(seconds))
        return [(contender.tree.resident_bytes() - before) / SLOW_STREAMS / 1000]


@asynccontextmanager
async def _sending(upstream, events_a_second):
    sender = asyncio.create_task(upstream.send_events(events_a_second))
    try:
        yield
    finally:
        sender.cancel()


@asynccontextmanager
async def _open_streams(contender, upstream, workload, count):
    """Gives the bodies as they grow."""
    bodies = [bytearray() for _ in range(count)]
    tasks = []
    upstream.expect(workload, is_stream=True)
    async with open_session(contender, workload) as session:
        try:
            for first in range(0, count, OPENING_AT_ONCE):
                ids = range(first, min(first + OPENING_AT_ONCE, count))
                start = _start_sockets if workload.is_socket else _start_streams
                tasks += map(asyncio.create_task, await start(session, workload, ids, bodies))
            yield bodies
            streams = upstream.end_streams()
            await asyncio.wait_for(asyncio.gather(*tasks), PATIENCE_SECONDS)
        finally:
            upstream.end_streams()  # after a failure, none may be left for the next contender
            for task in tasks:
                task.cancel()
    check_requests_arrived(contender, upstream, count, workload.stream_request(0))
    for stream_id, body in enumerate(bodies):
        workload.check_stream(contender, bytes(body), streams[stream_id])
    handshakes = count if workload.is_socket else 0  # each has a record, with no charges
    contender.check_log(workload, [stream.length for stream in streams.values()], abandoned=handshakes)


async def _start_streams(session, workload, ids, bodies):
    """Returns a reader for each, once the upstream has all of the requests."""
    responses = await asyncio.gather(*(_open(session, workload, stream_id) for stream_id in ids))
    # They are judged together, so that no request is left on its way to the upstream.
    statuses = {response.status for response in responses}
    require(statuses == {200}, f"statuses {statuses} for streams")
    return [_read(response, bodies[stream_id]) for stream_id, response in zip(ids, responses, strict=True)]


async def _start_sockets(session, workload, ids, bodies):
    async def start(stream_id):
        socket = await session.ws_connect(workload.api.PATH)
        await socket.send_str(workload.stream_request(stream_id).decode())
        bodies[stream_id] += (await socket.receive_str(timeout=PATIENCE_SECONDS)).encode() + b"\n\n"
        return _read_socket(socket, bodies[stream_id])

    return await asyncio.gather(*map(start, ids))


async def _read_socket(socket, body):
    async for message in socket:
        body += message.data.encode() + b"\n\n"


async def _open(session, workload, stream_id):
    return await session.post(workload.api.PATH, data=io.BytesIO(workload.stream_request(stream_id)))


async def _read(response, body):
    async with response:
        async for chunk in response.content.iter_any():
            body += chunk
