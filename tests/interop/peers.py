"""Installs real peers from PyPI and npm."""

import os
import re
import sys
from pathlib import Path

from tests.support.installs import claim, find_tool, run_installer

# Without these, LiteLLM fetches files from the internet as it starts.
LITELLM_ENV = {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_LOCAL_BLOG_POSTS": "True",
}
COMPROMISED_LITELLM = ("1.82.7", "1.82.8")

# LiteLLM leaves some dependencies open. Ignoring later uploads gives every machine the same ones.
RESOLVED_AS_OF = "2026-12-01T00:00:00Z"


def install_litellm(version: str) -> Path:
    """Returns the `litellm` executable."""
    if not re.fullmatch(r"\d+\.\d+\.\d+", version) or version in COMPROMISED_LITELLM:
        raise ValueError(f"LiteLLM {version} is compromised, or is not an exact version")
    with claim(f"litellm-{version}") as (folder, is_new):
        if is_new:
            uv = os.environ.get("UV") or find_tool("uv")
            run_installer(folder, uv, "venv", "--no-project", "--python", sys.executable, "venv")
            options = ["--python", "venv/bin/python", "--exclude-newer", RESOLVED_AS_OF]
            run_installer(folder, uv, "pip", "install", *options, f"litellm[proxy]=={version}")
    return folder / "venv" / "bin" / "litellm"


def install_npm(spec: str) -> Path:
    """Returns the `node_modules` folder that holds `spec`, such as `name@1.2.3`."""
    with claim(f"npm-{spec}") as (folder, is_new):
        if is_new:
            run_installer(
                folder, find_tool("npm"), "install", "--prefix", folder, "--no-audit", "--no-fund", spec
            )
    return folder / "node_modules"
