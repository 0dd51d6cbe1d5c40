"""Runs a peer's server on loopback."""

import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

from tests.support.peer import run_process
from tests.support.process import bare_environment, find_free_port


@contextmanager
def run_peer(command, health_path, *, port=None, env=None, files=None):
    """Gives its URL once it is healthy. `files` are written to its working folder, which is also its home.

    It is told where to listen by flags, unless the caller has told it a `port` in some other way.
    """
    if not port:
        port = find_free_port()
        command = [*command, "--host", "127.0.0.1", "--port", port]
    url = f"http://127.0.0.1:{port}"
    with tempfile.TemporaryDirectory() as name, httpx.Client(trust_env=False) as client:
        folder = Path(name)
        for file_name, text in (files or {}).items():
            (folder / file_name).parent.mkdir(exist_ok=True)
            (folder / file_name).write_text(text)
        with run_process(
            command,
            lambda: _is_healthy(client, url + health_path),
            folder=folder,
            env=bare_environment(folder) | (env or {}),
        ):
            yield url


def _is_healthy(client, url):
    with suppress(httpx.TransportError):
        return client.get(url).status_code == 200
    return False
