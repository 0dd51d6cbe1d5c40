"""Sends single JSON requests, and checks each answer."""

import io
import statistics
import time

import aiohttp

from .traffic import PATH, check_message, request_body, require

PATIENCE_SECONDS = 120


def open_session(contender):
    return aiohttp.ClientSession(
        contender.url,
        headers=contender.headers,
        skip_auto_headers=["accept-encoding"],  # as under wrk
        connector=aiohttp.TCPConnector(limit=0),
        timeout=aiohttp.ClientTimeout(total=None, sock_connect=30, sock_read=PATIENCE_SECONDS),
    )


async def check_one_answer(contender):
    async with open_session(contender) as session:
        await _post(session, contender, request_body())


async def time_large_request(contender, upstream, size, repeats):
    """The median of `repeats` requests on one connection, in milliseconds."""
    body = request_body(size)
    times = []
    async with open_session(contender) as session:
        await _post(session, contender, request_body())  # opens the connection
        for _ in range(repeats):
            # LiteLLM goes on working after it has answered.
            if contender.tree and times and times[-1] > 0.02:
                contender.tree.wait_until_idle()
            times.append(await _post(session, contender, body))
            # Portkey and LiteLLM write the JSON anew, with other spacing.
            require(upstream.last_request_bytes > 0.99 * size, "the upstream got part of the request")
    return statistics.median(times) * 1000


async def _post(session, contender, body):
    started = time.perf_counter()
    async with session.post(PATH, data=io.BytesIO(body)) as response:
        answer = await response.read()
    seconds = time.perf_counter() - started
    check_message(response.status, answer, is_gateway=contender.is_gateway)
    return seconds
