"""Runs a client where loopback is the only network, so that it can't reach its vendor.

The simulated upstream and the gateway have to be in there too, so this module runs itself inside.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

from tests.support.installs import find_tool
from tests.support.process import bare_environment, clean_environment
from tests.support.wire import MODEL
from usage_gateway.demo.background import run_app
from usage_gateway.demo.simulator import Simulator

from .user import Measurement

CLIENT_SECONDS = 180


def run_offline(command, env, *, late_usage, times=1):
    """Returns each run's JSON output, each Messages request's true counts, and the gateway's log."""
    job = {"command": list(map(str, command)), "env": env, "late_usage": late_usage, "times": times}
    # The new process namespace ends with its first process, so nothing can be left running.
    unshare = [find_tool("unshare"), "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"]
    result = subprocess.run(
        [*unshare, sys.executable, "-m", __name__, json.dumps(job)],
        cwd=Path(__file__).parents[2],
        env=clean_environment(),
        capture_output=True,
        text=True,
        timeout=CLIENT_SECONDS * (times + 1),
    )
    assert result.returncode == 0, result.stderr
    return SimpleNamespace(**json.loads(result.stdout))


class RecordingSimulator(Simulator):
    def __init__(self, **fields):
        super().__init__(**fields)
        self.truths = []

    def answer(self, path, request):
        response = super().answer(path, request)
        if path == "/v1/messages":
            self.truths.append(self.last_truth)
        return response


def _run_inside(folder, command, env, late_usage, times):
    subprocess.run([find_tool("ip"), "link", "set", "lo", "up"], check=True)
    simulator = RecordingSimulator(late_usage=late_usage)
    with run_app(simulator) as url:
        measured = Measurement(url, folder / "shapes.json", "--model", MODEL)
        assert measured.exit_code == 0, measured
        simulator.truths.clear()
        with measured.serve() as gateway:
            home = folder / "home"
            home.mkdir()
            env |= bare_environment(home) | {"ANTHROPIC_BASE_URL": gateway.url, "ANTHROPIC_API_KEY": "dummy"}
            outputs = [_run_client(command, env, home) for _ in range(times)]
            return {"outputs": outputs, "truths": simulator.truths, "log": gateway.log(len(simulator.truths))}


def _run_client(command, env, home):
    result = subprocess.run(
        command,
        env=env,
        cwd=home,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=CLIENT_SECONDS,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return json.loads(result.stdout)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        print(json.dumps(_run_inside(Path(name), **json.loads(sys.argv[1]))))
