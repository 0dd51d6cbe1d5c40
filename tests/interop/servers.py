"""Runs a peer's server on loopback."""

import os
import signal
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

from tests.support.process import PEER_START_SECONDS, bare_environment, find_free_port


@contextmanager
def run_peer(command, health_path, *, port=None, env=None, files=None):
    """Gives its URL once it is healthy. `files` are written to its working folder."""
    port = port or find_free_port()
    url = f"http://127.0.0.1:{port}"
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for file_name, text in (files or {}).items():
            (folder / file_name).write_text(text)
        with (folder / "log").open("wb") as log:
            process = subprocess.Popen(
                [*map(str, command), "--host", "127.0.0.1", "--port", str(port)],
                cwd=folder,
                env=bare_environment(folder) | (env or {}),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        try:
            if not _becomes_healthy(process, url + health_path):
                raise RuntimeError(f"{command[0]} did not start:\n{(folder / 'log').read_text()[-4000:]}")
            yield url
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def _becomes_healthy(process, url):
    deadline = time.monotonic() + PEER_START_SECONDS
    with httpx.Client(trust_env=False) as client:
        while process.poll() is None and time.monotonic() < deadline:
            with suppress(httpx.TransportError):
                if client.get(url).status_code == 200:
                    return True
            time.sleep(0.2)
    return False
