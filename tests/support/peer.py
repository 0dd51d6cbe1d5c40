"""Runs another program's server, and ends its whole process group."""

import os
import signal
import subprocess
import time
from contextlib import contextmanager, suppress

START_SECONDS = 240  # LiteLLM's first start compiles thousands of modules


@contextmanager
def run_process(command, is_ready, *, folder, env, cwd=None):
    """Gives the process once `is_ready()`. Its output goes to `stdout` and `stderr` in `folder`."""
    command = list(map(str, command))
    with (folder / "stdout").open("wb") as out, (folder / "stderr").open("wb") as err:
        process = subprocess.Popen(
            command,
            cwd=cwd or folder,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=out,
            stderr=err,
            start_new_session=True,
        )
    try:
        deadline = time.monotonic() + START_SECONDS
        while not is_ready():
            if process.poll() is not None or time.monotonic() > deadline:
                output = "".join((folder / name).read_text()[-4000:] for name in ("stdout", "stderr"))
                raise RuntimeError(f"{' '.join(command)} did not start:\n{output}")
            time.sleep(0.05)
        yield process
    finally:
        signal_group(process, signal.SIGKILL)
        process.wait()


def signal_group(process, number):
    with suppress(ProcessLookupError):
        os.killpg(process.pid, number)
