"""Loads a contender with small JSON requests."""

import json
import math
import subprocess
from pathlib import Path

from .client import open_session, post
from .traffic import JSON_OUTPUT_TOKENS, require

SCRIPT = Path(__file__).with_name("wrk.lua")


async def measure_rate(contender, upstream, workload, seconds, *, connections):
    """Requests a second, and the megabytes in use afterwards."""
    load = await run_wrk(contender, workload, connections, seconds)
    return load["requests"] / load["microseconds"] * 1e6, contender.tree.resident_bytes() / 1e6


async def measure_latency(contender, upstream, workload, seconds):
    """The median on one connection, in milliseconds."""
    load = await run_wrk(contender, workload, 1, seconds)
    return [load["median"] / 1000]


async def run_wrk(contender, workload, connections, seconds):
    load = _run(contender, workload, connections, math.ceil(seconds))
    contender.wait_until_idle()
    require(load["requests"], "no request was answered")
    require(not load["bad_statuses"], f"{load['bad_statuses']} error statuses")
    require(not load["socket_errors"], f"{load['socket_errors']} socket errors")
    # wrk reads no bodies, so one more is read here, and the log is the proof for the others.
    async with open_session(contender, workload) as session:
        await post(session, contender, None, workload)
    contender.check_log(workload, [JSON_OUTPUT_TOKENS] * (load["requests"] + 1), abandoned=connections)
    return load


def _run(contender, workload, connections, seconds):
    command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "--timeout", "30s", "-s", SCRIPT]
    for name, value in contender.build_headers(workload.api).items():
        command += ["-H", f"{name}: {value}"]
    command += [contender.url + workload.api.PATH, "--", workload.json_request]
    process = subprocess.run(command, capture_output=True, text=True, timeout=seconds + 30)
    require(process.returncode == 0, f"wrk failed: {process.stderr.strip()}")
    return json.loads(process.stdout.splitlines()[-1])
