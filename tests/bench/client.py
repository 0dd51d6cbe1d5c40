"""Sends JSON requests one after another, and checks each answer."""

import asyncio
import io
import json
import statistics
import time

import aiohttp

from .content import RAW
from .traffic import JSON_OUTPUT_TOKENS, Workload, WrongAnswer, require

PATIENCE_SECONDS = 20


class NotFound(WrongAnswer):
    pass


async def measure_request_time(contender, upstream, workload, seconds, *, repeats):
    """The median, in milliseconds."""
    times = []
    async with open_session(contender, workload) as session:
        await post(session, contender, upstream, Workload(workload.api))  # opens the connection
        for _ in range(repeats):
            times.append(await post(session, contender, upstream, workload))
    contender.check_log(workload, [JSON_OUTPUT_TOKENS] * (repeats + 1))
    return [statistics.median(times) * 1000]


async def measure_request_cpu(contender, upstream, workload, seconds, *, repeats):
    """The mean, in milliseconds."""
    async with open_session(contender, workload) as session:
        await post(session, contender, upstream, Workload(workload.api))  # opens the connection
        before = contender.tree.cpu_seconds()
        for _ in range(repeats):
            await post(session, contender, upstream, workload)
        contender.wait_until_idle()
        cpu = contender.tree.cpu_seconds() - before
    contender.check_log(workload, [JSON_OUTPUT_TOKENS] * (repeats + 1))
    return [cpu / repeats * 1000]


async def measure_start_up(contender, upstream, workload, seconds):
    """Seconds from the launch to the first right answer. The process must be fresh."""
    async with open_session(contender, workload) as session:
        while True:
            try:
                await post(session, contender, upstream, workload)
                break
            except NotFound:  # SMG answers so until it has the upstream's list of models
                if time.perf_counter() - contender.tree.launched_at > PATIENCE_SECONDS:
                    raise
                await asyncio.sleep(0.002)
        taken = time.perf_counter() - contender.tree.launched_at
    contender.check_log(workload, [JSON_OUTPUT_TOKENS])
    return [taken]


def open_session(contender, workload):
    return aiohttp.ClientSession(
        contender.url,
        headers=contender.build_headers(workload.api),
        skip_auto_headers=["accept-encoding"],  # as under wrk
        connector=aiohttp.TCPConnector(limit=0),
        timeout=aiohttp.ClientTimeout(total=None, sock_connect=30, sock_read=PATIENCE_SECONDS),
    )


async def post(session, contender, upstream, workload):
    """Returns the seconds that the answer took. `upstream` is None where nginx is the upstream."""
    body = workload.json_request
    if upstream:
        upstream.expect(workload, is_stream=False)
    started = time.perf_counter()
    async with session.post(workload.api.PATH, data=io.BytesIO(body)) as response:
        answer = await response.read()
    seconds = time.perf_counter() - started
    if response.status != 200:
        raise (NotFound if response.status == 404 else WrongAnswer)(
            f"status {response.status}: {answer[:200]!r}"
        )
    workload.check_json(contender, answer)
    if upstream:
        check_requests_arrived(contender, upstream, 1, body)
    return seconds


def check_requests_arrived(contender, upstream, count, body):
    sizes = upstream.request_sizes
    require(len(sizes) == count, f"{count} requests were sent, and the upstream got {len(sizes)}")
    if contender.rewrites:  # it may drop the escapes
        is_whole = min(sizes) > 0.95 * len(RAW.encode(json.loads(body)))
    else:
        is_whole = set(sizes) == {len(body)}
    require(is_whole, f"the upstream got {min(sizes)} bytes of a request of {len(body)}")
