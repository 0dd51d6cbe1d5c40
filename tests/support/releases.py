"""Runs an earlier release's own code, which it takes from this repository's history."""

import json
import subprocess
import sys
import tarfile
import tempfile
from functools import cache
from io import BytesIO
from pathlib import Path

import pytest

from .process import clean_environment

COMMITS = {"0.2.0": "1b589eb", "0.3.0": "30ed4db", "0.5.0": "40769af"}
_FOLDER = tempfile.TemporaryDirectory(prefix="usage-gateway-releases-")


@cache
def make_script(release):
    """Python code that runs that release's command, for `serve(script=...)`."""
    command = ["git", "archive", "--prefix=usage_gateway/", f"{COMMITS[release]}:app"]
    archive = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True)
    if archive.returncode:
        pytest.skip(f"this clone lacks the commit of release {release}")
    with tarfile.open(fileobj=BytesIO(archive.stdout)) as files:
        files.extractall(folder := f"{_FOLDER.name}/{release}", filter="data")
    return f"import sys; sys.path.insert(0, {folder!r}); import usage_gateway.__main__"


def run_release(release, *arguments, env=None):
    """Returns what the command printed, as JSON if it is that."""
    command = [sys.executable, "-c", make_script(release), *map(str, arguments)]
    done = subprocess.run(command, env=clean_environment(env), capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout) if done.stdout.startswith("{\n") else done.stdout
