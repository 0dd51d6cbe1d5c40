"""Installs real peers into the user's cache, once each. Processes may call these at the same time."""

import fcntl
import os
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

CACHE = Path.home() / ".cache" / "usage-gateway" / "peers"

# Without these, LiteLLM fetches files from the internet as it starts.
LITELLM_ENV = {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_LOCAL_BLOG_POSTS": "True",
}
COMPROMISED_LITELLM = ("1.82.7", "1.82.8")

# LiteLLM leaves some dependencies open. Ignoring later uploads gives every machine the same ones.
RESOLVED_AS_OF = "2026-12-01T00:00:00Z"
INSTALL_SECONDS = 900


def install_litellm(version: str) -> Path:
    """Returns the `litellm` executable."""
    if not re.fullmatch(r"\d+\.\d+\.\d+", version) or version in COMPROMISED_LITELLM:
        raise ValueError(f"LiteLLM {version} is compromised, or is not an exact version")
    with _claim(f"litellm-{version}") as (folder, is_new):
        if is_new:
            uv = os.environ.get("UV") or find_tool("uv")
            _run(folder, uv, "venv", "--no-project", "--python", sys.executable, "venv")
            options = ["--python", "venv/bin/python", "--exclude-newer", RESOLVED_AS_OF]
            _run(folder, uv, "pip", "install", *options, f"litellm[proxy]=={version}")
    return folder / "venv" / "bin" / "litellm"


def install_npm(spec: str) -> Path:
    """Returns the `node_modules` folder that holds `spec`, such as `name@1.2.3`."""
    with _claim(f"npm-{spec}") as (folder, is_new):
        if is_new:
            _run(folder, find_tool("npm"), "install", "--prefix", folder, "--no-audit", "--no-fund", spec)
    return folder / "node_modules"


def install_conda(spec: str) -> Path:
    """Returns the `bin` folder of an environment that holds `spec`, from conda-forge."""
    with _claim(f"conda-{spec}") as (folder, is_new):
        if is_new:
            options = ["--yes", "--prefix", folder / "env", "--override-channels", "--channel", "conda-forge"]
            _run(folder, find_tool("micromamba"), "create", *options, spec)
    return folder / "env" / "bin"


def find_tool(name: str) -> str:
    if not (path := shutil.which(name)):
        raise RuntimeError(f"{name} is needed, and is not on PATH")
    return path


@contextmanager
def _claim(name):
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


def _run(folder, *command):
    command = list(map(str, command))
    result = subprocess.run(
        command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=INSTALL_SECONDS
    )
    if result.returncode:
        raise RuntimeError(f"{' '.join(command)} failed:\n{result.stdout[-2000:]}{result.stderr[-4000:]}")
