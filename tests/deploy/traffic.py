"""What a client and a bookkeeper do with a deployed gateway."""

import json

import httpx

from tests.support import wire
from tests.support.process import run_command

CALLER = "acme"
# The simulator's requests may fall on either side of midnight at the end of a month.
REPORT = ["report", "--since", "2020-01-01", "--by", "tenant", "--format", "json"]


def ask(url, prefix="word", **fields):
    """Returns the usage of an answer to a prompt with a cached prefix of 5,000 tokens."""
    system = [{"type": "text", "text": f"{prefix} " * 5000, "cache_control": {"type": "ephemeral"}}]
    request = wire.request(system=system, **fields)
    response = httpx.post(f"{url}/v1/messages", json=request, headers={"x-tenant": CALLER})
    return response.raise_for_status().json()["usage"]


def count_requests(report):
    return json.loads(report)["total"]["requests"]


def count_billed(env):
    done = run_command(*REPORT, env=env)
    assert done.returncode == 0, done.stderr
    return count_requests(done.stdout)
