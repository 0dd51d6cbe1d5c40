"""Installs real peers from PyPI and npm."""

import os
import re
from pathlib import Path

from tests.support.installs import claim, find_tool, run_installer

# Without these, LiteLLM fetches files from the internet as it starts, and may look for a cloud's keys.
LITELLM_ENV = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "HF_HUB_OFFLINE": "1",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_LOCAL_BLOG_POSTS": "True",
}
COMPROMISED_LITELLM = ("1.82.7", "1.82.8")

CLAUDE_CODE = "@anthropic-ai/claude-code@2.1.358"
LANGCHAIN = ("langchain-anthropic==1.7.13", "langchain-openai==1.8.1")

# Whichever Python runs the tests: LiteLLM 1.81.12 does not start on 3.14.
PYTHON = "3.11"
# Peers leave some dependencies open. Ignoring later uploads gives every machine the same ones.
RESOLVED_AS_OF = "2026-12-03T00:00:00Z"


def install_litellm(version: str) -> Path:
    """Returns the `litellm` executable."""
    if not re.fullmatch(r"\d+\.\d+\.\d+", version) or version in COMPROMISED_LITELLM:
        raise ValueError(f"LiteLLM {version} is compromised, or is not an exact version")
    return install_python(f"litellm[proxy]=={version}") / "litellm"


def install_python(*specs: str, as_of: str = RESOLVED_AS_OF) -> Path:
    """Returns the `bin` folder of an environment that holds `specs`, such as `name==1.2.3`."""
    with claim(re.sub(r"\[.*?\]", "", "-".join(specs))) as (folder, is_new):
        if is_new:
            uv = os.environ.get("UV") or find_tool("uv")
            run_installer(folder, uv, "venv", "--no-project", "--python", PYTHON, "venv")
            options = ["--python", "venv/bin/python", "--exclude-newer", as_of]
            run_installer(folder, uv, "pip", "install", *options, *specs)
    return folder / "venv" / "bin"


def install_npm(*specs: str) -> Path:
    """Returns the `node_modules` folder that holds `specs`, such as `name@1.2.3`."""
    with claim("-".join(["npm", *specs])) as (folder, is_new):
        if is_new:
            options = ["--prefix", folder, "--no-audit", "--no-fund"]
            run_installer(folder, find_tool("npm"), "install", *options, *specs)
    return folder / "node_modules"
