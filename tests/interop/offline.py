"""Runs a client where loopback is the only network, so that it can't reach its vendor.

This module runs itself in there, and relays a loopback port to the gateway through a Unix socket.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.installs import find_tool
from tests.support.process import bare_environment

from .relay import run_relay

CLIENT_SECONDS = 180
DOCUMENTED_PORT = 8080  # It is always free in there, so the examples in the docs work as they stand.


def run_offline(command, url, home, env, *, read=json.loads):
    """Returns `read` of the client's output. It starts in `home`, and finds `url` as ANTHROPIC_BASE_URL."""
    # The new process namespace ends with its first process, so nothing can be left running.
    unshare = [find_tool("unshare"), "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"]
    with tempfile.TemporaryDirectory() as folder, run_relay(url, socket_path := Path(folder, "gateway")):
        result = subprocess.run(
            [*unshare, sys.executable, "-m", __name__, socket_path, *command],
            cwd=Path(__file__).parents[2],
            env=bare_environment(home) | env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=CLIENT_SECONDS,
        )
    assert result.returncode == 0, result.stdout + result.stderr
    return read(result.stdout)


def _run_inside(socket_path, *command):
    subprocess.run([find_tool("ip"), "link", "set", "lo", "up"], check=True)
    with run_relay(Path(socket_path), port=DOCUMENTED_PORT) as relay:
        return subprocess.call(command, cwd=Path.home(), env={"ANTHROPIC_BASE_URL": relay.url} | os.environ)


if __name__ == "__main__":
    sys.exit(_run_inside(*sys.argv[1:]))
