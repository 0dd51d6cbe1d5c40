"""Runs the real command in a process of its own, on loopback."""

import atexit
import json
import os
import random
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

import psutil

from .wire import shapes_file

COMMAND = [sys.executable, "-m", "usage_gateway"]

_STATE = tempfile.TemporaryDirectory(prefix="usage-gateway-state-")
atexit.register(_STATE.cleanup)
_serials = count()
# The kernel gives ports from 32768 up to clients and to `--port 0`, also while a server starts or is stopped.
# The order is random, since two test runs may share a machine.
_ports = iter(random.Random().sample(range(20_000, 32_768), 10_000))


def name_state_folder():
    """A new value for XDG_STATE_HOME, so that no run shares a ledger with another, or with the developer."""
    return f"{_STATE.name}/{next(_serials)}"


def clean_environment(extra=None):
    """Without the developer's own settings, keys, proxies and ledger, and with bytecode cached as usual."""
    unwanted = re.compile(r"UGW_|ANTHROPIC_|OPENAI_|PYTHONDONTWRITEBYTECODE|\w+_PROXY$", re.IGNORECASE)
    kept = {name: value for name, value in os.environ.items() if not unwanted.match(name)}
    return kept | {"XDG_STATE_HOME": name_state_folder()} | (extra or {})


def find_free_port():
    """Return a port that is free, and that nothing else in this run will get."""
    while True:
        port = next(_ports)
        with socket.socket() as listener, suppress(OSError):
            listener.bind(("127.0.0.1", port))
            return port


def bare_environment(home):
    """No peer gets the developer's keys, proxies or configuration."""
    return {"PATH": os.environ["PATH"], "HOME": str(home), "TMPDIR": str(home)}


def run_command(*arguments, env=None, timeout=120):
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.run(
        command, env=clean_environment(env), capture_output=True, text=True, timeout=timeout
    )


def wait_until(condition, seconds=20):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)
    return value


def list_workers(process):
    """The living workers of `serve --workers`. `multiprocessing` has a child of its own beside them."""
    workers = []
    for child in psutil.Process(process.pid).children():
        with suppress(psutil.NoSuchProcess):
            if "--multiprocessing-fork" in child.cmdline():
                workers.append(child)
    return workers


class GatewayProcess:
    def __init__(self, process, folder):
        self.process = process
        self.shapes_path = folder / "shapes.json"
        self._folder = folder
        wait_until(lambda: "listening on" in self.stderr or process.poll() is not None)
        assert process.poll() is None, self.stderr
        self.url = re.search(r"listening on (\S+)", self.stderr)[1]
        self.address = ("127.0.0.1", int(self.url.rpartition(":")[2]))

    @property
    def metrics_url(self):
        return wait_until(lambda: re.search(r"metrics on (\S+)", self.stderr))[1]

    @property
    def stdout(self):
        return (self._folder / "stdout").read_text()

    @property
    def stderr(self):
        return (self._folder / "stderr").read_text()

    def list_workers(self):
        return list_workers(self.process)

    def log(self, at_least=0):
        wait_until(lambda: self.stdout.count("\n") >= at_least)
        return [json.loads(line) for line in self.stdout.split("\n")[:-1]]

    def log_charged(self, at_least):
        """Return the log's records that have charges. Clients also send requests that have none."""
        wait_until(lambda: sum(bool(record["charges"]) for record in self.log()) >= at_least)
        return [record for record in self.log() if record["charges"]]

    def ask_script(self, label):
        """Sends SIGUSR1, and returns what the script then writes to standard error after `label`."""
        reports = self.stderr.count(label)
        self.process.send_signal(signal.SIGUSR1)
        wait_until(lambda: self.stderr.count(label) > reports)
        return self.stderr.rpartition(label)[2].strip()


@contextmanager
def serve(*flags, shapes=None, env=None, stdout=None, script=None):
    """`shapes` is a list of shapes; `stdout` replaces the file that `log()` reads.

    `script` is Python code that starts the command in its own way.
    """
    launcher = [sys.executable, "-c", script] if script else COMMAND
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        command = [*launcher, "serve", "--port", "0", *map(str, flags)]
        if shapes is not None:
            (folder / "shapes.json").write_bytes(shapes_file(shapes))
            command += ["--shapes", str(folder / "shapes.json")]
        with (folder / "stdout").open("wb") as out, (folder / "stderr").open("wb") as err:
            process = subprocess.Popen(command, env=clean_environment(env), stdout=stdout or out, stderr=err)
        try:
            yield GatewayProcess(process, folder)
        finally:
            workers = list_workers(process) if "--workers" in flags and process.poll() is None else []
            for one in (process, *workers):
                with suppress(psutil.NoSuchProcess):
                    one.kill()
            process.wait()
