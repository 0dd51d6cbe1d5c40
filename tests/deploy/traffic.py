"""What a client and a bookkeeper do with a deployed gateway."""

import json
import subprocess
from contextlib import contextmanager, suppress

import httpx

from tests.support import wire
from tests.support.process import COMMAND, clean_environment, find_free_port, run_command, wait_until

CALLER = "acme"
DASHBOARD_KEY = "the-operators-own-key"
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


def is_up(port):
    with suppress(httpx.TransportError):
        return httpx.get(f"http://127.0.0.1:{port}/healthz").is_success


@contextmanager
def run_dashboard(arguments, env):
    """Run a service's or a pod's command as a plain process, and give its port."""
    port = find_free_port()
    env = clean_environment(env | {"UGW_DASHBOARD_PORT": str(port)})
    with subprocess.Popen([*COMMAND, *arguments], env=env) as process:
        try:
            wait_until(lambda: is_up(port) or process.poll() is not None, 60)
            yield port
        finally:
            process.terminate()


def read_dashboard(port, path="api/report?since=2020-01-01&by=tenant", key=DASHBOARD_KEY):
    """Return the text of a page, once its period is priced."""

    def fetch():
        headers = {"authorization": f"Bearer {key}"}
        response = httpx.get(f"http://127.0.0.1:{port}/{path}", headers=headers, timeout=60)
        if "still being priced" in response.text and response.status_code == 503:
            return None
        assert response.status_code == 200, response.text
        return response.text

    return wait_until(fetch, 60)


def count_billed(env):
    done = run_command(*REPORT, env=env)
    assert done.returncode == 0, done.stderr
    return count_requests(done.stdout)
