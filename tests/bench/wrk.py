"""Loads a contender with small JSON requests."""

import json
import subprocess
from pathlib import Path
from typing import NamedTuple

from tests.support.process import wait_until

from .traffic import PATH, TRUTH, request_body, require

SCRIPT = Path(__file__).with_name("wrk.lua")


class Load(NamedTuple):
    per_second: float
    median_ms: float


def run_wrk(contender, connections, seconds):
    command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "--timeout", "30s", "-s", SCRIPT]
    for name, value in contender.headers.items():
        command += ["-H", f"{name}: {value}"]
    command += [contender.url + PATH, "--", request_body()]
    log_start = contender.usage_log.stat().st_size if contender.is_gateway else None
    process = subprocess.run(command, capture_output=True, text=True, timeout=seconds + 30)
    require(process.returncode == 0, f"wrk failed: {process.stderr.strip()}")
    result = json.loads(process.stdout.splitlines()[-1])
    if contender.tree:
        contender.tree.wait_until_idle()
    require(result["requests"], "no request was answered")
    require(not result["bad_statuses"], f"{result['bad_statuses']} error statuses")
    require(not result["socket_errors"], f"{result['socket_errors']} socket errors")
    if contender.is_gateway:
        _check_usage_log(contender.usage_log, log_start, result["requests"])
    return Load(result["requests"] / result["microseconds"] * 1e6, result["median"] / 1000)


def _check_usage_log(path, start, requests):
    """wrk reads no bodies, so the log is the proof that each one was rewritten."""

    def count_true_lines():
        with path.open("rb") as log:
            log.seek(start)
            return log.read().count(b'"input_tokens":%d,' % TRUTH[0])

    try:
        wait_until(lambda: count_true_lines() >= requests, seconds=2)
    except AssertionError:
        require(False, f"{requests} answers, and {count_true_lines()} log lines with the true count")
