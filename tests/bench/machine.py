"""Names the hardware and the versions that a run used."""

import platform
import re
import subprocess
from importlib.metadata import version
from pathlib import Path

import apsw

from . import nginx
from .peers import PEERS
from .processes import CORES

PACKAGES = ("usage-gateway", "uvicorn", "uvloop", "httptools")


def describe_machine():
    model = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    return f"{model[1] if model else platform.machine()}, {len(CORES)} cores, Linux {platform.release()}"


def describe_versions(names):
    versions = [f"Python {platform.python_version()}", *(f"{name} {version(name)}" for name in PACKAGES)]
    versions += [
        f"SQLite {apsw.sqlite_lib_version()}",
        f"nginx {_ask_version(nginx.EXECUTABLE)}",
        f"wrk {_ask_version('wrk')}",
    ]
    versions += [f"{name} {peer.version}" for name, peer in PEERS.items() if name in names]
    return ", ".join(versions)


def _ask_version(program):
    result = subprocess.run([program, "-v"], capture_output=True, text=True)
    found = re.search(r"\d+\.\d+\.\d+", result.stdout + result.stderr)
    return found[0] if found else "of unknown version"
