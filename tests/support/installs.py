"""Installs programs into the user's cache, once each. Processes may call these at the same time."""

import fcntl
import os
import re
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "usage-gateway"
INSTALL_SECONDS = 900


def install_conda(spec: str) -> Path:
    """Returns the `bin` folder of an environment that holds `spec`, from conda-forge."""
    with claim(f"conda-{spec}") as (folder, is_new):
        if is_new:
            create_conda_env(folder / "env", spec)
    return folder / "env" / "bin"


def create_conda_env(prefix: Path, *arguments: str) -> None:
    options = ["--yes", "--prefix", prefix, "--override-channels", "--channel", "conda-forge"]
    run_installer(prefix.parent, find_tool("micromamba"), "create", *options, *arguments)


def find_tool(name: str) -> str:
    if not (path := shutil.which(name)):
        raise RuntimeError(f"{name} is needed, and is not on PATH")
    return path


@contextmanager
def claim(name):
    """Gives a locked folder, and whether it is yet to be filled. One left half full is emptied."""
    name = re.sub(r"[^\w.]+", "-", name).strip("-")
    folder = CACHE / name
    finished = folder / ".installed"
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        is_new = not finished.exists()
        if is_new:
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
        yield folder, is_new
        finished.touch()


def run_installer(folder, *command):
    command = list(map(str, command))
    result = subprocess.run(
        command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=INSTALL_SECONDS
    )
    if result.returncode:
        raise RuntimeError(f"{' '.join(command)} failed:\n{result.stdout[-2000:]}{result.stderr[-4000:]}")
