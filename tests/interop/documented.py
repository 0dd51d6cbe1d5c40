"""Runs real clients with the settings that docs/clients.md gives, read from that page."""

import json
import re
import shlex
from pathlib import Path

from .dialects import TEXT
from .offline import run_offline
from .peers import CLAUDE_CODE, LANGCHAIN, install_npm, install_python
from .user import KEY, write_words

CODEX = "@openai/codex@0.177.4"
PAGE = Path(__file__).parents[2] / "docs" / "clients.md"


def read_example(heading):
    return re.search(rf"## {heading}\n.*?```\w+\n(.*?)```", PAGE.read_text(), re.DOTALL)[1]


def read_tenant_setting(client, tenant):
    setting = re.search(rf"^\|[^|]*{client} \| `(.*?)`", PAGE.read_text(), re.MULTILINE)[1]
    return setting.replace("search", tenant)


def run_claude_code(url, home, *flags, tenant="search"):
    """It reads a file, so it sends two requests. The task is new, so the first one writes to the cache."""
    (home / "note.txt").write_text("Tokens are counted once.")
    task = f"CALL Read {json.dumps({'file_path': str(home / 'note.txt')})} {write_words(300)}"
    *settings, program = shlex.split(
        f"{read_tenant_setting('Claude Code', tenant)} {read_example('Claude Code')}"
    )
    env = {"ANTHROPIC_API_KEY": KEY, "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
    env |= dict(setting.split("=", 1) for setting in settings)
    command = [install_npm(CLAUDE_CODE) / ".bin" / program, "-p", task, "--output-format", "json", *flags]
    output = run_offline(command, url, home, env)
    assert (output["is_error"], output["result"]) == (False, TEXT), output
    return output


def run_codex(url, home, *arguments, tenant):
    """Returns its events by their type."""
    (home / ".codex").mkdir(exist_ok=True)
    (home / ".codex" / "config.toml").write_text(read_example("Codex") + read_tenant_setting("Codex", tenant))
    codex = install_npm(CODEX) / ".bin" / "codex"
    command = [codex, "exec", "--json", "--skip-git-repo-check", *arguments, write_words(300)]
    lines = run_offline(command, url, home, {"OPENAI_API_KEY": KEY}, read=str.splitlines)
    events = {event["type"]: event for event in map(json.loads, lines)}
    assert events["item.completed"]["item"]["text"] == TEXT, lines
    return events


def run_langchain(url, home, *, tenant):
    """Each of the example's two models gets a new prompt and its repeat, whole and then as streams."""
    setting = read_tenant_setting("LangChain", tenant)
    (home / "example.py").write_text(read_example("LangChain").replace("base_url=", f"{setting}, base_url="))
    script = Path(__file__).with_name("clients") / "langchain_example.py"
    env = {"ANTHROPIC_API_KEY": KEY, "OPENAI_API_KEY": KEY, "PYTHONPATH": str(home)}
    answers = run_offline([install_python(*LANGCHAIN) / "python", script, write_words(1600)], url, home, env)
    assert answers == [TEXT] * 8
