"""Holds many streams open through a contender, and checks that each one arrives whole."""

import asyncio
import time
from contextlib import asynccontextmanager
from typing import NamedTuple

from .client import PATIENCE_SECONDS, open_session
from .traffic import PATH, check_stream, request_body, require

BUSY_STREAMS, BUSY_RATE = 200, 50
SLOW_STREAMS, SLOW_RATE = 5000, 1
OPENING_AT_ONCE = 100
SETTLE_SECONDS = 0.5


class EventCost(NamedTuple):
    microseconds: float
    events_a_second: float
    core_share: float


async def measure_event_cost(contender, upstream, seconds):
    """Only the steady state counts: every stream is open before the window, and ends after it."""

    def take_reading():
        cpu, now = contender.tree.cpu_seconds(), time.perf_counter()
        return cpu, now, sum(body.count(b"\n\n") for body in bodies)

    async with _flowing_streams(contender, upstream, BUSY_STREAMS, BUSY_RATE) as bodies:
        await asyncio.sleep(SETTLE_SECONDS)
        before = take_reading()
        await asyncio.sleep(seconds)
        cpu, elapsed, events = (new - old for new, old in zip(take_reading(), before, strict=True))
    require(events, "no event came through while the streams were open")
    return EventCost(cpu / events * 1e6, events / elapsed, cpu / elapsed)


async def measure_stream_memory(contender, upstream, seconds):
    """Bytes for each open stream. The process must be fresh, or it would reuse memory that it has freed."""
    async with _flowing_streams(contender, upstream, 1, BUSY_RATE):  # loads what is loaded lazily
        await asyncio.sleep(0.1)
    before = contender.tree.resident_bytes()
    async with _flowing_streams(contender, upstream, SLOW_STREAMS, SLOW_RATE):
        await asyncio.sleep(seconds + 0.1)
        return (contender.tree.resident_bytes() - before) / SLOW_STREAMS


@asynccontextmanager
async def _flowing_streams(contender, upstream, count, events_a_second):
    """Gives the bodies as they grow."""
    bodies = [bytearray() for _ in range(count)]
    tasks = []
    async with open_session(contender) as session:
        try:
            for first in range(0, count, OPENING_AT_ONCE):
                ids = range(first, min(first + OPENING_AT_ONCE, count))
                responses = await asyncio.gather(*(_open(session, stream_id) for stream_id in ids))
                tasks += map(asyncio.create_task, map(_read, responses, bodies[first : ids.stop]))
            sender = asyncio.create_task(upstream.send_events(events_a_second))
            try:
                yield bodies
            finally:
                sender.cancel()
            lengths = upstream.end_streams()
            await asyncio.wait_for(asyncio.gather(*tasks), PATIENCE_SECONDS)
        finally:
            upstream.end_streams()  # after a failure, none may be left for the next contender
            for task in tasks:
                task.cancel()
    for stream_id, body in enumerate(bodies):
        check_stream(bytes(body), stream_id, lengths[stream_id], is_gateway=contender.is_gateway)


async def _open(session, stream_id):
    response = await session.post(PATH, data=request_body(stream_id=stream_id))
    require(response.status == 200, f"status {response.status} for a stream")
    return response


async def _read(response, body):
    async with response:
        async for chunk in response.content.iter_any():
            body += chunk
